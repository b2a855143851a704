//! A sequence as one durable number that is outside every transaction.

use pgrx::pg_sys::{self, Datum, Oid};

use super::catalog::Relation;
use super::value::Type;

pub struct Sequence(Relation);

impl Sequence {
    pub const fn new(name: &'static std::ffi::CStr) -> Self {
        Self(Relation::new(name, &[Type::Int8, Type::Int8, Type::Bool]))
    }

    /// Zero if it has never been set.
    pub fn get(&self) -> i64 {
        let last = self.call(pg_sys::pg_sequence_last_value, 0);
        last.map_or(0, |last| last.value() as i64)
    }

    /// The commit of this or any later transaction that is flushed makes it durable.
    pub fn set(&self, value: i64) {
        self.call(pg_sys::setval_oid, value);
    }

    fn call(
        &self,
        function: unsafe fn(pg_sys::FunctionCallInfo) -> Datum,
        value: i64,
    ) -> Option<Datum> {
        const BOOTSTRAP_SUPERUSER: Oid = Oid::from_u32(10);
        let mode = pg_sys::RowExclusiveLock;
        let relation = self.0.open(mode);
        let (mut user, mut context) = (Oid::INVALID, 0);
        // SAFETY: both functions take a sequence's OID, and one a bigint. They run no code of a
        // user's, and after an error the abort puts the caller's identity back.
        unsafe {
            let arguments = [Some((*relation).rd_id.into()), Some(value.into())];
            pg_sys::GetUserIdAndSecContext(&raw mut user, &raw mut context);
            let borrowed = context | pg_sys::SECURITY_LOCAL_USERID_CHANGE as i32;
            pg_sys::SetUserIdAndSecContext(BOOTSTRAP_SUPERUSER, borrowed);
            let result = pgrx::direct_function_call_as_datum(function, &arguments);
            pg_sys::SetUserIdAndSecContext(user, context);
            pg_sys::relation_close(relation, mode as pg_sys::LOCKMODE);
            result
        }
    }
}
