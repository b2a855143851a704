//! Finding the extension's relations with no `search_path` and no stale OID, and checking that
//! they are the ones that this library was built for.

use std::ffi::{CStr, CString};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use pgrx::pg_sys::{self, Datum, Oid};

use super::purge;
use super::report::Report;
use super::value::Type;

const EXTENSION: &CStr = c"beehive";
pub(super) const SCHEMA: &CStr = c"beehive_private";
/// A view that the SQL scripts name for the checksum of `sql/install`.
const DECLARATIONS: &str = concat!("declarations_", env!("BEEHIVE_SQL_FINGERPRINT"));

static GENERATION: AtomicU64 = AtomicU64::new(1);
/// A bit for each remainder modulo 64 among the OIDs that have been looked up.
static WATCHED: AtomicU64 = AtomicU64::new(0);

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

/// What the library expects of a table, an index or a sequence in the private schema.
pub struct Definition {
    name: &'static CStr,
    /// The types of the columns, or of an index's keys.
    pub(super) types: &'static [Type],
    /// The columns that are overwritten in place, and so must not be in any index.
    pub(super) overwritten: &'static [usize],
    /// An index whose dead entries are removed early: see `purge.rs`.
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
            is_private: false,
            oid: AtomicU32::new(0),
            checked_in: AtomicU64::new(0),
        }
    }

    pub const fn overwriting(mut self, columns: &'static [usize]) -> Self {
        self.overwritten = columns;
        self
    }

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
            Report::new("42P01", format!("{self} does not exist"))
                .hint(cure)
                .raise()
        })
    }

    /// Raises an error unless the relation can be read and written as defined here.
    ///
    /// # Safety
    /// `relation` is open.
    pub(super) unsafe fn check(&self, relation: pg_sys::Relation) {
        let began = generation();
        // SAFETY: as the caller promises.
        let oid = unsafe { (*relation).rd_id };
        if self.checked_in.load(Relaxed) == began && self.oid.load(Relaxed) == oid.to_u32() {
            return;
        }
        require_own_declarations().unwrap_or_else(|report| report.raise());
        // SAFETY: as the caller promises.
        if let Some(problem) = unsafe { self.problem_with(relation) } {
            self.refuse(
                problem,
                "Undo that change, or restore the database from a dump.",
            );
        }
        self.oid.store(oid.to_u32(), Relaxed);
        self.checked_in.store(began, Relaxed);
    }

    /// What is wrong with the relation, if anything. A member of the extension in the private
    /// schema was made by the extension's script: the extension's owner can add members, but not in
    /// that schema. The relation's owner shows nothing: that role may have been a superuser only
    /// for as long as the installation took.
    ///
    /// # Safety
    /// `relation` is open.
    unsafe fn problem_with(&self, relation: pg_sys::Relation) -> Option<&'static str> {
        // SAFETY: catalog lookups, and column numbers that are within the relation's descriptor.
        unsafe {
            let (class, shape) = (&*(*relation).rd_rel, (*relation).rd_att);
            let table = ((*relation).rd_index.as_ref()).map_or(class.oid, |index| index.indrelid);
            let extension = pg_sys::get_extension_oid(EXTENSION.as_ptr(), false);
            let has_type =
                |(number, kind): (i32, &Type)| kind.is(pg_sys::SPI_gettypeid(shape, number));
            let has_private_condition = || {
                class.relkind as u8 == pg_sys::RELKIND_INDEX
                    && purge::is_private_condition(pg_sys::RelationGetIndexPredicate(relation))
            };
            let storage = match class.relkind as u8 {
                pg_sys::RELKIND_RELATION => Some(pg_sys::HEAP_TABLE_AM_OID),
                pg_sys::RELKIND_INDEX => Some(pg_sys::BTREE_AM_OID),
                pg_sys::RELKIND_SEQUENCE => Some(Oid::INVALID),
                _ => None,
            };
            if pg_sys::getExtensionOfObject(pg_sys::RelationRelationId, table) != extension {
                Some("is not a member of the extension")
            } else if storage != Some(class.relam) {
                Some("has another access method than beehive gave it")
            } else if class.relpersistence as u8 != pg_sys::RELPERSISTENCE_PERMANENT {
                Some("is unlogged, so a crash would lose its rows")
            } else if self.is_private && !has_private_condition() {
                Some("lacks the condition that beehive gave it")
            } else if (*shape).natts as usize != self.types.len()
                || !(1..).zip(self.types).all(has_type)
            {
                Some("has other columns than beehive gave it")
            } else {
                None
            }
        }
    }

    pub(super) fn refuse(&self, problem: &str, cure: &str) -> ! {
        Report::new("42P16", format!("{self} {problem}"))
            .hint(cure)
            .raise()
    }
}

impl std::fmt::Display for Definition {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (schema, name) = (SCHEMA.to_string_lossy(), self.name.to_string_lossy());
        write!(out, "relation \"{schema}.{name}\"")
    }
}
