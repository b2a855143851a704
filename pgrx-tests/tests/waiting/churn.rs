//! A semaphore against a model, while holders come and go in any order.

use std::collections::BTreeSet;

use beehive_tests::{Conn, Database};

const NODES: u8 = 6;
const STEPS: usize = 800;

/// A connection that is always in a transaction, and what its own nodes hold.
struct Side {
    conn: Conn,
    committed: BTreeSet<String>,
    /// As its own transaction sees it.
    held: BTreeSet<String>,
    /// As others see it: all that was held at any time in the transaction.
    claimed: BTreeSet<String>,
}

impl Side {
    fn new(db: &Database) -> Self {
        let mut conn = db.connect();
        conn.run("BEGIN");
        Self {
            conn,
            committed: BTreeSet::new(),
            held: BTreeSet::new(),
            claimed: BTreeSet::new(),
        }
    }

    fn commit(&mut self) {
        self.conn.run("COMMIT AND CHAIN");
        self.committed = self.held.clone();
        self.claimed = self.held.clone();
    }

    fn roll_back(&mut self) {
        self.conn.run("ROLLBACK AND CHAIN");
        self.held = self.committed.clone();
        self.claimed = self.committed.clone();
    }

    fn unlock(&mut self, node: &str) {
        self.conn
            .run(&format!("SELECT beehive_unlock('x', '{node}')"));
        self.held.remove(node);
    }

    fn tries(&mut self, node: &str, permits: Option<usize>) -> bool {
        let mode = permits.map_or("shared => true".into(), |n| format!("permits => {n}"));
        let granted = self.conn.is(&format!(
            "SELECT beehive_acquire('x', '{node}', {mode}, wait => '0') IS NOT NULL"
        ));
        if granted {
            self.held.insert(node.into());
            self.claimed.insert(node.into());
        }
        granted
    }
}

#[test]
fn a_semaphore_admits_a_caller_exactly_when_there_is_room() {
    for seed in 0..4 {
        let db = Database::new();
        let mut sides = [Side::new(&db), Side::new(&db)];
        let mut random = fastrand::Rng::with_seed(seed);
        for step in 0..STEPS {
            let index = random.usize(..2);
            let holders = sides[index].held.len() + sides[1 - index].claimed.len();
            let side = &mut sides[index];
            let node = format!("{index}/{}", random.u8(..NODES));
            match random.u8(..10) {
                0 | 1 => side.commit(),
                2 => side.roll_back(),
                _ if side.held.contains(&node) => side.unlock(&node),
                3 => assert!(side.tries(&node, None), "seed {seed}, step {step}"),
                _ => {
                    // Just full, just not, or with room enough to be admitted without a count.
                    let permits = (holders + [0, 1, 20][random.usize(..3)]).max(1);
                    assert_eq!(
                        side.tries(&node, Some(permits)),
                        holders < permits,
                        "seed {seed}, step {step}: {holders} holders, {permits} permits"
                    );
                }
            }
        }
    }
}
