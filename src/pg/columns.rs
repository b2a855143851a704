//! A row's datums and NULL flags, as the server takes and gives them.

use pgrx::pg_sys::{self, Datum, HeapTuple, TupleDesc};

use super::bindings;
use super::memory::Arena;
use super::value::{Type, Value};

pub(super) const MOST_COLUMNS: usize = 48;

/// Each column is NULL or has its type. The datums point into an arena or a pinned page.
pub(super) struct Datums<'a> {
    pub datums: [Datum; MOST_COLUMNS],
    pub nulls: [bool; MOST_COLUMNS],
    pub types: &'a [Type],
}

impl<'a> Datums<'a> {
    pub fn nulls(types: &'a [Type]) -> Self {
        assert!(types.len() <= MOST_COLUMNS);
        Self {
            datums: [Datum::from(0); MOST_COLUMNS],
            nulls: [true; MOST_COLUMNS],
            types,
        }
    }

    /// # Safety
    /// `tuple` has this `shape`, which has these `types`, and stays where it is for `'a`.
    pub unsafe fn of_tuple(tuple: HeapTuple, shape: TupleDesc, types: &'a [Type]) -> Self {
        let mut row = Self::nulls(types);
        let datums = row.datums.as_mut_ptr();
        let nulls = row.nulls.as_mut_ptr();
        // SAFETY: as the caller promises.
        unsafe { bindings::heap_deform_tuple(tuple, shape, datums, nulls) };
        row
    }

    /// A tuple of these columns, in the current memory context.
    ///
    /// # Safety
    /// `shape` has these columns' types.
    pub unsafe fn form_tuple(&mut self, shape: TupleDesc) -> HeapTuple {
        // SAFETY: as the caller promises.
        unsafe { pg_sys::heap_form_tuple(shape, self.datums.as_mut_ptr(), self.nulls.as_mut_ptr()) }
    }
}

/// A row that is being filled in.
pub struct Columns<'a> {
    pub(super) row: Datums<'a>,
    pub(super) arena: &'a Arena,
}

impl Columns<'_> {
    /// Panics unless the value has the column's type.
    #[inline(always)]
    pub fn set<'v>(&mut self, column: usize, value: impl Into<Value<'v>>) {
        self.put(column, &value.into());
    }

    pub fn set_all(&mut self, values: &[Value]) {
        assert_eq!(values.len(), self.row.types.len());
        for (column, value) in values.iter().enumerate() {
            self.put(column, value);
        }
    }

    /// It is inlined so that a number, whose type its caller knows, costs only the store.
    #[inline(always)]
    fn put(&mut self, column: usize, value: &Value) {
        let datum = match value.kind() {
            Some(kind) => {
                assert!(kind == self.row.types[column]);
                (value.to_word()).or_else(|| self.arena.enter(|| value.to_datum()))
            }
            None => None,
        };
        self.row.nulls[column] = datum.is_none();
        self.row.datums[column] = datum.unwrap_or(Datum::from(0));
    }
}
