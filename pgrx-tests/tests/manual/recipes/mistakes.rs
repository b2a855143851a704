//! What the recipe for guarded writes warns of does happen.

use beehive_tests::Database;

#[test]
fn at_repeatable_read_a_wait_misses_what_the_previous_holder_wrote() {
    let db = Database::new();
    let mut a = db.node("a");
    a.run("CREATE TABLE work (); SELECT beehive_acquire('x')");
    let b = db.node("b").block(
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT beehive_acquire('x'); SELECT count(*) FROM work",
    );
    a.run("INSERT INTO work DEFAULT VALUES; SELECT beehive_unlock('x')");
    assert_eq!(b.text(), "0");
}
