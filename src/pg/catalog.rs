//! Finding the extension's relations, with no `search_path` and no stale OID.

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use pgrx::pg_sys::{self, Datum, Oid};

use super::report::Report;
use super::value::Type;

const SCHEMA: &CStr = c"beehive_private";

static GENERATION: AtomicU64 = AtomicU64::new(1);
/// A bit for each remainder modulo 64 among the OIDs that have been looked up.
static WATCHED: AtomicU64 = AtomicU64::new(0);

/// A number that changes whenever one of our relations may have.
pub fn generation() -> u64 {
    GENERATION.load(Relaxed)
}

pub(super) extern "C-unwind" fn on_invalidation(_: Datum, oid: Oid) {
    if oid == Oid::INVALID || WATCHED.load(Relaxed) & bit(oid) != 0 {
        GENERATION.fetch_add(1, Relaxed);
    }
}

fn bit(oid: Oid) -> u64 {
    1 << (oid.to_u32() % 64)
}

/// A table, an index or a sequence in the private schema.
pub struct Relation {
    name: &'static CStr,
    /// The types of the columns, or of an index's keys.
    pub(super) types: &'static [Type],
    oid: AtomicU32,
    generation: AtomicU64,
}

impl Relation {
    pub const fn new(name: &'static CStr, types: &'static [Type]) -> Self {
        Self {
            name,
            types,
            oid: AtomicU32::new(0),
            generation: AtomicU64::new(0),
        }
    }

    pub fn exists(&self) -> bool {
        self.look_up() != Oid::INVALID
    }

    fn look_up(&self) -> Oid {
        // SAFETY: catalog lookups by C string, which give an invalid OID for what is missing.
        unsafe {
            let schema = pg_sys::get_namespace_oid(SCHEMA.as_ptr(), true);
            pg_sys::get_relname_relid(self.name.as_ptr(), schema)
        }
    }

    /// Locks and opens it. It is a superuser's and has the expected columns, so reading is safe.
    pub(super) fn open(&self, mode: u32) -> pg_sys::Relation {
        let mode = mode as pg_sys::LOCKMODE;
        loop {
            let began = generation();
            let is_known = self.generation.load(Relaxed) == began;
            let oid = if is_known {
                Oid::from(self.oid.load(Relaxed))
            } else {
                self.look_up()
            };
            if oid == Oid::INVALID {
                self.fail("42P01", "does not exist");
            }
            WATCHED.fetch_or(bit(oid), Relaxed);
            // SAFETY: any OID may be tried. Taking the lock reads the pending invalidations.
            let relation = unsafe { pg_sys::try_relation_open(oid, mode) };
            if relation.is_null() {
                GENERATION.fetch_add(1, Relaxed);
            } else if generation() != began {
                // SAFETY: it has just been opened in this mode.
                unsafe { pg_sys::relation_close(relation, mode) };
            } else {
                if !is_known {
                    self.check(relation);
                    self.oid.store(oid.to_u32(), Relaxed);
                    self.generation.store(began, Relaxed);
                }
                return relation;
            }
        }
    }

    fn check(&self, relation: pg_sys::Relation) {
        // SAFETY: the relation is open, and the column numbers are within its descriptor.
        let is_ours = unsafe {
            let (class, shape) = (&*(*relation).rd_rel, (*relation).rd_att);
            let is_heap = class.relam == pg_sys::HEAP_TABLE_AM_OID;
            let has_type =
                |(number, kind): (i32, &Type)| kind.is(pg_sys::SPI_gettypeid(shape, number));
            pg_sys::superuser_arg(class.relowner)
                && (is_heap || class.relkind as u8 != pg_sys::RELKIND_RELATION)
                && (*shape).natts as usize == self.types.len()
                && (1..).zip(self.types).all(has_type)
        };
        if !is_ours {
            self.fail("42P16", "is not as this version of beehive made it");
        }
    }

    pub(super) fn fail(&self, sqlstate: &'static str, problem: &str) -> ! {
        let (schema, name) = (SCHEMA.to_string_lossy(), self.name.to_string_lossy());
        Report {
            sqlstate,
            message: format!("relation \"{schema}.{name}\" {problem}"),
            detail: None,
            hint: Some("The extension has been dropped or altered, or needs an update.".into()),
        }
        .raise()
    }
}
