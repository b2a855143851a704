//! Finding what has been changed in a relation so that beehive cannot use it.
//!
//! beehive's writes bypass the executor, so they would ignore a constraint, and leave an index on an
//! expression behind. Nothing prevents such a change, since that would put beehive in the way of
//! every other table's DDL. Calls are refused instead, until it is undone.

use std::ptr::null_mut;

use pgrx::PgTupleDesc;
use pgrx::pg_sys::{self, Oid};

use super::catalog::{Definition, EXTENSION};
use super::columns::MOST_COLUMNS;
use super::memory::temporarily;
use super::text;
use super::value::Type;

/// What the catalog says of an index. Reading that takes no lock on the index.
struct Index {
    oid: Oid,
    name: String,
    /// Positions in the table, from 0. An expression's is past the last column.
    columns: Vec<usize>,
    key_count: usize,
    is_btree: bool,
    is_primary: bool,
    is_unique: bool,
    is_exclusion: bool,
    /// Its keys rise, by their types' usual operators, and texts by their bytes.
    has_plain_order: bool,
    condition: Condition,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    None,
    Private,
    Foreign,
}

/// What is wrong with the relation, if anything, as the rest of a sentence that begins with its name.
///
/// A member of the extension in the private schema was made by the extension's script: the
/// extension's owner can add members, but not in that schema. The relation's owner shows nothing:
/// that role may have been a superuser only for as long as the installation took.
///
/// # Safety
/// `relation` is open.
pub(super) unsafe fn problem_with(
    definition: &Definition,
    relation: pg_sys::Relation,
) -> Option<String> {
    // SAFETY: catalog lookups, and the descriptor of an open relation.
    temporarily(|| unsafe {
        let class = *(*relation).rd_rel;
        let table = ((*relation).rd_index.as_ref()).map_or(class.oid, |index| index.indrelid);
        let extension = pg_sys::get_extension_oid(EXTENSION.as_ptr(), false);
        let storage = match class.relkind as u8 {
            pg_sys::RELKIND_RELATION => Some(pg_sys::HEAP_TABLE_AM_OID),
            pg_sys::RELKIND_INDEX => Some(pg_sys::BTREE_AM_OID),
            pg_sys::RELKIND_SEQUENCE => Some(Oid::INVALID),
            _ => None,
        };
        let problem =
            if pg_sys::getExtensionOfObject(pg_sys::RelationRelationId, table) != extension {
                "is not a member of the extension"
            } else if storage != Some(class.relam) {
                "has another access method than beehive gave it"
            } else if class.relpersistence as u8 != pg_sys::RELPERSISTENCE_PERMANENT {
                "is unlogged, so a crash would lose its rows"
            } else if class.relchecks != 0 || class.relispartition {
                "has a constraint that beehive would not enforce"
            } else if !has_columns(
                definition,
                &PgTupleDesc::from_pg_unchecked((*relation).rd_att),
            ) {
                "has other columns than beehive gave it"
            } else {
                let describe = |oid| Index::describe(oid, definition, relation);
                let indexes = Vec::from_iter(indexes_of(relation).into_iter().filter_map(describe));
                return problem_with_indexes(definition, &indexes);
            };
        Some(problem.into())
    })
}

/// The OIDs of the table's indexes.
///
/// # Safety
/// `table` is open.
pub(super) unsafe fn indexes_of(table: pg_sys::Relation) -> Vec<Oid> {
    // SAFETY: as the caller promises. The list is a new one, of as many OIDs as its length says.
    unsafe {
        let list = pg_sys::RelationGetIndexList(table);
        let cells =
            (list.as_ref()).map(|it| std::slice::from_raw_parts(it.elements, it.length as usize));
        let oids = Vec::from_iter(cells.unwrap_or_default().iter().map(|cell| cell.oid_value));
        pg_sys::list_free(list);
        oids
    }
}

/// A column that was added and dropped again stays in the descriptor, and is written as NULL.
fn has_columns(definition: &Definition, shape: &PgTupleDesc) -> bool {
    let is_as_defined = |(at, column): (usize, &pg_sys::FormData_pg_attribute)| {
        let Some(kind) = definition.types.get(at) else {
            return column.attisdropped;
        };
        let is_generated = column.attgenerated as u8 == pg_sys::ATTRIBUTE_GENERATED_STORED;
        let is_plain = column.attstorage as u8 == pg_sys::TYPSTORAGE_PLAIN;
        kind.is(column.atttypid)
            && is_generated == definition.generated.contains(&at)
            && (is_plain || !definition.plain.contains(&at))
    };
    (definition.types.len()..=MOST_COLUMNS).contains(&shape.len())
        && shape.iter().enumerate().all(is_as_defined)
}

fn problem_with_indexes(table: &Definition, indexes: &[Index]) -> Option<String> {
    let replaced = table.indexes.iter().find(|own| {
        let oid = own.oid();
        !(indexes.iter()).any(|index| index.oid == oid && index.is(own))
    });
    if let Some(own) = replaced {
        let name = own.name.to_string_lossy();
        return Some(format!("has another index \"{name}\" than beehive gave it"));
    }
    let key = indexes.iter().find(|index| index.is_primary);
    let Index { name, .. } = (indexes.iter()).find(|index| !index.can_be_maintained(table, key))?;
    Some(format!(
        "has the index \"{name}\", which beehive cannot keep up to date"
    ))
}

