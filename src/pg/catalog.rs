//! Finding the extension's relations with no `search_path` and no stale OID, and checking that
//! they are the ones that this library was built for.

use std::ffi::{CStr, CString};
use std::rc::Rc;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use beehive_rules::Entry;
use pgrx::pg_sys::{self, Datum, Oid};

use super::report::Report;
use super::row::Row;
use super::value::Type;

pub(super) const EXTENSION: &CStr = c"beehive";
const SCHEMA: &CStr = c"beehive_private";
/// A view that the SQL scripts name for the checksum of `sql/install`.
const DECLARATIONS: &str = concat!("declarations_", env!("BEEHIVE_SQL_FINGERPRINT"));

pub(super) const UNDO: &str = "Undo that change, or restore the database from an earlier dump.";

static GENERATION: AtomicU64 = AtomicU64::new(1);
/// A bit for each remainder modulo 64 among the OIDs that have been looked up.
static WATCHED: AtomicU64 = AtomicU64::new(0);

static ON_REFUSAL: OnceLock<fn()> = OnceLock::new();

/// Has `note` called whenever a call is refused because a relation has been changed or is missing.
pub fn on_refusal(note: fn()) {
    ON_REFUSAL.get_or_init(|| note);
}

fn refuse(report: Report) -> ! {
    ON_REFUSAL.get().inspect(|note| note());
    report.raise()
}

/// A number that changes whenever one of the extension's relations may have changed.
pub fn generation() -> u64 {
    GENERATION.load(Relaxed)
}

pub(super) fn next_generation() {
    GENERATION.fetch_add(1, Relaxed);
}

pub(super) extern "C-unwind" fn on_invalidation(_: Datum, oid: Oid) {
    if oid == Oid::INVALID || WATCHED.load(Relaxed) & bit(oid) != 0 {
        next_generation();
    }
}

/// Makes this backend read the catalog afresh, and advances the [`generation`].
#[cold]
pub(super) fn discard_caches() {
    // SAFETY: taking any lock may do the same, when the queue of invalidations has overflowed.
    unsafe { pg_sys::InvalidateSystemCaches() };
}

fn bit(oid: Oid) -> u64 {
    1 << (oid.to_u32() % 64)
}

/// The OID of a relation in the private schema, whose changes will advance the [`generation`].
fn look_up(name: &CStr) -> Option<Oid> {
    // SAFETY: catalog lookups by C string, which give an invalid OID for what is missing.
    let oid = unsafe {
        let schema = pg_sys::get_namespace_oid(SCHEMA.as_ptr(), true);
        pg_sys::get_relname_relid(name.as_ptr(), schema)
    };
    WATCHED.fetch_or(bit(oid), Relaxed);
    (oid != Oid::INVALID).then_some(oid)
}

/// Whether this database has the SQL declarations that this library was built with.
pub fn has_own_declarations() -> bool {
    static CHECKED_IN: AtomicU64 = AtomicU64::new(0);
    let began = generation();
    let is_found = CHECKED_IN.load(Relaxed) == began
        || CString::new(DECLARATIONS).is_ok_and(|name| look_up(&name).is_some());
    CHECKED_IN.store(if is_found { began } else { 0 }, Relaxed);
    is_found
}

/// The error for SQL that belongs to another version or another build of the library.
#[cold]
pub fn mismatch(problem: String) -> Report {
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    Report::new("42P16", problem)
        .detail(format!("The beehive library in use is {VERSION}."))
        .hint(
            "If new files have been installed, the extension's owner or a superuser has to run \
             ALTER EXTENSION beehive UPDATE in this database. If that has just been done, try again.",
        )
}

pub fn require_own_declarations() -> Result<(), Report> {
    let problem = "the beehive extension in this database does not match the installed library";
    (has_own_declarations().then_some(())).ok_or_else(|| mismatch(problem.into()))
}

/// How rows leave a table's private indexes. See `purge.rs`.
pub struct Retirement {
    /// The generated column that the indexes' condition is about.
    pub column: usize,
    /// A value for that column that breaks the condition, unless the row has one already.
    pub spoiled: fn(&Row) -> Option<i64>,
    /// A tuple that this transaction has both written and replaced still keeps others out until
    /// the commit. So it may go only if an earlier one with the same likeness stays.
    pub likeness: fn(&Row) -> Option<Likeness>,
}

