//! Planted bugs. Each changes what the rules see or what they answer, and leaves their code alone.

use std::rc::Rc;

use beehive_rules::failover::ceiling::{Contact, Standbys, Stored};
use beehive_rules::failover::{Delivery, Exposure};
use beehive_rules::jobs::{Declaration, Record, RecordState, Section};
use beehive_rules::{Change, Clock, Entry, Kind, Outcome, Renewal};

use super::promises::Promise::{self, *};
use super::world::LONGEST_LEASE;

pub struct Bug {
    pub name: &'static str,
    /// The promises by which the bug may be found first.
    pub breaks: &'static [Promise],
    pub hides_row: fn(&Entry) -> bool,
    pub hides_record: fn(&Record) -> bool,
    pub hides_declaration: fn(&Declaration) -> bool,
    pub hides_waiters: bool,
    pub hides_guards: bool,
    pub skips_second_look: bool,
    pub skips_recalls_second_look: bool,
    pub writes_no_tuple: bool,
    /// Followers are not told of a plan that writes such a row.
    pub hushes_row: fn(&Entry) -> bool,
    pub alter_clock: fn(&mut Clock),
    pub alter_changes: fn(&mut Vec<Change>),
    /// The outcome by which a plan's flush is chosen.
    pub alter_durability: fn(Outcome) -> Outcome,
    pub alter_exposure: fn(&mut Exposure),
    pub alter_standbys: fn(&mut Standbys),
    pub alter_contact: fn(&mut Contact, Stored),
}

pub const NO_BUG: Bug = Bug {
    name: "none",
    breaks: &[],
    hides_row: |_| false,
    hides_record: |_| false,
    hides_declaration: |_| false,
    hides_waiters: false,
    hides_guards: false,
    skips_second_look: false,
    skips_recalls_second_look: false,
    writes_no_tuple: false,
    hushes_row: |_| false,
    alter_clock: |_| (),
    alter_changes: |_| (),
    alter_durability: |outcome| outcome,
    alter_exposure: |_| (),
    alter_standbys: |_| (),
    alter_contact: |_, _| (),
};

