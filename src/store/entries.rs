//! The columns of `beehive_private.entries`, and how a row becomes an [`Entry`] and back.

use std::rc::Rc;

use beehive_rules::{
    Annotations, ConnectionId, Entry, Holder, Job, Kind, Lane, Micros, Path, Recall, RowId, Stamp,
    encoding,
};

use super::columns::columns;
use crate::pg::catalog::{Definition, Likeness, Retirement};
use crate::pg::columns::Columns;
use crate::pg::row::Row;
use crate::pg::value::{Blob, Type, Value};
use crate::pg::{backend, text};

columns! {
    Free: Bool,
    Lane: Int2,
    Levels: Int4,
    Token: Int8,
    Lease: Int8,
    Steady: Int8,
    RenewedAt: Timestamp,
    Since: Timestamp,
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
    JobFinishedAt: Timestamp,
    ClientAddr: Inet,
    ApplicationName: Text,
    Description: Text,
    Metadata: Jsonb,
    Weight: Int4,
    PathNumber: Int8,
    Path: Text,
    JobTimeout: Int8,
    RecalledAt: Timestamp,
    RecallReason: Text,
    Waited: Int8,
}

pub static TABLE: Definition = Definition::new(c"entries", TYPES)
    .overwriting(&[
        Column::Free as usize,
        Column::Steady as usize,
        Column::RenewedAt as usize,
        Column::Run as usize,
        Column::NodeKey as usize,
    ])
    .generating(NODE_KEYS)
    .storing_plainly(&[
        Column::Name as usize,
        Column::Node as usize,
        Column::Thread as usize,
        Column::Job as usize,
        Column::Path as usize,
        Column::RecallReason as usize,
    ])
    .indexed_by(&[&BY_NAME, &CURRENT_BY_NAME, &BY_NODE])
    .retiring(&Retirement {
        column: Column::NodeKey as usize,
        spoiled: spoiled_node_key,
        likeness,
    });

const NAME_KEYS: &[usize] = &[
    Column::Name as usize,
    Column::Lane as usize,
    Column::Place as usize,
];
const NAME_TYPES: &[Type] = &[Type::Text, Type::Int2, Type::Int8];
const NODE_KEYS: &[usize] = &[Column::NodeKey as usize, Column::HolderKey as usize];

/// The index by name, lane and place that has every tuple of a row.
pub static BY_NAME: Definition = Definition::new(c"entries_pkey", NAME_TYPES).on(NAME_KEYS);
/// A private index with the key of [`BY_NAME`], which an old snapshot does not slow down. See
/// [`current_by_name`].
static CURRENT_BY_NAME: Definition = Definition::new(c"entries_by_name", NAME_TYPES)
    .on(NAME_KEYS)
    .private();
/// The private index by [`node_key`] and [`holder_key`]. The names themselves could be too long for an index.
pub static BY_NODE: Definition = Definition::new(c"entries_by_node", &[Type::Int8, Type::Int8])
    .on(NODE_KEYS)
    .private();

/// The index in which to search for a lock's rows under its mutex. A standby has no such mutex with
/// the primary, and reads by a snapshot.
pub fn current_by_name() -> &'static Definition {
    if backend::is_standby() {
        &BY_NAME
    } else {
        &CURRENT_BY_NAME
    }
}

/// The hash of the node, as the table's generated column has it. A node's notices have a different
/// key from its other rows.
pub fn node_key(node: &str, lane: Lane) -> i64 {
    text::hash(node, (lane == Lane::Loss).into())
}

/// The hash of the lock's name and the thread, as the table's generated column has it. A node's
/// notices for one lock have one key, whatever the thread.
pub fn holder_key(name: &str, thread: &str, lane: Lane) -> i64 {
    let thread = if lane == Lane::Loss { "" } else { thread };
    text::hash(thread, text::hash(name, 0))
}

fn spoiled_node_key(row: &Row) -> Option<i64> {
    let node: Rc<str> = get(row, Column::Node);
    let key = node_key(&node, lane(row));
    (get::<i64>(row, Column::NodeKey) == key).then_some(!key)
}

/// All that decides whom an uncommitted tuple blocks, and for how long its writer may stall. The
/// rules tell notices and jobs apart by their tokens and attempts, so no two of those are alike. An
/// uncommitted intent blocks the same callers whatever path it points to.
fn likeness(row: &Row) -> Option<Likeness> {
    let (name, row) = named(row);
    let may_repeat = row.is_stake() || row.is_free() || row.kind == Kind::Intent;
    let likeness = Entry {
        kind: row.kind,
        lane: row.lane,
        holder: row.holder,
        permits: row.permits,
        weight: row.weight,
        lease: row.lease,
        path: row.path.map(|_| Rc::default()),
        ..Entry::default()
    };
    (may_repeat && row.job.is_none() && row.recall.is_none()).then_some((name, likeness))
}

