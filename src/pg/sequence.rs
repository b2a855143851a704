//! A sequence as one durable number that is outside every transaction.

use pgrx::pg_sys::{self, Datum, Oid};

use super::catalog::Definition;
use super::memory::temporarily;
use super::relation::Relation;
use super::table_lock::LockWait;
use super::value::Type;
use super::variable::Override;

pub struct Sequence {
    definition: Definition,
    wait: LockWait,
}

impl Sequence {
    /// `wait` is called if the sequence cannot be locked at once.
    pub const fn new(name: &'static std::ffi::CStr, wait: LockWait) -> Self {
        let definition = Definition::new(name, &[Type::Int8, Type::Int8, Type::Bool]);
        Self { definition, wait }
    }

    /// The number, or zero if it has never been set.
    pub fn get(&'static self) -> i64 {
        let last = self.call(pg_sys::pg_sequence_last_value, 0);
        last.map_or(0, |last| last.value() as i64)
    }

    /// The commit of this or any later transaction that is flushed makes the number durable.
    pub fn set(&'static self, value: i64) {
        self.call(pg_sys::setval_oid, value);
    }

    /// Calls the function as the bootstrap superuser, since callers have no privilege here. A
    /// transaction that has written may have been made read-only before its commit gets here.
    fn call(
        &'static self,
        function: unsafe fn(pg_sys::FunctionCallInfo) -> Datum,
        value: i64,
    ) -> Option<Datum> {
        let kind = pg_sys::RELKIND_SEQUENCE;
        let mode = pg_sys::RowExclusiveLock;
        let sequence = Relation::open(&self.definition, kind, mode, self.wait);
        let mut user = Oid::INVALID;
        let mut context = 0;
        // SAFETY: both functions take a sequence's OID, and one a bigint. They run no code of a
        // user's, and after an error the abort puts the caller's identity back.
        temporarily(|| unsafe {
            let arguments = [Some((*sequence.raw()).rd_id.into()), Some(value.into())];
            pg_sys::GetUserIdAndSecContext(&raw mut user, &raw mut context);
            let borrowed = context | pg_sys::SECURITY_LOCAL_USERID_CHANGE as i32;
            pg_sys::SetUserIdAndSecContext(pg_sys::BOOTSTRAP_SUPERUSERID.into(), borrowed);
            let _writable = Override::new(&raw mut pg_sys::XactReadOnly, false);
            let result = pgrx::direct_function_call_as_datum(function, &arguments);
            pg_sys::SetUserIdAndSecContext(user, context);
            result
        })
    }
}
