//! A lock in one line of text.

use crate::inspection::listing::{self, Hold, State};
use crate::paths::intent::{self, Tree};
use crate::time::Micros;
use crate::{Entry, Quoted};

/// How many holders or waiters a line names.
const NAMED: usize = 3;

/// The parts of the line that need the server: times in the session's zone, and descriptions.
pub trait Phrasing {
    fn moment(&self, wall: Micros) -> String;
    fn description(&self, hold: &Entry) -> Option<String>;
}

/// Who has the lock, since when, until when, what for, and who waits.
pub fn describe(lock: &impl Tree, name: &str, phrasing: &impl Phrasing) -> String {
    let mut line = format!("lock {} {}", Quoted(name), holders(lock, phrasing));
    if let Some(permits) = lock.stored_limit() {
        line += &format!("; its stored limit on permits is {permits}");
    }
    let mut queue = listing::queue(lock).fuse();
    let named = queue.by_ref().take(NAMED);
    let named = Vec::from_iter(named.map(|queued| queued.holder.to_string()));
    if !named.is_empty() {
        let length = named.len() + queue.count();
        let more = if length > NAMED { " and more" } else { "" };
        line += &format!("; {length} waiting: {}{more}", named.join(", "));
    }
    line
}

/// The predicate of a sentence about the lock, such as "is free".
pub fn holders(lock: &impl Tree, phrasing: &impl Phrasing) -> String {
    let mut holds = listing::holds(lock).fuse();
    let named = holds.by_ref().take(NAMED);
    let mut named = Vec::from_iter(named.map(|hold| one_hold(&hold, phrasing)));
    if holds.next().is_some() {
        named.push("and has more holders".to_owned());
    }
    if let Some((path, holder)) = intent::a_held_path(lock) {
        named.push(format!("is above the path {} of {holder}", Quoted(&path)));
    }
    if !named.is_empty() {
        named.join("; ")
    } else if listing::exists(lock) {
        "is free".to_owned()
    } else {
        "does not exist".to_owned()
    }
}

fn one_hold(hold: &Hold, phrasing: &impl Phrasing) -> String {
    let entry = &hold.entry;
    let (verb, end) = match hold.state {
        State::Held => ("is held", "until"),
        State::Expired => ("was held", "and expired"),
        State::Pending => ("is being taken, uncommitted,", "until"),
    };
    let mut text = format!(
        "{verb} by {} ({}, token {}) since {} {end} {}",
        entry.holder,
        entry.mode().word(),
        entry.token,
        phrasing.moment(entry.since),
        phrasing.moment(hold.expires_at),
    );
    if let Some(weight) = entry.weight {
        text += &format!(" with weight {weight}");
    }
    if let Some(job) = &entry.job {
        text += &format!(" as job {}, {}", Quoted(&job.name), hold.job_state());
    }
    if let Some(at) = hold.recalled_at {
        text += &format!(", recalled at {}", phrasing.moment(at));
    }
    if let Some(description) = phrasing.description(entry) {
        text += &format!(" for {}", Quoted(&description));
    }
    text
}
