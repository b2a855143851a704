//! Arguments, read by name and checked into types. Each is measured before it is copied, however
//! large it is.

use std::rc::Rc;

use beehive_rules::leases::terms::Terms;
use beehive_rules::limits::{self, BadArgument, Checked, Interval};
use beehive_rules::{Holder, Micros, TokenCheck};

use crate::engine::{Call, Patience, guards};
use crate::error::{Error, Result};
use crate::identity;
use crate::pg::function::{Argument, FunctionCall, Rows, TooLong};
use crate::pg::text;
use crate::pg::transaction::{self, MayCommit};
use crate::pg::value::Read;
use crate::settings::DEFAULT_LEASE;
use crate::store::Annotation;

/// The declared default of a `token` argument, since NULL has a meaning of its own.
const NO_TOKEN_GIVEN: i64 = -9_223_372_036_854_775_807;

pub struct Args<'a, 'call> {
    call: &'a mut FunctionCall<'call>,
    subject: Option<Rc<str>>,
}

impl<'a, 'call> Args<'a, 'call> {
    pub fn new(call: &'a mut FunctionCall<'call>) -> Self {
        let subject = None;
        Self { call, subject }
    }

    /// The lock that the call is about, once that has been read.
    pub fn subject(&self) -> Option<&str> {
        self.subject.as_deref()
    }

    /// Leave for the `procedure` that is being called to commit. Where it may not, the error
    /// suggests this `function` in its place.
    pub fn may_commit(&self, procedure: &'static str, function: &'static str) -> Result<MayCommit> {
        // A commit would end a guard, and leave the rest of the caller's work unguarded. In a
        // pipeline it would keep writes that the client expects a later error to undo.
        let is_in_work =
            guards::exist() || (transaction::is_in_pipeline() && Call::has_any_write());
        let permission = self.call.may_commit().filter(|_| !is_in_work);
        permission.ok_or(Error::InTransactionBlock {
            procedure,
            function,
        })
    }

    pub fn rows(&mut self) -> Rows {
        self.call.rows()
    }

    pub fn optional<T: Read>(&mut self, what: &str) -> Option<T> {
        self.call.argument(what).map(Argument::copy)
    }

    pub fn required<T: Read>(&mut self, what: &str) -> Checked<T> {
        self.optional(what).ok_or_else(|| is_null(what))
    }

    /// A text of at most `limit` characters.
    pub fn text(&mut self, what: &str, limit: usize) -> Checked<Option<Rc<str>>> {
        let Some(given) = self.call.argument::<Rc<str>>(what) else {
            return Ok(None);
        };
        // No character has more than four bytes, so a huge text is refused unread.
        limits::at_most(what, given.size().div_ceil(4), limit, "characters")?;
        within(what, given.copy(), limit).map(Some)
    }

    /// A text that must be given, and is as short as a name.
    pub fn word(&mut self, what: &str) -> Checked<Rc<str>> {
        not_empty(what, self.text(what, limits::NAME_CHARACTERS)?)
    }

    /// The lock that the call is about.
    pub fn subject_named(&mut self, what: &str) -> Checked<Rc<str>> {
        let name = self.word(what)?;
        self.subject = Some(name.clone());
        Ok(name)
    }

    /// Takes the first argument for the lock that the call is about, if it is a valid name.
    pub fn make_first_the_subject(&mut self) {
        let first = self.call.name_of_first_argument();
        self.subject = first.and_then(|what| self.word(what).ok());
    }

    pub fn name(&mut self) -> Checked<Rc<str>> {
        self.subject_named("name")
    }

