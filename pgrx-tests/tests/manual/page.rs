//! The SQL in a page of the manual.

use beehive_tests::{Database, output_of};

use crate::read;

/// The `sql` blocks of a page, each with the heading above it. A test takes them in order, and
/// must take them all.
pub struct Page(std::vec::IntoIter<(String, String)>);

impl Page {
    pub fn open(name: &str) -> Self {
        let (text, mut heading, mut blocks) = (read(name), "", Vec::new());
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            if let Some(language) = line.strip_prefix("```") {
                let block: Vec<_> = lines.by_ref().take_while(|line| *line != "```").collect();
                if language == "sql" {
                    blocks.push((heading.to_owned(), block.join("\n")));
                }
            } else if line.starts_with('#') {
                heading = line.trim_start_matches(['#', ' ']);
            }
        }
        Self(blocks.into_iter())
    }

    /// The next block, which must stand under this heading.
    #[track_caller]
    pub fn under(&mut self, heading: &str) -> String {
        let (found, sql) = self.0.next().expect("another block");
        assert_eq!(found, heading, "{sql}");
        sql
    }

    /// The blocks that have not been taken.
    pub fn rest(self) -> Vec<String> {
        self.0.map(|(_, sql)| sql).collect()
    }
}

/// Gives a script to psql as this role. It must succeed, and this returns what it printed.
#[track_caller]
pub fn run_as(database: &Database, role: &str, sql: &str) -> String {
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    std::fs::write(&file, sql).expect("write");
    let mut psql = database.psql();
    output_of(psql.args(["--username", role, "--file"]).arg(file.path()))
}