/// A row and the name that it is filed under: a lock's, or for a heartbeat a node's.
pub type Named = (Rc<str>, Entry);

/// A description and metadata, for whoever looks at a lock.
#[derive(Clone, Default)]
pub struct Annotation {
    pub description: Option<Rc<str>>,
    pub metadata: Option<Blob>,
}

/// The columns that only the views show.
#[derive(Default)]
pub struct Details {
    pub annotation: Annotation,
    pub client_addr: Option<Blob>,
    pub application_name: Option<Rc<str>>,
}

fn lane(row: &Row) -> Lane {
    Lane::from_number(get(row, Column::Lane)).unwrap_or_default()
}

fn kind(row: &Row, lane: Lane, place: i64) -> Kind {
    let has = |column| maybe::<Micros>(row, column).is_some();
    let has_recall = lane == Lane::Loss && (has(Column::RecalledAt) || has(Column::JobTimeout));
    encoding::kind(lane, get(row, Column::Free), place, has_recall)
}

fn stamp_and_keeper(row: &Row) -> (Stamp, Option<ConnectionId>) {
    let (era, keeper) = encoding::era_and_keeper(get(row, Column::Run), maybe(row, Column::Keeper));
    let stamp = Stamp {
        era,
        steady: get(row, Column::Steady),
        wall: get(row, Column::RenewedAt),
    };
    (stamp, keeper)
}

pub fn entry(row: &Row) -> Entry {
    let since = get(row, Column::Since);
    let lease = get(row, Column::Lease);
    let lane = lane(row);
    let place = get(row, Column::Place);
    let (stamp, keeper) = stamp_and_keeper(row);
    let job = |name| Job {
        name,
        kind: encoding::job_kind(
            get(row, Column::JobPermanent),
            get(row, Column::JobRetention),
        ),
        is_leased: get(row, Column::JobLeased),
        attempt: get(row, Column::JobAttempt),
        started: Stamp {
            era: get(row, Column::JobRun),
            steady: get(row, Column::JobSteady),
            wall: since,
        },
        kept_for: get(row, Column::JobKeptFor),
        state: encoding::job_state(lease, maybe(row, Column::JobFinishedAt)),
        timeout: maybe(row, Column::JobTimeout),
    };
    let recall = |at| Recall {
        at,
        reason: maybe(row, Column::RecallReason),
    };
    // A stake's path is its own name, so only an intent stores one.
    let path = |number| Path {
        name: maybe(row, Column::Path).unwrap_or_else(|| get(row, Column::Name)),
        number,
    };
    Entry {
        id: row.id,
        uncommitted: row.uncommitted,
        kind: kind(row, lane, place),
        lane,
        place,
        holder: Holder {
            node: get(row, Column::Node),
            thread: encoding::thread_of(lane, get(row, Column::Thread)),
            role: get(row, Column::Role),
        },
        token: get(row, Column::Token),
        hold_count: get(row, Column::Levels),
        permits: maybe(row, Column::Permits),
        weight: maybe(row, Column::Weight),
        max_sharers: get(row, Column::Crowd),
        lease,
        stamp,
        since,
        waited: maybe(row, Column::Waited),
        keeper,
        job: maybe(row, Column::Job).map(job).map(Rc::new),
        path: maybe(row, Column::PathNumber).map(path).map(Rc::new),
        recall: maybe(row, Column::RecalledAt).map(recall).map(Rc::new),
    }
}

pub fn named(row: &Row) -> Named {
    (get(row, Column::Name), entry(row))
}

/// A row with its name and its [`holder_key`].
pub fn keyed(row: &Row) -> (i64, Named) {
    (get(row, Column::HolderKey), named(row))
}

/// The row's stamp, unless the row is a job's or has been discarded. This copies no text.
pub fn plain_stamp(row: &Row) -> (RowId, Option<Stamp>) {
    let kind = kind(row, lane(row), get(row, Column::Place));
    let is_plain = kind != Kind::Discarded && maybe::<i32>(row, Column::JobAttempt).is_none();
    (row.id, is_plain.then(|| stamp_and_keeper(row).0))
}

pub fn name_and_is_job(row: &Row) -> (Rc<str>, bool) {
    let attempt = maybe::<i32>(row, Column::JobAttempt);
    (get(row, Column::Name), attempt.is_some())
}

pub fn description(row: &Row) -> Option<Rc<str>> {
    maybe(row, Column::Description)
}

pub fn details(row: &Row) -> Details {
    Details {
        annotation: Annotation {
            description: description(row),
            metadata: maybe(row, Column::Metadata),
        },
        client_addr: maybe(row, Column::ClientAddr),
        application_name: maybe(row, Column::ApplicationName),
    }
}

