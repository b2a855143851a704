//! Many waiters, and few server connections.

use beehive_tests::{Client, ClientKind, Database, PgBouncer, eventually};

use crate::{X, assert_nothing_left, chosen_clients, wait_for_queue};

const POOL_SIZE: usize = 5;
const WAITERS: usize = 50;
/// More than the pool has connections, so that one blocked call from each would fill it.
const APPLICATIONS: usize = POOL_SIZE + 1;

/// Each client has a test of its own, since fifty waiters that poll are a load on a small machine.
macro_rules! crowds {
    ($($test:ident: $kind:ident,)*) => {$(
        #[test]
        fn $test() {
            if chosen_clients().contains(&ClientKind::$kind) {
                serve_a_crowd(ClientKind::$kind);
            }
        }
    )*};
}

crowds! {
    fifty_commands_wait_in_a_pool_of_five: Command,
    fifty_python_threads_wait_in_a_pool_of_five: Python,
    fifty_asyncio_tasks_wait_in_a_pool_of_five: Asyncio,
    fifty_node_calls_wait_in_a_pool_of_five: Node,
    fifty_java_threads_wait_in_a_pool_of_five: Java,
    fifty_goroutines_wait_in_a_pool_of_five: Go,
}

/// No holder loses its lock, unrelated queries keep flowing, and turns are in order.
fn serve_a_crowd(kind: ClientKind) {
    let database = Database::new();
    let (pooler, mut admin) = (PgBouncer::start(&database, POOL_SIZE), database.connect());
    let start = |_| Client::start(kind, pooler.database());
    let mut clients = Vec::from_iter((0..APPLICATIONS).map(start));
    clients[0].lock(0, X);
    let mut token = clients[0].held(0);
    for id in 1..=WAITERS {
        clients[id % APPLICATIONS].lock(id, X);
        wait_for_queue(&mut admin, id);
    }

    // For a whole lease, so that the hold and each place last only if they are renewed.
    let mut unrelated = pooler.database().connect();
    let end = admin.text("SELECT clock_timestamp() + lease FROM beehive_held_locks");
    eventually("a lease has passed", || {
        let blocked = admin.int(
            "SELECT count(*) FROM pg_stat_activity
             WHERE datname = current_database() AND wait_event_type = 'Extension'",
        );
        assert!(blocked <= 2, "{blocked} calls are blocked");
        let holds = admin.rows("SELECT token FROM beehive_held_locks");
        assert_eq!(holds, [token.to_string()]);
        unrelated.is(&format!("SELECT clock_timestamp() > '{end}'"))
    });

    for id in 1..=WAITERS {
        clients[(id - 1) % APPLICATIONS].leave(id - 1);
        let next = clients[id % APPLICATIONS].held(id);
        assert!(next > token);
        token = next;
        assert_eq!(unrelated.int("SELECT token FROM beehive_held_locks"), token);
    }
    clients[WAITERS % APPLICATIONS].leave(WAITERS);
    assert_eq!(admin.int("SELECT count(*) FROM beehive_events"), 0);
    assert_nothing_left(&mut admin);
}
