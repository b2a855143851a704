//! Who holds a lock, or asks for it.

use std::fmt::{self, Display};
use std::rc::Rc;

use crate::Quoted;

/// The OID of a database role.
pub type Role = u32;

/// Names one client connection. Unlike a process id, it is not used again in an era of the server.
pub type ConnectionId = i64;

/// The owner of a hold or a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Holder {
    pub node: Rc<str>,
    /// Empty if the caller named no thread.
    pub thread: Rc<str>,
    pub role: Role,
}

impl Holder {
    /// Whether both have the same node and thread. Two such holders of different roles are
    /// *namesakes*: they never hold one lock together, and neither may act for the other.
    pub fn is_named_like(&self, other: &Self) -> bool {
        self.node == other.node && self.thread == other.thread
    }
}

impl Display for Holder {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "node {}", Quoted(&self.node))?;
        if !self.thread.is_empty() {
            write!(out, " thread {}", Quoted(&self.thread))?;
        }
        Ok(())
    }
}