/// What to overwrite in a row to mark it as free.
pub fn freed() -> [(usize, Value<'static>); 1] {
    [(Column::Free as usize, true.into())]
}

/// What to overwrite in a row to renew it within its era.
pub fn restamped(steady: Micros, wall: Micros) -> [(usize, Value<'static>); 2] {
    [
        (Column::Steady as usize, steady.into()),
        (Column::RenewedAt as usize, Value::Timestamp(wall)),
    ]
}

/// What to overwrite in a hold to give it this stamp and no keeper.
pub fn without_keeper(stamp: Stamp) -> [(usize, Value<'static>); 2] {
    [
        (Column::RenewedAt as usize, Value::Timestamp(stamp.wall)),
        (
            Column::Run as usize,
            encoding::era_without_keeper(stamp.era).into(),
        ),
    ]
}

/// Sets the columns that turn `old`, or nothing, into `new`. `annotation` is the call's.
///
/// Renewing, unlocking and taking a lock again as the same holder change no indexed column, so
/// each is a HOT update.
pub fn fill(
    columns: &mut Columns,
    name: &str,
    (old, new): (Option<&Entry>, &Entry),
    source: Annotations,
    annotation: &Annotation,
) {
    set(columns, Column::Free, new.is_free());
    set(columns, Column::Levels, new.hold_count);
    set(columns, Column::Place, new.place);
    set(columns, Column::Token, new.token);
    set(columns, Column::Lease, encoding::lease(new));
    set(columns, Column::Run, new.stamp.era);
    set(columns, Column::Steady, new.stamp.steady);
    set(columns, Column::RenewedAt, Value::Timestamp(new.stamp.wall));
    set(columns, Column::Since, Value::Timestamp(new.since));
    set(columns, Column::Waited, new.waited);
    set(columns, Column::Crowd, new.max_sharers);
    set(columns, Column::Permits, new.permits);
    set(columns, Column::Weight, new.weight);
    set(columns, Column::Keeper, new.keeper);

    let has_new_keys = old.is_none_or(|old| old.holder != new.holder || old.lane != new.lane);
    if has_new_keys {
        fill_keys(columns, name, new);
    }
    if new.job.as_ref() != old.and_then(|old| old.job.as_ref()) {
        fill_job(columns, new.job.as_deref());
    }
    if new.path.as_ref() != old.and_then(|old| old.path.as_ref()) {
        let path = new.path.as_deref();
        let below = path.map(|path| &*path.name).filter(|path| *path != name);
        set(columns, Column::PathNumber, path.map(|path| path.number));
        set(columns, Column::Path, below);
    }
    if new.recall.as_ref() != old.and_then(|old| old.recall.as_ref()) {
        let recall = new.recall.as_deref();
        set(
            columns,
            Column::RecalledAt,
            recall.map(|it| Value::Timestamp(it.at)),
        );
        set(
            columns,
            Column::RecallReason,
            recall.and_then(|it| it.reason.as_deref()),
        );
    }

    // A marker that keeps its holder keeps these too, so that the WAL has less to record.
    if new.is_stake()
        && (source == Annotations::Replace || old.is_some_and(|old| old.token != new.token))
    {
        set(columns, Column::ClientAddr, backend::client_address());
        set(
            columns,
            Column::ApplicationName,
            backend::application_name(),
        );
    } else if has_new_keys && !new.is_stake() {
        set(columns, Column::ClientAddr, Value::Null);
        set(columns, Column::ApplicationName, Value::Null);
    }

    let given = (source != Annotations::Clear).then_some(annotation);
    let description = given.and_then(|given| given.description.as_deref());
    if description.is_some() || source != Annotations::Keep {
        set(columns, Column::Description, description);
    }
    let metadata = given.and_then(|given| given.metadata.clone());
    if metadata.is_some() || source != Annotations::Keep {
        set(columns, Column::Metadata, metadata);
    }
}

fn fill_keys(columns: &mut Columns, name: &str, new: &Entry) {
    let Holder { node, thread, role } = &new.holder;
    let thread = &encoding::thread(new.lane, thread);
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
    let finished_at = job.and_then(|job| job.finished_at()).map(Value::Timestamp);
    set(columns, Column::Job, job.map(|job| &*job.name));
    set(columns, Column::JobPermanent, job.map(Job::is_permanent));
    set(columns, Column::JobLeased, job.map(|job| job.is_leased));
    set(columns, Column::JobAttempt, job.map(|job| job.attempt));
    set(columns, Column::JobRun, job.map(|job| job.started.era));
    set(
        columns,
        Column::JobSteady,
        job.map(|job| job.started.steady),
    );
    set(columns, Column::JobRetention, job.map(Job::retention));
    set(columns, Column::JobKeptFor, job.map(|job| job.kept_for));
    set(columns, Column::JobFinishedAt, finished_at);
    set(columns, Column::JobTimeout, job.and_then(|job| job.timeout));
}
