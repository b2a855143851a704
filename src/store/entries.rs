//! The columns of `beehive_private.entries`.

use std::rc::Rc;

use beehive_rules::{Entry, Holder, Job, Lane, Notes, Stamp};

use crate::pg::catalog::Relation;
use crate::pg::row::Row;
use crate::pg::value::{Blob, Read, Type, Value};
use crate::pg::{backend, text};

macro_rules! columns {
    ($($name:ident: $kind:ident,)*) => {
        #[derive(Clone, Copy)]
        enum Column { $($name),* }
        const TYPES: &[Type] = &[$(Type::$kind),*];
    };
}

columns! {
    Free: Bool,
    Lane: Int2,
    Levels: Int4,
    Place: Int8,
    Token: Int8,
    Lease: Int8,
    Run: Int8,
    Steady: Int8,
    RenewedAt: Moment,
    Since: Moment,
    NodeKey: Int8,
    HolderKey: Int8,
    Role: Role,
    Crowd: Int4,
    Name: Text,
    Node: Text,
    Thread: Text,
    Permits: Int4,
    Keeper: Int8,
    Job: Text,
    JobPermanent: Bool,
    JobLeased: Bool,
    JobAttempt: Int4,
    JobRun: Int8,
    JobSteady: Int8,
    JobRetention: Int8,
    JobKeptFor: Int8,
    JobFinishedAt: Moment,
    ClientAddr: Inet,
    ApplicationName: Text,
    Description: Text,
    Metadata: Jsonb,
}

pub static TABLE: Relation = Relation::new(c"entries", TYPES);
/// Name, lane and place.
pub static BY_NAME: Relation =
    Relation::new(c"entries_pkey", &[Type::Text, Type::Int2, Type::Int8]);
/// [`node_key`] and [`holder_key`]. The names themselves could be too long for an index.
pub static BY_NODE: Relation = Relation::new(c"entries_by_node", &[Type::Int8, Type::Int8]);

/// As the generated column.
pub fn node_key(node: &str, lane: Lane) -> i64 {
    text::hash(node, (lane == Lane::Loss).into())
}

/// As the generated column.
pub fn holder_key(name: &str, thread: &str, lane: Lane) -> i64 {
    let thread = if lane == Lane::Loss { "" } else { thread };
    text::hash(thread, text::hash(name, 0))
}

/// The description and the metadata that a call gives.
#[derive(Clone, Default)]
pub struct Remarks {
    pub description: Option<Rc<str>>,
    pub metadata: Option<Blob>,
}

/// The columns that no rule reads.
#[derive(Default)]
pub struct Details {
    pub remarks: Remarks,
    pub client_addr: Option<Blob>,
    pub application_name: Option<Rc<str>>,
}

fn maybe<T: Read>(row: &Row, column: Column) -> Option<T> {
    row.get(column as usize)
}

fn get<T: Read + Default>(row: &Row, column: Column) -> T {
    maybe(row, column).unwrap_or_default()
}

pub fn entry(row: &Row) -> Entry {
    let since = get(row, Column::Since);
    let job = |name| Job {
        name,
        is_permanent: get(row, Column::JobPermanent),
        is_leased: get(row, Column::JobLeased),
        attempt: get(row, Column::JobAttempt),
        started: Stamp {
            run: get(row, Column::JobRun),
            steady: get(row, Column::JobSteady),
            wall: since,
        },
        retention: get(row, Column::JobRetention),
        kept_for: get(row, Column::JobKeptFor),
        finished_at: maybe(row, Column::JobFinishedAt),
    };
    Entry {
        id: row.id,
        flight: row.flight,
        is_free: get(row, Column::Free),
        lane: Lane::from_number(get(row, Column::Lane)).unwrap_or_default(),
        place: get(row, Column::Place),
        holder: Holder {
            node: get(row, Column::Node),
            thread: get(row, Column::Thread),
            role: get(row, Column::Role),
        },
        token: get(row, Column::Token),
        levels: get(row, Column::Levels),
        permits: maybe(row, Column::Permits),
        crowd: get(row, Column::Crowd),
        lease: get(row, Column::Lease),
        stamp: Stamp {
            run: get(row, Column::Run),
            steady: get(row, Column::Steady),
            wall: get(row, Column::RenewedAt),
        },
        since,
        keeper: maybe(row, Column::Keeper),
        job: maybe(row, Column::Job).map(job).map(Rc::new),
    }
}

