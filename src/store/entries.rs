//! The columns of `beehive_private.entries`.

use std::rc::Rc;

use beehive_rules::{Entry, Holder, Job, Lane, Notes, Stamp};

use crate::pg::catalog::Relation;
use crate::pg::columns::Columns;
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
    Token: Int8,
    Lease: Int8,
    Steady: Int8,
    RenewedAt: Moment,
    Since: Moment,
    Place: Int8,
    Run: Int8,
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

#[inline(always)]
fn set<'a>(columns: &mut Columns, column: Column, value: impl Into<Value<'a>>) {
    columns.set(column as usize, value);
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

/// Sets the columns that make `new` of `old`, or of nothing.
pub fn fill(
    columns: &mut Columns,
    name: &str,
    (old, new): (Option<&Entry>, &Entry),
    notes: Notes,
    remarks: &Remarks,
) {
    set(columns, Column::Free, new.is_free);
    set(columns, Column::Levels, new.levels);
    set(columns, Column::Place, new.place);
    set(columns, Column::Token, new.token);
    set(columns, Column::Lease, new.lease);
    set(columns, Column::Run, new.stamp.run);
    set(columns, Column::Steady, new.stamp.steady);
    set(columns, Column::RenewedAt, Value::Moment(new.stamp.wall));
    set(columns, Column::Since, Value::Moment(new.since));
    set(columns, Column::Crowd, new.crowd);
    set(columns, Column::Permits, new.permits);
    set(columns, Column::Keeper, new.keeper);

    let is_moved = old.is_none_or(|old| old.holder != new.holder || old.lane != new.lane);
    if is_moved {
        fill_keys(columns, name, new);
    }
    if new.job.as_ref() != old.and_then(|old| old.job.as_ref()) {
        fill_job(columns, new.job.as_deref());
    }

    // A marker that keeps its holder keeps these too, so that the WAL has less to record.
    if new.is_claim() && (notes == Notes::Fresh || old.is_some_and(|old| old.token != new.token)) {
        set(columns, Column::ClientAddr, backend::client_address());
        set(
            columns,
            Column::ApplicationName,
            backend::application_name(),
        );
    } else if is_moved && !new.is_claim() {
        set(columns, Column::ClientAddr, Value::Null);
        set(columns, Column::ApplicationName, Value::Null);
    }

    let given = (notes != Notes::Cleared).then_some(remarks);
    let description = given.and_then(|given| given.description.as_deref());
    if description.is_some() || notes != Notes::Kept {
        set(columns, Column::Description, description);
    }
    let metadata = given.and_then(|given| given.metadata.clone());
    if metadata.is_some() || notes != Notes::Kept {
        set(columns, Column::Metadata, metadata);
    }
}

fn fill_keys(columns: &mut Columns, name: &str, new: &Entry) {
    let Holder { node, thread, role } = &new.holder;
    set(columns, Column::Lane, new.lane as i16);
    set(columns, Column::Name, name);
    set(columns, Column::Node, &**node);
    set(columns, Column::Thread, &**thread);
    set(columns, Column::Role, Value::Role(*role));
    set(columns, Column::NodeKey, node_key(node, new.lane));
    set(
        columns,
        Column::HolderKey,
        holder_key(name, thread, new.lane),
    );
}

fn fill_job(columns: &mut Columns, job: Option<&Job>) {
    let finished_at = job.and_then(|job| job.finished_at).map(Value::Moment);
    set(columns, Column::Job, job.map(|job| &*job.name));
    set(
        columns,
        Column::JobPermanent,
        job.map(|job| job.is_permanent),
    );
    set(columns, Column::JobLeased, job.map(|job| job.is_leased));
    set(columns, Column::JobAttempt, job.map(|job| job.attempt));
    set(columns, Column::JobRun, job.map(|job| job.started.run));
    set(
        columns,
        Column::JobSteady,
        job.map(|job| job.started.steady),
    );
    set(columns, Column::JobRetention, job.map(|job| job.retention));
    set(columns, Column::JobKeptFor, job.map(|job| job.kept_for));
    set(columns, Column::JobFinishedAt, finished_at);
}
