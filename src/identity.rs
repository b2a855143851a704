//! Who is calling, where the call does not say.

use std::cell::RefCell;
use std::rc::Rc;

use beehive_rules::Holder;
use beehive_rules::limits::{NAME_BYTES, NAME_CHARACTERS};

use crate::pg::process::Process;
use crate::pg::{backend, role, text};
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

thread_local!(static ID: RefCell<Option<Rc<str>>> = const { RefCell::new(None) });

/// An id that no other connection has or will have. The pid in it is for whoever reads it.
///
/// It stays the same through an update of the extension. Under a new id, the connection's
/// heartbeats would go on succeeding while the holds that it took under the old one expired.
pub fn connection_id() -> Rc<str> {
    let make = || {
        let pid = Process::current().pid();
        let random = backend::random() >> 32;
        format!("pid{pid}-{random:024x}")
    };
    ID.with_borrow(Clone::clone).unwrap_or_else(|| {
        let id = Rc::<str>::from(backend::connection_id(make));
        ID.set(Some(id.clone()));
        id
    })
}

pub fn is_connection_id(node: &str) -> bool {
    ID.with_borrow(|id| id.as_deref() == Some(node))
}

/// Makes the connection another node, for a pooler's next client.
pub fn start_over() {
    ID.take();
    backend::forget_connection_id();
}
