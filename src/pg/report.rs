//! Errors and log lines, on their way between Rust and the server.
//!
//! pgrx passes an error through UTF-8 and its own list of SQLSTATEs, which garbles a lock's name
//! in another encoding and turns an application's own SQLSTATE into XX000. So beehive's errors,
//! and those of users' code that it runs, reach the entry point in the server's own form.

use std::ffi::{c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, ErrorData};

use super::scope::Scope;
use super::variable::Override;
use super::{bindings, heap, text};

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Five digits or capital letters.
    pub sqlstate: &'static str,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
}

/// The payload of a panic that carries an error of the server's to the entry point.
struct Caught(usize);

enum Failure {
    New(*mut ErrorData),
    Caught(*mut ErrorData),
}

impl Report {
    pub fn new(sqlstate: &'static str, message: impl Into<String>) -> Self {
        Self {
            sqlstate,
            message: message.into(),
            ..Self::default()
        }
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.detail = Some(detail.into());
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Raises the error from a place that cannot return it.
    #[cold]
    pub fn raise(self) -> ! {
        resume_unwind(Box::new(self))
    }

    /// The report in the current memory context, as is all that it points at.
    fn to_data(&self, level: u32) -> *mut ErrorData {
        let copy = |text: Option<&String>| -> *mut c_char {
            text.map_or(null_mut(), |text| text::palloc_c(text))
        };
        let sextets = self.sqlstate.bytes().rev().map(|digit| digit - b'0');
        let data = ErrorData {
            elevel: level as c_int,
            sqlerrcode: sextets.fold(0, |code, sextet| code << 6 | c_int::from(sextet)),
            message: copy(Some(&self.message)),
            detail: copy(self.detail.as_ref()),
            hint: copy(self.hint.as_ref()),
            filename: c"beehive".as_ptr(),
            ..ErrorData::default()
        };
        // SAFETY: palloc returns room for the value, aligned for it.
        unsafe {
            let place = pg_sys::palloc(size_of::<ErrorData>()).cast::<ErrorData>();
            place.write(data);
            place
        }
    }
}

/// Writes a line to the server's log.
pub fn log(message: String) {
    // SAFETY: the strings outlast the call, which copies them, and at this level it returns.
    unsafe {
        let message = text::to_c(&message);
        let mut data = ErrorData {
            elevel: pg_sys::LOG as c_int,
            message: message.as_ptr().cast_mut(),
            filename: c"beehive".as_ptr(),
            ..ErrorData::default()
        };
        pg_sys::ThrowErrorData(&raw mut data);
    }
}

/// [`log`], without the second line in which the server quotes the statement.
pub fn log_without_statement(message: String) {
    // SAFETY: a plain variable of this backend, which may be null.
    let _hidden = unsafe { Override::new(&raw mut pg_sys::debug_query_string, std::ptr::null()) };
    log(message);
}

/// Calls a function of the server's that runs users' code, such as a trigger, and keeps the error
/// that it may raise whole.
///
/// # Safety
/// `call` has nothing to drop, and calls the function directly rather than through pgrx's binding.
pub(super) unsafe fn keeping_errors(call: impl FnOnce()) {
    // SAFETY: this is PG_TRY. The error is copied to memory that lasts until the abort.
    unsafe {
        let handler = pg_sys::PG_exception_stack;
        let contexts = pg_sys::error_context_stack;
        let memory = pg_sys::CurrentMemoryContext;
        let has_jumped = cee_scape::call_with_sigsetjmp(false, |buffer| {
            pg_sys::PG_exception_stack = std::ptr::from_ref(buffer).cast_mut().cast();
            call();
            0
        }) != 0;
        pg_sys::PG_exception_stack = handler;
        pg_sys::error_context_stack = contexts;
        if has_jumped {
            pg_sys::CurrentMemoryContext = pg_sys::TopTransactionContext;
            let data = pg_sys::CopyErrorData();
            pg_sys::FlushErrorState();
            pg_sys::CurrentMemoryContext = memory;
            resume_unwind(Box::new(Caught(data as usize)));
        }
    }
}

/// Runs Rust code that the server has called, and raises its error or panic in the server.
///
/// # Safety
/// The caller is the C entry point itself, and has nothing to drop: an error jumps over its frame.
pub(super) unsafe fn boundary<T: Copy>(body: impl FnOnce() -> Result<T, Report>) -> T {
    let run = || {
        let outer = Scope::begin();
        let result = catch_unwind(AssertUnwindSafe(body));
        outer.resume();
        let failure = match result {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(report)) => Ok(report),
            Err(panic) => panic.downcast::<Report>().map(|report| *report),
        };
        // SAFETY: the server keeps room in this context for reporting that memory has run out.
        // Raising an error makes it the current one in any case.
        unsafe { pg_sys::CurrentMemoryContext = pg_sys::ErrorContext };
        match failure.map_err(|panic| panic.downcast::<Caught>()) {
            Ok(report) => Err(Failure::New(report.to_data(pg_sys::PGERROR))),
            Err(Ok(caught)) => Err(Failure::Caught(caught.0 as *mut ErrorData)),
            Err(Err(panic)) => resume_unwind(panic),
        }
    };
    // SAFETY: only plain data is alive when any of these calls jumps.
    unsafe {
        match pg_sys::panic::pgrx_extern_c_guard(|| heap::with_room_for_errors(run)) {
            Ok(value) => return value,
            Err(Failure::Caught(data)) => bindings::ReThrowError(data),
            Err(Failure::New(data)) => bindings::ThrowErrorData(data),
        }
    }
    unreachable!("an error does not return")
}
