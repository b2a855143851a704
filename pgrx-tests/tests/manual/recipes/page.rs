//! The code blocks of the page, by section.

const PAGE: &str = include_str!("../../../../docs/recipes.md");

/// Defines a function for each section that gives its blocks, and a test that they are all there
/// are. A section whose function no test calls is dead code, which the linter refuses.
macro_rules! sections {
    ($($function:ident: $count:literal in $heading:literal,)*) => {
        $(pub fn $function() -> [&'static str; $count] {
            blocks($heading).try_into().expect($heading)
        })*

        #[test]
        fn every_block_is_in_a_section_that_is_tested() {
            assert_eq!(PAGE.matches("```").count() / 2, [$($count),*].iter().sum());
        }
    };
}

sections! {
    leader: 3 in "A leader and its followers",
    migrations: 1 in "Migrations at deploy time",
    membership: 2 in "Group membership",
    shards: 3 in "Shards over workers",
    exports: 2 in "At most three exports",
    stored_limit: 3 in "A limit that an operator changes",
    downgrade: 2 in "Write, then go on reading",
    hierarchy: 3 in "A hierarchy of namespace, table and region",
    staying_alive: 1 in "Staying alive",
    guarded_writes: 1 in "Guarded writes",
    fencing: 1 in "Fencing a resource outside the database",
    crontab: 4 in "A cluster's crontab",
    transactional_job: 1 in "A job that is one transaction",
}

fn blocks(heading: &str) -> Vec<&'static str> {
    PAGE.split("\n## ")
        .filter(|section| section.lines().next() == Some(heading))
        .flat_map(|section| section.split("```").skip(1).step_by(2))
        .filter_map(|block| Some(block.split_once('\n')?.1))
        .collect()
}