impl Index {
    fn is(&self, own: &Definition) -> bool {
        self.columns == own.keys
            && self.key_count == own.keys.len()
            && self.has_plain_order
            && (self.condition == Condition::Private) == own.is_private
    }

    /// Uniqueness is never checked, so only the key may be unique, and the copies of it that
    /// pg_repack and `REINDEX CONCURRENTLY` make.
    fn can_be_maintained(&self, table: &Definition, key: Option<&Self>) -> bool {
        let retiring = table.retirement.map(|retirement| retirement.column);
        let retiring = retiring.filter(|_| self.condition == Condition::Private);
        let is_kept_current = |column: &usize| {
            *column < table.types.len()
                && (!table.overwritten.contains(column) || retiring == Some(*column))
        };
        let is_key = key.is_some_and(|key| key.columns == self.columns[..self.key_count]);
        self.is_btree
            && self.condition != Condition::Foreign
            && self.columns.iter().all(is_kept_current)
            && !self.is_exclusion
            && (!self.is_unique || (is_key && self.has_plain_order))
    }

    /// # Safety
    /// `table` is open and has the columns of `definition`. The current memory context is temporary.
    unsafe fn describe(oid: Oid, definition: &Definition, table: pg_sys::Relation) -> Option<Self> {
        use pg_sys::SysCacheIdentifier::{INDEXRELID, RELOID};
        // SAFETY: the two rows are copies, whose columns have the catalog's types. The vectors of
        // collations, classes and options have an element for each key.
        unsafe {
            let copy = |cache| {
                let unused = pg_sys::Datum::from(0);
                pg_sys::SearchSysCacheCopy(cache as _, oid.into(), unused, unused, unused).as_mut()
            };
            let class = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(copy(RELOID)?);
            let row: pg_sys::HeapTuple = copy(INDEXRELID)?;
            let form = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_index>(row);
            let field = |number: u32| {
                let mut is_null = false;
                let datum =
                    pg_sys::SysCacheGetAttr(INDEXRELID as _, row, number as i16, &raw mut is_null);
                (!is_null).then_some(datum)
            };
            let key_count = form.indnkeyatts as usize;
            let oids = |number| {
                let vector = field(number)?.cast_mut_ptr::<pg_sys::oidvector>();
                Some((*vector).values.as_slice(key_count))
            };
            let classes = oids(pg_sys::Anum_pg_index_indclass)?;
            let collations = oids(pg_sys::Anum_pg_index_indcollation)?;
            let options = field(pg_sys::Anum_pg_index_indoption)?;
            let options = (*options.cast_mut_ptr::<pg_sys::int2vector>())
                .values
                .as_slice(key_count);
            let numbers = form.indkey.values.as_slice(form.indnatts as usize);
            let columns = Vec::from_iter(numbers.iter().map(|it| (*it as usize).wrapping_sub(1)));
            let has_plain_order = |key: usize| {
                definition.types.get(columns[key]).is_some_and(|kind| {
                    let type_oid = pg_sys::SPI_gettypeid((*table).rd_att, columns[key] as i32 + 1);
                    options[key] == 0
                        && classes[key] == pg_sys::GetDefaultOpClass(type_oid, class.relam)
                        && (*kind != Type::Text || collations[key] == pg_sys::C_COLLATION_OID)
                })
            };
            let condition = field(pg_sys::Anum_pg_index_indpred).map_or(Condition::None, |tree| {
                let tree = pg_sys::stringToNode(pg_sys::text_to_cstring(tree.cast_mut_ptr()));
                Condition::of(tree.cast(), definition, table)
            });
            Some(Self {
                oid,
                name: text::from_c(class.relname.data.as_ptr())?,
                key_count,
                is_btree: class.relam == pg_sys::BTREE_AM_OID,
                is_primary: form.indisprimary,
                is_unique: form.indisunique,
                is_exclusion: form.indisexclusion,
                has_plain_order: (0..key_count).all(has_plain_order),
                columns,
                condition,
            })
        }
    }
}

impl Condition {
    /// The private condition is `int8eq` of the retirement's column and that column's expression.
    /// The planner reasons about operators, but not about the functions behind them.
    ///
    /// # Safety
    /// `tree` is an expression, and `table` is open and has the columns of `definition`.
    unsafe fn of(
        tree: *mut pg_sys::Node,
        definition: &Definition,
        table: pg_sys::Relation,
    ) -> Self {
        let Some(retirement) = definition.retirement else {
            return Self::Foreign;
        };
        let number = retirement.column as i16 + 1;
        // SAFETY: the column is a generated bigint, so it has an expression.
        let is_private = unsafe {
            let column = pg_sys::makeVar(1, number, pg_sys::INT8OID, -1, Oid::INVALID, 0);
            let expression = pg_sys::build_column_default(table, number.into());
            let arguments = pg_sys::lappend(null_mut(), column.cast());
            let expected = pg_sys::makeFuncExpr(
                pg_sys::F_INT8EQ.into(),
                pg_sys::BOOLOID,
                pg_sys::lappend(arguments, expression.cast()),
                Oid::INVALID,
                Oid::INVALID,
                pg_sys::CoercionForm::COERCE_EXPLICIT_CALL,
            );
            pg_sys::equal(tree.cast(), expected.cast())
        };
        if is_private {
            Self::Private
        } else {
            Self::Foreign
        }
    }
}