pub fn named(row: &Row) -> super::Named {
    (get(row, Column::Name), entry(row))
}

pub fn name_and_is_job(row: &Row) -> (Rc<str>, bool) {
    let attempt = maybe::<i32>(row, Column::JobAttempt);
    (get(row, Column::Name), attempt.is_some())
}

pub fn details(row: &Row) -> Details {
    Details {
        remarks: Remarks {
            description: maybe(row, Column::Description),
            metadata: maybe(row, Column::Metadata),
        },
        client_addr: maybe(row, Column::ClientAddr),
        application_name: maybe(row, Column::ApplicationName),
    }
}

/// The values that make `new` of `old`, or of nothing.
pub fn values<'a>(
    name: &'a str,
    old: Option<&Entry>,
    new: &'a Entry,
    notes: Notes,
    remarks: &'a Remarks,
) -> [Value<'a>; TYPES.len()] {
    let mut values = [const { Value::Nothing }; TYPES.len()];
    let mut set = |column: Column, value| values[column as usize] = value;
    set(Column::Free, new.is_free.into());
    set(Column::Levels, new.levels.into());
    set(Column::Place, new.place.into());
    set(Column::Token, new.token.into());
    set(Column::Lease, new.lease.into());
    set(Column::Run, new.stamp.run.into());
    set(Column::Steady, new.stamp.steady.into());
    set(Column::RenewedAt, Value::Moment(new.stamp.wall));
    set(Column::Since, Value::Moment(new.since));
    set(Column::Crowd, new.crowd.into());
    if old.is_none_or(|old| (old.permits, old.keeper) != (new.permits, new.keeper)) {
        set(Column::Permits, new.permits.into());
        set(Column::Keeper, new.keeper.into());
    }

    if old.is_none_or(|old| old.holder != new.holder || old.lane != new.lane) {
        let Holder { node, thread, role } = &new.holder;
        set(Column::Lane, Value::Int2(new.lane as i16));
        set(Column::Name, name.into());
        set(Column::Node, (**node).into());
        set(Column::Thread, (**thread).into());
        set(Column::Role, Value::Role(*role));
        set(Column::NodeKey, node_key(node, new.lane).into());
        set(Column::HolderKey, holder_key(name, thread, new.lane).into());
    }

    let job = new.job.as_deref();
    if job != old.and_then(|old| old.job.as_deref()) {
        set(Column::Job, job.map(|job| &*job.name).into());
        set(Column::JobPermanent, job.map(|job| job.is_permanent).into());
        set(Column::JobLeased, job.map(|job| job.is_leased).into());
        set(Column::JobAttempt, job.map(|job| job.attempt).into());
        set(Column::JobRun, job.map(|job| job.started.run).into());
        set(Column::JobSteady, job.map(|job| job.started.steady).into());
        set(Column::JobRetention, job.map(|job| job.retention).into());
        set(Column::JobKeptFor, job.map(|job| job.kept_for).into());
        let finished_at = job.and_then(|job| job.finished_at);
        set(Column::JobFinishedAt, finished_at.map(Value::Moment).into());
    }

    let is_cleared = notes == Notes::Cleared;
    if notes != Notes::Kept || old.is_some_and(|old| old.token != new.token) {
        let address = (!is_cleared).then(backend::client_address).flatten();
        let application = (!is_cleared).then(backend::application_name).flatten();
        set(Column::ClientAddr, address.into());
        set(Column::ApplicationName, application.into());
    }
    let remark = |given: Value<'a>| match given {
        _ if is_cleared => Value::Null,
        Value::Null if notes == Notes::Kept => Value::Nothing,
        given => given,
    };
    set(
        Column::Description,
        remark(remarks.description.as_deref().into()),
    );
    set(Column::Metadata, remark(remarks.metadata.clone().into()));
    values
}