pub const BUGS: &[Bug] = &[
    Bug {
        name: "a renewal that the grace does not cover skips its flush",
        breaks: &[NotTakeableEarly],
        alter_durability: |outcome| match outcome {
            Outcome::Renewed(Renewal::PlainFlushed) => Outcome::Renewed(Renewal::Plain),
            other => other,
        },
        ..NO_BUG
    },
    Bug {
        name: "every plain renewal is written in place, however far behind a copy then is",
        breaks: &[NotTakeableEarly],
        writes_no_tuple: true,
        ..NO_BUG
    },
    Bug {
        name: "a grant is only as durable as a release",
        breaks: &[NotTakeableEarly],
        alter_durability: |outcome| match outcome {
            Outcome::Granted => Outcome::Released,
            other => other,
        },
        ..NO_BUG
    },
    Bug {
        name: "there is no grace after an outage",
        breaks: &[NotTakeableEarly],
        alter_clock: |clock| clock.opened = 0,
        ..NO_BUG
    },
    Bug {
        name: "there is no quiet time after a promotion",
        breaks: &[NotTakeableEarly],
        alter_clock: |clock| clock.quiet = 0,
        ..NO_BUG
    },
    Bug {
        name: "a raise of the ceiling is not waited for",
        breaks: &[NotTakeableEarly],
        alter_standbys: |standbys| standbys.confirmed = u32::MAX,
        ..NO_BUG
    },
    Bug {
        name: "a standby trusts its ceiling however long it has been out of touch",
        breaks: &[NotTakeableEarly],
        alter_contact: |contact, _| contact.silence = 0,
        ..NO_BUG
    },
    Bug {
        name: "a standby trusts the ceiling of its primary's predecessor",
        breaks: &[NotTakeableEarly],
        alter_contact: |contact, stored| contact.timeline = stored.timeline,
        ..NO_BUG
    },
    Bug {
        name: "a grant that no pause outlasts does not wait for the standby",
        breaks: &[NotTakeableEarly],
        alter_exposure: |exposure| {
            if exposure.longest > exposure.lease {
                exposure.delivery = Delivery::Nothing;
            }
        },
        ..NO_BUG
    },
    Bug {
        name: "the shortening of a lease does not wait for the standby",
        breaks: &[Exclusion, NotTakeableEarly],
        alter_exposure: |exposure| {
            if exposure.longest <= exposure.lease {
                exposure.delivery = Delivery::Nothing;
            }
        },
        ..NO_BUG
    },
    Bug {
        name: "holds are judged as of long before the promotion",
        breaks: &[Exclusion, NotTakeableEarly, RisingTokens],
        alter_clock: |clock| {
            if let Some(promoted) = &mut clock.promoted {
                *promoted -= LONGEST_LEASE;
                clock.quiet += LONGEST_LEASE;
            }
        },
        ..NO_BUG
    },
    Bug {
        name: "a takeover writes no notice",
        breaks: &[Exclusion, NotTakeableEarly],
        alter_changes: |changes| {
            changes.retain(|change| change.written().is_none_or(|row| row.kind != Kind::Notice));
        },
        ..NO_BUG
    },
    Bug {
        name: "a taker does not see an uncommitted heartbeat",
        breaks: &[Exclusion, NotTakeableEarly],
        hides_row: |row| row.kind == Kind::Heartbeat && row.is_being_inserted(),
        ..NO_BUG
    },
    Bug {
        name: "a taker misses a heartbeat that comes between its decision and its write",
        breaks: &[NotTakeableEarly, Exclusion],
        skips_second_look: true,
        ..NO_BUG
    },
    Bug {
        name: "a recall misses a heartbeat that comes between its decision and its write",
        breaks: &[NotTakeableEarly, Exclusion],
        skips_recalls_second_look: true,
        ..NO_BUG
    },
    Bug {
        name: "a heartbeat reports a timeout late",
        breaks: &[NotTakeableEarly, Exclusion],
        alter_changes: |changes| {
            for change in changes {
                if let Change::Insert(new) = change
                    && new.kind == Kind::RecallNotice
                    && let Some(job) = &mut new.job
                {
                    Rc::make_mut(job).timeout = job.timeout.map(|it| it + LONGEST_LEASE);
                }
            }
        },
        ..NO_BUG
    },
    Bug {
        name: "a caller does not see an uncommitted grant",
        breaks: &[Invariants, Exclusion, Fairness, WellFormed],
        hides_row: |row| row.is_hold() && row.is_being_inserted(),
        ..NO_BUG
    },
    Bug {
        name: "a grant keeps the token of the row that it overwrites",
        breaks: &[RisingTokens],
        alter_changes: |changes| {
            for change in changes {
                if let Change::Update { old, new, .. } = change
                    && new.is_hold()
                    && old.kind == Kind::Marker
                {
                    new.token = old.token;
                }
            }
        },
        ..NO_BUG
    },
    Bug {
        name: "a hold is ended during its guarded commit",
        breaks: &[Invariants],
        hides_guards: true,
        ..NO_BUG
    },
    Bug {
        name: "a newcomer does not see the blocked calls",
        breaks: &[Fairness],
        hides_waiters: true,
        ..NO_BUG
    },
    Bug {
        name: "an ancestor does not see the paths below it",
        breaks: &[Invariants, NotTakeableEarly, WellFormed],
        hides_row: |row| row.kind == Kind::Intent,
        ..NO_BUG
    },
    Bug {
        name: "a caller does not see the stored limit",
        breaks: &[Invariants, Exclusion],
        hides_row: |row| row.kind == Kind::Limit,
        ..NO_BUG
    },
    Bug {
        name: "followers are not told of an unlock",
        breaks: &[Following],
        hushes_row: |row| row.kind == Kind::Marker,
        ..NO_BUG
    },
    Bug {
        name: "a claim does not see the watermark that cleanup leaves",
        breaks: &[RunOnce, RunAccountedFor],
        hides_record: |record| record.state == RecordState::Watermark,
        ..NO_BUG
    },
    Bug {
        name: "a claim does not see an uncommitted claim",
        breaks: &[RunOnce, RunAccountedFor, NoOverlap],
        hides_record: |record| !record.is_committed(),
        hides_declaration: |job| job.uncommitted.is_some_and(|it| !it.has_deleted()),
        ..NO_BUG
    },
    Bug {
        name: "a claim does not see a triggered attempt",
        breaks: &[RunOnce, RunAccountedFor, NoOverlap],
        hides_record: |record| record.section == Section::Triggered && record.running().is_some(),
        ..NO_BUG
    },
    Bug {
        name: "a claim does not see a running attempt",
        breaks: &[RunOnce, RunAccountedFor, NoOverlap],
        hides_record: |record| record.running().is_some(),
        ..NO_BUG
    },
];
