//! What an event trigger can tell of a command that is about to change a table.

use pgrx::pg_sys::{self, AlterTableType as Alter, LOCKMODE, NodeTag, Oid, RangeVar};

use super::function::FunctionCall;
use super::index::indexes_of;
use super::{catalog, text};

/// A command that would change what a table of the private schema stores, or how.
pub enum Reshaping {
    /// An index that is not a copy of one that the table has.
    Index { table: String },
    /// A change to the table's name, columns, constraints, persistence or access method.
    Table { table: String },
}

/// What `ALTER TABLE` may do without changing what the library reads and writes.
const HARMLESS: [Alter::Type; 20] = [
    Alter::AT_SetStatistics,
    Alter::AT_SetOptions,
    Alter::AT_ResetOptions,
    Alter::AT_SetCompression,
    Alter::AT_ChangeOwner,
    Alter::AT_ClusterOn,
    Alter::AT_DropCluster,
    Alter::AT_SetLogged,
    Alter::AT_SetTableSpace,
    Alter::AT_SetRelOptions,
    Alter::AT_ResetRelOptions,
    Alter::AT_ReplicaIdentity,
    Alter::AT_EnableTrig,
    Alter::AT_EnableAlwaysTrig,
    Alter::AT_EnableReplicaTrig,
    Alter::AT_DisableTrig,
    Alter::AT_EnableTrigAll,
    Alter::AT_DisableTrigAll,
    Alter::AT_EnableTrigUser,
    Alter::AT_DisableTrigUser,
];

/// How the command would reshape one of beehive's tables. None for any other command, and for those
/// of the extension's own scripts and of `pg_upgrade`.
pub fn reshaping(call: &FunctionCall) -> Option<Reshaping> {
    let trigger = call.context(NodeTag::T_EventTriggerData)?;
    // SAFETY: each node is read as what its tag says, and its lists hold nodes of the types that
    // the parser puts there.
    unsafe {
        if pg_sys::creating_extension || pg_sys::IsBinaryUpgrade {
            return None;
        }
        let command = (*trigger.cast::<pg_sys::EventTriggerData>()).parsetree;
        match (*command).type_ {
            NodeTag::T_IndexStmt => {
                let command = &*command.cast::<pg_sys::IndexStmt>();
                let (oid, table) = private_table(command.relation)?;
                (!is_copy(command, oid)).then_some(Reshaping::Index { table })
            }
            NodeTag::T_AlterTableStmt => {
                let command = &*command.cast::<pg_sys::AlterTableStmt>();
                let (_, table) = private_table(command.relation)?;
                let mut steps = nodes::<pg_sys::AlterTableCmd>(command.cmds);
                let is_harmless = steps.all(|step| HARMLESS.contains(&(*step).subtype));
                (!is_harmless).then_some(Reshaping::Table { table })
            }
            NodeTag::T_RenameStmt => {
                let (_, table) = private_table((*command.cast::<pg_sys::RenameStmt>()).relation)?;
                Some(Reshaping::Table { table })
            }
            _ => None,
        }
    }
}

/// # Safety
/// `list` is null or a list of pointers, which outlasts the result.
unsafe fn nodes<T>(list: *mut pg_sys::List) -> impl Iterator<Item = *mut T> {
    // SAFETY: as the caller promises.
    unsafe {
        let length = list.as_ref().map_or(0, |list| list.length as usize);
        (0..length).map(move |at| (*(*list).elements.add(at)).ptr_value.cast())
    }
}

/// The OID and the name of the table, if it is in the private schema.
///
/// # Safety
/// `name` is null or the parser's.
unsafe fn private_table(name: *mut RangeVar) -> Option<(Oid, String)> {
    let (no_lock, may_miss) = (
        pg_sys::NoLock as LOCKMODE,
        pg_sys::RVROption::RVR_MISSING_OK,
    );
    // SAFETY: catalog lookups, which give an invalid OID or null for what is missing.
    unsafe {
        let nothing = std::ptr::null_mut();
        let oid =
            pg_sys::RangeVarGetRelidExtended(name.as_ref()?, no_lock, may_miss, None, nothing);
        let schema = pg_sys::get_namespace_oid(catalog::SCHEMA.as_ptr(), true);
        let is_ours = pg_sys::get_rel_relkind(oid) as u8 == pg_sys::RELKIND_RELATION
            && pg_sys::get_rel_namespace(oid) == schema;
        is_ours.then_some((oid, text::from_new_c(pg_sys::get_rel_name(oid))?))
    }
}

/// As [`super::purge::is_private_condition`], for a condition that has only been parsed.
///
/// # Safety
/// `condition` is the parser's.
unsafe fn is_private_condition(condition: *mut pg_sys::Node) -> bool {
    // SAFETY: the node is read as what its tag says. A function's name is a list of strings.
    unsafe {
        pgrx::is_a(condition, NodeTag::T_FuncCall) && {
            let name = nodes::<pg_sys::String>((*condition.cast::<pg_sys::FuncCall>()).funcname);
            name.last()
                .and_then(|last| text::from_c((*last).sval))
                .as_deref()
                == Some("int2ge")
        }
    }
}

/// Whether the new index is a B-tree on the same plain columns as one that the table has.
/// pg_repack rebuilds an index by making such a copy.
///
/// # Safety
/// `command` is the parser's.
unsafe fn is_copy(command: &pg_sys::IndexStmt, table: Oid) -> bool {
    let mode = pg_sys::AccessShareLock as LOCKMODE;
    // SAFETY: as the caller promises. Each relation is open while it is read.
    unsafe {
        let column = |key: *mut pg_sys::IndexElem| match (*key).name {
            name if name.is_null() => 0,
            name => pg_sys::get_attnum(table, name),
        };
        let wanted = Vec::from_iter(nodes(command.indexParams).map(column));
        let has_same_keys = |oid| {
            let index = pg_sys::index_open(oid, mode);
            let form = &*(*index).rd_index;
            let is_same = form.indkey.values.as_slice(form.indnatts as usize) == wanted;
            pg_sys::index_close(index, mode);
            is_same
        };
        let relation = pg_sys::relation_open(table, mode);
        let has_original = indexes_of(relation).into_iter().any(has_same_keys);
        pg_sys::relation_close(relation, mode);
        has_original
            && text::from_c(command.accessMethod).as_deref() == Some("btree")
            && (command.whereClause.is_null() || is_private_condition(command.whereClause))
            && command.indexIncludingParams.is_null()
    }
}