pub type Likeness = (Rc<str>, Entry);

/// What the library expects of a table, an index or a sequence in the private schema.
pub struct Definition {
    pub(super) name: &'static CStr,
    /// The types of the columns, or of an index's keys.
    pub(super) types: &'static [Type],
    pub(super) overwritten: &'static [usize],
    pub(super) generated: &'static [usize],
    pub(super) plain: &'static [usize],
    pub(super) indexes: &'static [&'static Definition],
    pub(super) retirement: Option<&'static Retirement>,
    pub(super) keys: &'static [usize],
    pub(super) is_private: bool,
    oid: AtomicU32,
    /// The generation in which the relation with that OID passed its check.
    checked_in: AtomicU64,
}

impl Definition {
    pub const fn new(name: &'static CStr, types: &'static [Type]) -> Self {
        Self {
            name,
            types,
            overwritten: &[],
            generated: &[],
            plain: &[],
            indexes: &[],
            retirement: None,
            keys: &[],
            is_private: false,
            oid: AtomicU32::new(0),
            checked_in: AtomicU64::new(0),
        }
    }

    /// The table's columns that are overwritten in place, which an index would not follow.
    pub const fn overwriting(mut self, columns: &'static [usize]) -> Self {
        self.overwritten = columns;
        self
    }

    /// The table's stored generated columns.
    pub const fn generating(mut self, columns: &'static [usize]) -> Self {
        self.generated = columns;
        self
    }

    /// The table's columns that must never be compressed or stored out of line.
    pub const fn storing_plainly(mut self, columns: &'static [usize]) -> Self {
        self.plain = columns;
        self
    }

    /// The table's indexes that are searched.
    pub const fn indexed_by(mut self, indexes: &'static [&'static Definition]) -> Self {
        self.indexes = indexes;
        self
    }

    /// How rows leave the table's private indexes.
    pub const fn retiring(mut self, retirement: &'static Retirement) -> Self {
        self.retirement = Some(retirement);
        self
    }

    /// The columns of its table that are the index's keys.
    pub const fn on(mut self, keys: &'static [usize]) -> Self {
        self.keys = keys;
        self
    }

    /// The index's dead entries are removed early: see `purge.rs`.
    pub const fn private(mut self) -> Self {
        self.is_private = true;
        self
    }

    pub(super) fn oid(&self) -> Oid {
        if self.checked_in.load(Relaxed) == generation() {
            return self.oid.load(Relaxed).into();
        }
        look_up(self.name).unwrap_or_else(|| {
            let cure = "The extension, or a part of it, has been dropped or renamed.";
            refuse(Report::new("42P01", format!("{self} does not exist")).hint(cure))
        })
    }

    /// Raises an error unless the relation can be read and written as defined here.
    /// `problem` examines it, which is needed only after a change to the catalog.
    pub(super) fn check(&self, oid: Oid, problem: impl Fn() -> Option<String>) {
        let began = generation();
        if self.checked_in.load(Relaxed) == began && self.oid.load(Relaxed) == oid.to_u32() {
            return;
        }
        require_own_declarations().unwrap_or_else(|report| report.raise());
        if problem().is_some() {
            // While `REINDEX CONCURRENTLY` swaps two indexes, the caches may have half of that change.
            discard_caches();
            if let Some(problem) = problem() {
                self.refuse(&problem, UNDO);
            }
        }
        self.oid.store(oid.to_u32(), Relaxed);
        self.checked_in.store(began, Relaxed);
    }

    pub(super) fn refuse(&self, problem: &str, cure: &str) -> ! {
        refuse(Report::new("42P16", format!("{self} {problem}")).hint(cure))
    }
}

impl std::fmt::Display for Definition {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let schema = SCHEMA.to_string_lossy();
        let name = self.name.to_string_lossy();
        write!(out, "relation \"{schema}.{name}\"")
    }
}
