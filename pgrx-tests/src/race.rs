//! Many connections acting at the same moment.

use std::panic::resume_unwind;
use std::sync::Barrier;
use std::thread;

use crate::{Conn, Database};

impl Database {
    /// Connections whose nodes are `node-0`, `node-1` and so on.
    #[track_caller]
    pub fn nodes(&self, count: usize) -> Vec<Conn> {
        (0..count)
            .map(|index| self.node(&format!("node-{index}")))
            .collect()
    }
}

/// Runs `act` on every connection at once, with its index, and returns the results in their order.
pub fn race<T: Send>(conns: &mut [Conn], act: impl Fn(usize, &mut Conn) -> T + Sync) -> Vec<T> {
    let (start, act) = (&Barrier::new(conns.len()), &act);
    thread::scope(|scope| {
        let mut racers = Vec::new();
        for (index, conn) in conns.iter_mut().enumerate() {
            racers.push(scope.spawn(move || {
                start.wait();
                act(index, conn)
            }));
        }
        racers
            .into_iter()
            .map(|racer| racer.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}
