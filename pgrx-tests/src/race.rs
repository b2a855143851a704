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

/// Runs `act` on each item at once, with its index, and returns the results in their order.
pub fn race<I: Send, T: Send>(items: &mut [I], act: impl Fn(usize, &mut I) -> T + Sync) -> Vec<T> {
    let (start, act) = (&Barrier::new(items.len()), &act);
    thread::scope(|scope| {
        let mut racers = Vec::new();
        for (index, item) in items.iter_mut().enumerate() {
            racers.push(scope.spawn(move || {
                start.wait();
                act(index, item)
            }));
        }
        racers
            .into_iter()
            .map(|racer| racer.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}

/// Runs `work(0)` to `work(count - 1)` at once.
pub fn together<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    race(&mut vec![(); count], |index, ()| work(index))
}
