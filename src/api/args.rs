//! Arguments, checked into types.

use std::cell::OnceCell;
use std::rc::Rc;

use beehive_rules::acquire::Terms;
use beehive_rules::limits::{self, BadArgument, Checked, Interval};
use beehive_rules::{Holder, Micros, TokenCheck};

use crate::pg::function::{Call, Rows};
use crate::pg::process::Process;
use crate::pg::value::{Blob, Read, Texts};
use crate::pg::{backend, role, text};
use crate::settings::{self, DefaultLease, DurationSetting};
use crate::store::Remarks;

/// The declared default of a `token` argument, since NULL has a meaning of its own.
const NO_TOKEN_GIVEN: i64 = -9_223_372_036_854_775_807;

pub struct Args<'a> {
    call: &'a mut Call,
    subject: Option<Rc<str>>,
}

impl<'a> Args<'a> {
    pub fn new(call: &'a mut Call) -> Self {
        let subject = None;
        Self { call, subject }
    }

    /// The lock that the call is about, once that has been read.
    pub fn subject(&self) -> Option<&str> {
        self.subject.as_deref()
    }

    pub fn may_commit(&self) -> bool {
        self.call.may_commit()
    }

    pub fn rows(&mut self) -> Rows {
        self.call.rows()
    }

    pub fn name_in_trigger_row(&self) -> Option<String> {
        self.call.of_trigger_row(c"name")
    }

    pub fn optional<T: Read>(&mut self) -> Option<T> {
        self.call.take()
    }

    pub fn required<T: Read>(&mut self, what: &str) -> Checked<T> {
        self.optional().ok_or_else(|| is_null(what))
    }

    /// A text of at most `limit` characters.
    pub fn text(&mut self, what: &str, limit: usize) -> Checked<Option<Rc<str>>> {
        // No character has more than four bytes, so a huge text is refused unread.
        limits::at_most(
            what,
            self.call.size_of_next().div_ceil(4),
            limit,
            "characters",
        )?;
        let given = self.optional::<Rc<str>>();
        given.map(|given| within(what, given, limit)).transpose()
    }

    /// A name, a node or the like.
    pub fn word(&mut self, what: &str) -> Checked<Rc<str>> {
        not_empty(what, self.text(what, limits::NAME_CHARACTERS)?)
    }

    /// The lock that the call is about.
    pub fn subject_named(&mut self, what: &str) -> Checked<Rc<str>> {
        let name = self.word(what)?;
        Ok(self.subject.insert(name).clone())
    }

    pub fn name(&mut self) -> Checked<Rc<str>> {
        self.subject_named("name")
    }

    pub fn names(&mut self) -> Checked<Vec<Rc<str>>> {
        const WHAT: &str = "an element of names";
        let names = self.required::<Texts>("names")?;
        limits::at_most("names", names.count(), limits::NAMES_IN_ARRAY, "elements")?;
        let check = |name| within(WHAT, not_empty(WHAT, name)?, limits::NAME_CHARACTERS);
        names.elements().map(check).collect()
    }

    /// The caller, with no thread yet.
    pub fn node(&mut self) -> Checked<Holder> {
        let hint = "Leave the argument out to use beehive_node_id().";
        let node = self.word("node").map_err(|bad| bad.hint(hint))?;
        Ok(holder(node))
    }

    pub fn thread(&mut self, caller: Holder) -> Checked<Holder> {
        Ok(match self.text("thread", limits::NAME_CHARACTERS)? {
            Some(thread) => Holder { thread, ..caller },
            None => caller,
        })
    }

    /// `node` and `thread`.
    pub fn caller(&mut self) -> Checked<Holder> {
        let caller = self.node()?;
        self.thread(caller)
    }

    pub fn positive(&mut self, what: &str) -> Checked<Option<Micros>> {
        let given = self.optional::<Interval>();
        given.map(|given| given.positive(what)).transpose()
    }

    pub fn lease(&mut self) -> Checked<Option<Micros>> {
        self.positive("lease")
    }

    /// None is for ever.
    pub fn wait(&mut self) -> Option<Micros> {
        self.optional().map(Interval::length)
    }

    pub fn token(&mut self) -> TokenCheck {
        match self.optional() {
            Some(NO_TOKEN_GIVEN) => TokenCheck::Unchecked,
            given => TokenCheck::Is(given),
        }
    }

    /// `description` alone.
    pub fn description(&mut self) -> Checked<Remarks> {
        Ok(Remarks {
            description: self.text("description", limits::DESCRIPTION_CHARACTERS)?,
            metadata: None,
        })
    }

    /// `node`, `lease`, `thread`, `description` and `metadata`.
    pub fn terms(&mut self) -> Checked<(Terms, Remarks)> {
        let (caller, lease) = (self.node()?, self.lease()?);
        let caller = self.thread(caller)?;
        let mut remarks = self.description()?;
        limits::at_most(
            "metadata",
            self.call.size_of_next(),
            limits::METADATA_BYTES,
            "bytes",
        )?;
        remarks.metadata = self.optional::<Blob>();
        Ok((exclusive(caller, lease, &remarks), remarks))
    }
}

pub fn exclusive(caller: Holder, lease: Option<Micros>, remarks: &Remarks) -> Terms {
    Terms {
        has_notes: remarks.description.is_some() || remarks.metadata.is_some(),
        ..Terms::exclusive(caller, lease, DefaultLease::get())
    }
}

pub fn within(what: &str, given: Rc<str>, limit: usize) -> Checked<Rc<str>> {
    if given.len() > limit {
        limits::at_most(what, text::characters(&given), limit, "characters")?;
    }
    Ok(given)
}

fn is_null(what: &str) -> BadArgument {
    BadArgument::new(format!("{what} must not be NULL"))
}

fn not_empty(what: &str, given: Option<Rc<str>>) -> Checked<Rc<str>> {
    match given {
        None => Err(is_null(what)),
        Some(given) if given.is_empty() => {
            Err(BadArgument::new(format!("{what} must not be empty")))
        }
        Some(given) => Ok(given),
    }
}

fn holder(node: Rc<str>) -> Holder {
    Holder {
        node,
        thread: Rc::default(),
        role: role::current(),
    }
}

/// The caller of a function that has no `node` of its own.
pub fn this_connection() -> Holder {
    let node = settings::node_id().filter(|id| text::characters(id) <= limits::NAME_CHARACTERS);
    holder(node.unwrap_or_else(connection_id))
}

/// The pid is for whoever reads it. The random part makes it unique for all time.
pub fn connection_id() -> Rc<str> {
    thread_local!(static ID: OnceCell<Rc<str>> = const { OnceCell::new() });
    let make = || {
        format!(
            "pid{}-{:024x}",
            Process::current().pid(),
            backend::random() >> 32
        )
        .into()
    };
    ID.with(|id| id.get_or_init(make).clone())
}
