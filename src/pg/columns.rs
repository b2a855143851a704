//! A row's datums and NULL flags, as the server takes and gives them.

use pgrx::pg_sys::{self, Datum, HeapTuple, TupleDesc};

use super::infallible;
use super::table::Table;
use super::value::{Type, Value};

/// Each column is NULL or has its type.
pub struct Columns<'a> {
    pub(super) datums: [Datum; MOST],
    pub(super) nulls: [bool; MOST],
    pub(super) types: &'a [Type],
}

const MOST: usize = 32;

impl<'a> Columns<'a> {
    pub(super) fn nulls(types: &'a [Type]) -> Self {
        assert!(types.len() <= MOST);
        Self {
            datums: [Datum::from(0); MOST],
            nulls: [true; MOST],
            types,
        }
    }

    pub(super) fn of(values: &[Value], types: &'a [Type]) -> Self {
        let mut columns = Self::nulls(types);
        columns.set_all(values);
        columns
    }

    /// # Safety
    /// `tuple` is of this table, and stays where it is for as long as the result is used.
    pub(super) unsafe fn in_tuple(table: &Table, tuple: HeapTuple) -> Self {
        let mut columns = Self::nulls(table.known.types);
        let (datums, nulls) = (columns.datums.as_mut_ptr(), columns.nulls.as_mut_ptr());
        // SAFETY: as the caller promises. The table has been checked to have these columns.
        unsafe { infallible::heap_deform_tuple(tuple, (*table.relation).rd_att, datums, nulls) };
        columns
    }

    /// Panics unless the value has the column's type.
    #[inline(always)]
    pub fn set<'v>(&mut self, column: usize, value: impl Into<Value<'v>>) {
        self.put(column, &value.into());
    }

    pub fn set_all(&mut self, values: &[Value]) {
        assert_eq!(values.len(), self.types.len());
        for (column, value) in values.iter().enumerate() {
            self.put(column, value);
        }
    }

    #[inline(always)]
    fn put(&mut self, column: usize, value: &Value) {
        let kind = value.kind();
        self.store(column, kind, kind.and(value.to_datum()));
    }

    #[inline(never)]
    fn store(&mut self, column: usize, kind: Option<Type>, datum: Option<Datum>) {
        assert!(kind.is_none_or(|kind| kind == self.types[column]));
        self.nulls[column] = datum.is_none();
        self.datums[column] = datum.unwrap_or(Datum::from(0));
    }

    /// In the current memory context.
    ///
    /// # Safety
    /// `shape` has these columns' types.
    pub(super) unsafe fn form_tuple(&mut self, shape: TupleDesc) -> HeapTuple {
        // SAFETY: as the caller promises.
        unsafe { pg_sys::heap_form_tuple(shape, self.datums.as_mut_ptr(), self.nulls.as_mut_ptr()) }
    }
}
