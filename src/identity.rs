//! Who is calling, where the call does not say.

use std::cell::OnceCell;
use std::rc::Rc;

use beehive_rules::Holder;
use beehive_rules::limits::{NAME_BYTES, NAME_CHARACTERS};

use crate::pg::process::Process;
use crate::pg::{backend, release_0_1, role, text};
use crate::settings;

/// The current role under this node, with no thread.
pub fn holder(node: Rc<str>) -> Holder {
    Holder {
        node,
        thread: Rc::default(),
        role: role::current(),
    }
}

/// The caller of a function that has no `node` argument, as events name it.
pub fn this_connection() -> Holder {
    let set = settings::NODE_ID.text(NAME_BYTES);
    let set = set.filter(|id| (1..=NAME_CHARACTERS).contains(&text::characters(id)));
    holder(set.map_or_else(connection_id, Rc::from))
}

/// An id that no other connection has or will have. The pid in it is for whoever reads it.
pub fn connection_id() -> Rc<str> {
    thread_local!(static ID: OnceCell<Rc<str>> = const { OnceCell::new() });
    let make = || {
        // A connection that was open during the update from 0.1.0 has holds under that library's id.
        let is_default_node =
            settings::NODE_ID.text(0).is_some() && !settings::REQUIRE_NODE.is_on();
        match is_default_node.then(release_0_1::connection_id).flatten() {
            Some(id) => id.to_string(),
            None => format!(
                "pid{}-{:024x}",
                Process::current().pid(),
                backend::random() >> 32
            ),
        }
    };
    ID.with(|id| {
        id.get_or_init(|| backend::connection_id(make).into())
            .clone()
    })
}
