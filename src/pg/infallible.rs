//! The server's functions that raise no error when they are used as documented.
//!
//! pgrx puts a `sigsetjmp` around every call. These are on the path of each renewal, and need none.

use std::ffi::c_int;

use pgrx::pg_sys::{
    self, Buffer, Datum, HeapTuple, LOCKMODE, LOCKTAG, MemoryContext, Oid, Relation,
    SubTransactionId, TransactionId, TupleDesc,
};

/// Declares each function, and has the compiler compare that with the server's headers.
macro_rules! declare {
    ($(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {$(
        unsafe extern "C-unwind" {
            pub fn $name($(_: $argument),*) $(-> $result)?;
        }
        const _: unsafe fn($($argument),*) $(-> $result)? = pg_sys::$name;
    )*};
}

unsafe extern "C" {
    // pgrx has no binding to compare this with.
    pub fn hash_bytes_extended(bytes: *const u8, length: c_int, seed: u64) -> u64;
}

declare! {
    fn GetCurrentSubTransactionId() -> SubTransactionId;
    fn GetDatabaseEncoding() -> c_int;
    fn GetUserId() -> Oid;
    fn LockBuffer(Buffer, c_int);
    fn LockRelease(*const LOCKTAG, LOCKMODE, bool) -> bool;
    fn MemoryContextDelete(MemoryContext);
    fn MemoryContextRegisterResetCallback(MemoryContext, *mut pg_sys::MemoryContextCallback);
    fn RecoveryInProgress() -> bool;
    fn ReleaseBuffer(Buffer);
    fn TransactionIdIsCurrentTransactionId(TransactionId) -> bool;
    fn heap_deform_tuple(HeapTuple, TupleDesc, *mut Datum, *mut bool);
    fn relation_close(Relation, LOCKMODE);
    fn toast_raw_datum_size(Datum) -> usize;
}
