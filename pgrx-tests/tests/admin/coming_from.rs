//! Every call on the page `docs/coming-from.md` is one that the server accepts.

use beehive_tests::Database;

const PAGE: &str = include_str!("../../../docs/coming-from.md");

#[test]
fn every_call_and_argument_on_the_page_runs() {
    let mut conn = Database::new().node("a");
    let mut checked = 0;
    for code in PAGE.split('`').skip(1).step_by(2) {
        let sql = if code.starts_with("SELECT ") {
            code.to_owned()
        } else if code.starts_with("beehive_") && code.ends_with(')') {
            format!("SELECT {code}")
        } else if code.contains(" => ") {
            format!("SELECT beehive_job_start('other', {code})")
        } else {
            continue;
        };
        // The page's calls expect `x` to be the caller's, under the thread that they name.
        let thread = if code.contains("'17'") { "17" } else { "" };
        let hold = format!("SELECT beehive_try_acquire('x', thread => '{thread}')");
        conn.run(&format!("BEGIN; {hold}; {sql}; ROLLBACK"));
        checked += 1;
    }
    assert!(checked > 30, "only {checked} were found");
}
