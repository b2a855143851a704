//! Making the new version of a row.

use pgrx::pg_sys::{self, HeapTuple};

use super::table::Table;
use super::value::{Columns, Type, Value};

/// A copy of `old` with these values, except where they are [`Value::Nothing`].
///
/// # Safety
/// `old` is a tuple of `table`, and stays where it is.
pub unsafe fn modified(table: &Table, old: HeapTuple, values: &[Value]) -> HeapTuple {
    let types = table.known.types;
    let mut columns = Columns::of(values, types);
    let mut replaced = [false; Columns::MOST];
    for (is_replaced, value) in replaced.iter_mut().zip(values) {
        *is_replaced = !matches!(value, Value::Nothing);
    }
    let reach = replaced
        .iter()
        .rposition(|is| *is)
        .map_or(0, |last| last + 1);
    // SAFETY: as the caller promises, and the columns have the table's types.
    unsafe {
        let is_in_place = |column: usize| {
            width(types[column]).is_some()
                && !(replaced[column] && columns.nulls[column])
                && is_present(old, column)
        };
        if !(0..reach).all(is_in_place) {
            let (datums, nulls) = (columns.datums.as_mut_ptr(), columns.nulls.as_mut_ptr());
            let shape = (*table.relation).rd_att;
            return pg_sys::heap_modify_tuple(old, shape, datums, nulls, replaced.as_mut_ptr());
        }

        // A renewal comes here, and is spared taking the row apart: each column up to the last
        // that changes is there, has a fixed width, and is aligned to that width.
        let new = pg_sys::heap_copytuple(old);
        let data = (*new)
            .t_data
            .cast::<u8>()
            .add(usize::from((*(*new).t_data).t_hoff));
        let mut offset = 0_usize;
        for (column, width) in types[..reach]
            .iter()
            .filter_map(|kind| width(*kind))
            .enumerate()
        {
            offset = offset.next_multiple_of(width);
            let (at, value) = (data.add(offset), columns.datums[column].value());
            match width {
                _ if !replaced[column] => {}
                1 => at.write(value as u8),
                2 => at.cast::<u16>().write_unaligned(value as u16),
                4 => at.cast::<u32>().write_unaligned(value as u32),
                _ => at.cast::<u64>().write_unaligned(value as u64),
            }
            offset += width;
        }
        // The server expects a new tuple's flags to describe nothing but its data.
        (*(*new).t_data).t_infomask &= !(pg_sys::HEAP_XACT_MASK as u16);
        (*(*new).t_data).t_infomask2 &= !(pg_sys::HEAP2_XACT_MASK as u16);
        new
    }
}

fn width(kind: Type) -> Option<usize> {
    const { assert!(pg_sys::ALIGNOF_DOUBLE == 8) };
    match kind {
        Type::Bool => Some(1),
        Type::Int2 => Some(2),
        Type::Int4 | Type::Role => Some(4),
        Type::Int8 | Type::Moment => Some(8),
        _ => None,
    }
}

/// # Safety
/// `tuple` is valid.
unsafe fn is_present(tuple: HeapTuple, column: usize) -> bool {
    // SAFETY: a tuple with NULLs has a bit for each of its columns.
    unsafe {
        let header = (*tuple).t_data;
        let bits = (&raw const (*header).t_bits).cast::<u8>();
        column < usize::from(pg_sys::HeapTupleHeaderGetNatts(header))
            && (pg_sys::HeapTupleNoNulls(tuple) || *bits.add(column / 8) & 1 << (column % 8) != 0)
    }
}
