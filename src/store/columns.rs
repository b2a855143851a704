//! Naming a table's columns.

/// Defines, for a table with these columns in this order, the enum `Column`, their `TYPES`, and
/// `maybe`, `get` and `set`, which read and write one of them.
macro_rules! columns {
    ($($name:ident: $kind:ident,)*) => {
        #[derive(Clone, Copy)]
        enum Column { $($name),* }

        const TYPES: &[Type] = &[$(Type::$kind),*];

        fn maybe<T: $crate::pg::value::Read>(row: &Row, column: Column) -> Option<T> {
            row.get(column as usize)
        }

        /// NULL is read as the type's default.
        fn get<T: $crate::pg::value::Read + Default>(row: &Row, column: Column) -> T {
            maybe(row, column).unwrap_or_default()
        }

        #[inline(always)]
        fn set<'a>(columns: &mut Columns, column: Column, value: impl Into<Value<'a>>) {
            columns.set(column as usize, value);
        }
    };
}
pub(super) use columns;
