//! Crowds, long histories, huge arguments and short memory: no call takes the server down or
//! delays another.

mod bounded;
mod costs_of_crowds;
mod costs_of_history;
mod huge_arguments;
mod memory;
mod parallel;

use beehive_tests::{Conn, Database, Server, output_of, process_status};

const MEGABYTE: u64 = 1 << 20;

/// Lets the connection's backend have only this many bytes more of address space than it has now.
/// A hold comes first, so that the library, the shared memory and the caches are there already.
fn cap_memory(server: &Server, conn: &mut Conn, headroom: u64) {
    // A role with no level is refused, but only after the library has been loaded.
    let _ = conn.try_rows("SELECT beehive_acquire('warm-up', 'a'), beehive_unlock('warm-up', 'a')");
    // The kernel kills a process whose stack cannot grow, whatever it runs, so grow that first.
    conn.fails("SELECT repeat('[', 100000)::jsonb", "54001");
    let kilobytes: u64 = process_status(conn.pid(), "VmSize").parse().unwrap();
    output_of(server.sandbox().command("prlimit").args([
        format!("--pid={}", conn.pid()),
        format!("--as={}", kilobytes * 1024 + headroom),
        "--core=0".to_owned(),
    ]));
}

/// Connects as `role`, once the server has recovered from any crash that an earlier case caused.
fn connect_when_up(db: &Database, role: &str) -> Conn {
    beehive_tests::eventually_some("the server is up", || Conn::open(db.config(role)).ok())
}
