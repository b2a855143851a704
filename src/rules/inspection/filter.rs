//! Which rows of `beehive_locks` a call of `beehive_list` asks for.

use std::rc::Rc;

use crate::inspection::listing::{Hold, State};
use crate::limits::{BadArgument, Checked};
use crate::{Entry, Lane, Quoted};

/// The state of a lock that has no hold.
pub const FREE: &str = "free";

/// The default lets every row pass.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    node: Option<Rc<str>>,
    state: Option<&'static str>,
}

impl Filter {
    pub fn new(node: Option<Rc<str>>, state: Option<&str>) -> Checked<Self> {
        let of_holds = [State::Held, State::Expired, State::Pending].map(State::word);
        let known = |given: &str| {
            let mut words = of_holds.into_iter().chain([FREE]);
            (words.find(|word| word.eq_ignore_ascii_case(given))).ok_or_else(|| {
                BadArgument::new(format!("state cannot be {}", Quoted(given)))
                    .hint("Use 'held', 'expired', 'free' or 'pending'.")
            })
        };
        let state = state.map(known).transpose()?;
        Ok(Self { node, state })
    }

    pub fn node(&self) -> Option<&str> {
        self.node.as_deref()
    }

    pub fn shows(&self, hold: &Hold) -> bool {
        self.has_node_of(&hold.entry) && self.state.is_none_or(|it| it == hold.state.word())
    }

    pub fn shows_free(&self) -> bool {
        self.node.is_none() && self.state.is_none_or(|state| state == FREE)
    }

    /// Whether this stored tuple may make its lock appear in the filtered listing. A lock
    /// that has no such tuple need not be read.
    pub fn may_show(&self, row: &Entry) -> bool {
        if self.shows_free() {
            !matches!(row.lane, Lane::Loss | Lane::Heartbeat)
        } else {
            row.is_hold() && self.has_node_of(row)
        }
    }

    fn has_node_of(&self, hold: &Entry) -> bool {
        self.node().is_none_or(|node| *node == *hold.holder.node)
    }
}