    pub fn names(&mut self) -> Checked<Vec<Rc<str>>> {
        const WHAT: &str = "an element of names";
        // An element takes its bytes, a header, and padding.
        const MOST_BYTES: usize = limits::NAMES_IN_ARRAY * (limits::NAME_BYTES + 8);
        let names = self
            .call
            .texts("names", MOST_BYTES)
            .ok_or_else(|| is_null("names"))?;
        let names = names.map_err(|TooLong| limits::over("names", MOST_BYTES, "bytes"))?;
        limits::at_most("names", names.count(), limits::NAMES_IN_ARRAY, "elements")?;
        let check = |element| match element {
            Ok(name) => within(WHAT, not_empty(WHAT, name)?, limits::NAME_CHARACTERS),
            Err(TooLong) => Err(limits::over(WHAT, limits::NAME_CHARACTERS, "characters")),
        };
        names.elements(limits::NAME_BYTES).map(check).collect()
    }

    /// The caller of a function that has no `thread`.
    pub fn node(&mut self) -> Checked<Holder> {
        let hint = "Leave the argument out to use beehive_node_id().";
        let node = self.word("node").map_err(|bad| bad.hint(hint))?;
        Ok(identity::holder(node))
    }

    /// A `node` that picks among holders and is not the caller. None picks every node.
    pub fn node_filter(&mut self) -> Checked<Option<Rc<str>>> {
        let given = self.text("node", limits::NAME_CHARACTERS)?;
        given.map(|node| not_empty("node", Some(node))).transpose()
    }

    /// `node` and `thread`.
    pub fn caller(&mut self) -> Checked<Holder> {
        let caller = self.node()?;
        Ok(match self.text("thread", limits::NAME_CHARACTERS)? {
            Some(thread) => Holder { thread, ..caller },
            None => caller,
        })
    }

    pub fn positive(&mut self, what: &str) -> Checked<Option<Micros>> {
        let given = self.optional::<Interval>(what);
        given.map(|given| given.positive(what)).transpose()
    }

    pub fn not_negative(&mut self, what: &str) -> Checked<Option<Micros>> {
        let given = self.optional::<Interval>(what);
        given.map(|given| given.not_negative(what)).transpose()
    }

    /// A duration that must be given, and may be zero.
    pub fn duration(&mut self, what: &str) -> Checked<Micros> {
        self.not_negative(what)?.ok_or_else(|| is_null(what))
    }

    pub fn lease(&mut self) -> Checked<Option<Micros>> {
        self.positive("lease")
    }

    /// The `wait` argument. None is for ever.
    pub fn wait(&mut self) -> Option<Micros> {
        self.optional("wait").map(Interval::length)
    }

    /// The `wait` argument, counted from now.
    pub fn patience(&mut self) -> Patience {
        Patience::of(self.wait())
    }

    pub fn token(&mut self) -> TokenCheck {
        match self.optional("token") {
            Some(NO_TOKEN_GIVEN) => TokenCheck::Unchecked,
            given => TokenCheck::Is(given),
        }
    }

    /// `description` alone.
    pub fn description(&mut self) -> Checked<Annotation> {
        Ok(Annotation {
            description: self.text("description", limits::DESCRIPTION_CHARACTERS)?,
            metadata: None,
        })
    }

    /// `description` and `metadata`.
    pub fn annotation(&mut self) -> Checked<Annotation> {
        let described = self.description()?;
        let metadata = self.call.argument("metadata");
        let bytes = metadata.as_ref().map_or(0, Argument::size);
        limits::at_most("metadata", bytes, limits::METADATA_BYTES, "bytes")?;
        Ok(Annotation {
            metadata: metadata.map(Argument::copy),
            ..described
        })
    }

    /// `node`, `thread` and `lease`, as the terms of an exclusive hold with this annotation.
    pub fn terms(&mut self, annotation: &Annotation) -> Checked<Terms> {
        Ok(Terms {
            has_annotations: annotation.description.is_some() || annotation.metadata.is_some(),
            ..Terms::exclusive(self.caller()?, self.lease()?, DEFAULT_LEASE.duration())
        })
    }
}

pub fn within(what: &str, given: Rc<str>, limit: usize) -> Checked<Rc<str>> {
    if given.len() > limit {
        limits::at_most(what, text::characters(&given), limit, "characters")?;
    }
    Ok(given)
}

pub fn is_null(what: &str) -> BadArgument {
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
