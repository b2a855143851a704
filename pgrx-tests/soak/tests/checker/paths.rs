use beehive_soak::check::Kind::Overlap;
use beehive_soak::history::{Hold, Mode, Pool};

use crate::story::{Story, hold};

#[test]
fn only_a_path_and_one_above_it_overlap() {
    let path = |name: &str, token| {
        let mut locks = Pool::Tree.locks();
        Hold {
            lock: locks.find(|lock| lock.to_string() == name).unwrap(),
            ..hold(token, Mode::Exclusive)
        }
    };
    for (first, second, verdict) in [
        ("tree", "tree/a/c", vec![Overlap]),
        ("tree/a/c", "tree/a", vec![Overlap]),
        ("tree/a/c", "tree/b", vec![]),
    ] {
        let mut story = Story::default();
        story.grant_as(1, 0..10, path(first, 1));
        story.grant_as(2, 20..30, path(second, 2));
        assert_eq!(story.verdict(), verdict, "{first}, {second}");
    }
}
