//! Groups of processes: who is in one, and who works on which shard.

use beehive_tests::{Database, Inspect, Psql};

use super::page;

#[test]
fn a_follower_sees_members_join_move_leave_and_die() {
    let [announce, follow] = page::membership();
    let db = Database::new();
    let mut follower = Psql::start(&db).with("version", "");
    assert_eq!(follower.run(follow), "");
    let mut members_after = |node: &str, address: &str, sql: &str| {
        let mut member = Psql::node(&db, node).with("address", address);
        follower.block(&db, follow);
        member.run(sql);
        follower.reply()
    };
    let announce = &announce.replace("10 s", "1 hour");
    assert_eq!(members_after("a", "a:1", announce), "a|a:1");
    assert_eq!(members_after("b", "b:1", announce), "a|a:1\nb|b:1");
    assert_eq!(members_after("a", "a:2", announce), "a|a:2\nb|b:1");
    let leave = "SELECT beehive_release('cache/a', 'a');";
    assert_eq!(members_after("a", "", leave), "b|b:1");
    let last_renewal = announce.replace("1 hour", "100 ms");
    assert_eq!(members_after("b", "b:1", &last_renewal), "");
}

#[test]
fn shards_spread_over_new_workers_and_go_back_to_those_that_stay() {
    let [balance, release, leave] = page::shards();
    let db = Database::new();
    let kept_by = |node: &str| {
        let mut worker = Psql::node(&db, node);
        let rows = worker.run(balance);
        for shard in rows.lines().filter_map(|row| row.strip_suffix("|drain")) {
            assert_eq!(worker.run(&format!("\\set shard {shard}\n{release}")), "t");
        }
        rows.matches("|keep").count()
    };
    let third_round = |nodes: &[&str]| {
        let [.., last] = [(); 3].map(|()| Vec::from_iter(nodes.iter().copied().map(kept_by)));
        last
    };
    assert_eq!(third_round(&["a", "b"]), [32, 32]);
    assert_eq!(
        third_round(&["a", "b", "c", "d", "e"]),
        [13, 13, 13, 13, 12]
    );

    Psql::node(&db, "a").run(leave);
    Psql::node(&db, "b").run(&balance.replace("30 s", "1 ms"));
    db.connect().outlast("1 ms");
    assert_eq!(third_round(&["c", "d", "e"]), [22, 21, 21]);
}
