//! Callers that want a hold, and their places in a lock's wait queue.

use crate::time::Micros;
use crate::{Holder, Mode};

/// A backend's process id.
pub type Pid = i32;

/// A position in a lock's wait queue: the lower ticket is served first.
pub type Ticket = i64;

/// A blocked call in a lock's wait queue. It is in shared memory, and has no row.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Waiter {
    pub pid: Pid,
    pub holder: Holder,
    pub mode: Mode,
    pub ticket: Ticket,
    /// The wall clock when the call joined the queue.
    pub since: Micros,
}

/// A caller that wants a new hold.
#[derive(Clone, Copy, Debug)]
pub struct Applicant<'a> {
    pub holder: &'a Holder,
    pub mode: Mode,
    /// Its ticket in the wait queue. Without one, it comes after everyone.
    pub ticket: Option<Ticket>,
}
