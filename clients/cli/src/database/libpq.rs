//! A connection through libpq, which reads the `PG*` variables, the password file and the
//! service file, and does TLS, exactly as it does for psql.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicPtr;
use std::{ptr, thread};

use pq_sys::{self as pq, ConnStatusType, ExecStatusType, PGVerbosity, PGconn, PGresult};

use super::error::{Error, one_line};
use super::row::Row;
use crate::clock::Moment;
use crate::exit::say;
use crate::wait::first_of;

/// Of two settings of one keyword the later counts, and `dbname` may be a URL.
type Settings = [(&'static str, String)];

/// The settings that libpq would use, with those of the variables and the service file.
pub fn resolve(settings: &Settings) -> Result<HashMap<String, String>, String> {
    // libpq gathers all its settings, and then refuses this `sslmode` before it connects.
    let dead_end = ["password", "sslmode"].map(|keyword| (keyword, "-".to_owned()));
    let connection = Connection::new(&[settings, &dead_end].concat());
    let mut found = HashMap::new();
    // SAFETY: libpq returns null, or an array whose last entry has no keyword. It is freed once.
    unsafe {
        let options = pq::PQconninfo(connection.raw);
        let mut next = options;
        while let Some(keyword) = next.as_ref().and_then(|it| copy(it.keyword)) {
            found.extend(copy((*next).val).map(|value| (keyword, value)));
            next = next.add(1);
        }
        pq::PQconninfoFree(options);
    }
    match found.contains_key("sslmode") {
        true => Ok(found),
        false => Err(connection.last_error()),
    }
}

pub struct Connection {
    raw: *mut PGconn,
    sent: Moment,
    /// What has come of the reply so far.
    reply: Option<Result<Row, Error>>,
}

// SAFETY: libpq lets any thread use a connection, one at a time.
unsafe impl Send for Connection {}

impl Connection {
    fn new(settings: &Settings) -> Self {
        let keywords = Strings::new(settings.iter().map(|(keyword, _)| Some(*keyword)));
        let values = Strings::new(settings.iter().map(|(_, value)| Some(value.as_str())));
        Self {
            // SAFETY: both arrays end with a null pointer, and outlive the call.
            raw: unsafe { pq::PQconnectdbParams(keywords.array(), values.array(), 1) },
            sent: Moment::now(),
            reply: None,
        }
    }

    pub fn open(settings: &Settings) -> Result<Self, Error> {
        let connection = Self::new(settings);
        let failure = || {
            // SAFETY: the pointer is libpq's, and libpq reports a null one as a bad connection.
            let is_bad = unsafe { pq::PQstatus(connection.raw) } != ConnStatusType::CONNECTION_OK;
            is_bad.then(|| Error::of_connecting(connection.last_error()))
        };
        // A server has refused, in any language. Only a verbose second try shows its SQLSTATE.
        if failure().is_some_and(|it| it.is_transient && it.message.contains(":  ")) {
            // SAFETY: the pointer is libpq's.
            unsafe {
                pq::PQsetErrorVerbosity(connection.raw, PGVerbosity::PQERRORS_VERBOSE);
                pq::PQreset(connection.raw);
            }
        }
        // SAFETY: the pointer is libpq's or null, and `notice` needs no argument.
        unsafe { pq::PQsetNoticeProcessor(connection.raw, Some(notice), ptr::null_mut()) };
        failure().map_or(Ok(connection), Err)
    }

    /// The process id that the server, or a pooler, gave at the start.
    pub fn backend_pid(&self) -> c_int {
        // SAFETY: the pointer is libpq's.
        unsafe { pq::PQbackendPID(self.raw) }
    }

    /// Sends one statement as its own transaction. It is too short to fill the socket and block.
    pub fn send(&mut self, sql: &str, arguments: &[Option<String>]) -> Result<(), Error> {
        self.sent = Moment::now();
        let sql = c_string(sql);
        let count = arguments.len() as c_int;
        let values = Strings::new(arguments.iter().map(Option::as_deref));
        let types = ptr::null();
        let lengths = ptr::null();
        let formats = ptr::null();
        // SAFETY: `values` has `count` strings or nulls. Null for the other arrays means that the
        // values are text, and that the server infers their types.
        let is_sent = unsafe {
            let sql = sql.as_ptr();
            let values = values.array();
            pq::PQsendQueryParams(self.raw, sql, count, types, values, lengths, formats, 0) == 1
        };
        (is_sent.then_some(())).ok_or_else(|| Error::transient(self.last_error()))
    }

    /// The reply's first row, which may be empty. None if `end` or one of `stops` comes first.
    pub fn receive(&mut self, stops: &[BorrowedFd], end: Moment) -> Option<Result<Row, Error>> {
        // SAFETY: the pointer is libpq's. Its socket stays open until libpq reports an error.
        unsafe {
            loop {
                while pq::PQisBusy(self.raw) == 0 {
                    let part = Reply(pq::PQgetResult(self.raw));
                    if part.0.is_null() {
                        return self.reply.take();
                    } else if pq::PQresultStatus(part.0) != ExecStatusType::PGRES_TUPLES_OK {
                        // This replaces the rows, if the commit fails after they have come.
                        let broken = || Error::transient(self.last_error());
                        self.reply = Some(Err(part.server_error().unwrap_or_else(broken)));
                    } else {
                        let (values, sent) = (part.first_row(), self.sent);
                        self.reply = Some(Ok(Row { values, sent }));
                    }
                }
                let socket = BorrowedFd::borrow_raw(pq::PQsocket(self.raw));
                if first_of(&[&[socket], stops].concat(), end) != Some(0) {
                    return None;
                } else if pq::PQconsumeInput(self.raw) == 0 {
                    let last_words = self.reply.take().and_then(Result::err);
                    let message = last_words.map_or_else(|| self.last_error(), |it| it.message);
                    return Some(Err(Error::transient(message)));
                }
            }
        }
    }

    /// Asks the server to cancel the call, from another thread, since libpq may hang in that.
    pub fn cancel(&self) {
        // SAFETY: the pointer is libpq's.
        let request = AtomicPtr::new(unsafe { pq::PQgetCancel(self.raw) });
        // SAFETY: the request is null or independent of the connection, and is freed once.
        let _ = thread::Builder::new().spawn(move || unsafe {
            let (request, mut error) = (request.into_inner(), [0; 256]);
            pq::PQcancel(request, error.as_mut_ptr(), error.len() as c_int);
            pq::PQfreeCancel(request);
        });
    }

    fn last_error(&self) -> String {
        // SAFETY: libpq returns a string that lasts until the next call, even for a null pointer.
        let message = unsafe { copy(pq::PQerrorMessage(self.raw)) };
        message.unwrap_or_default().trim_end().into()
    }
}

/// libpq's own way to show a warning blocks if nobody reads standard error.
unsafe extern "C" fn notice(_: *mut c_void, message: *const c_char) {
    // SAFETY: libpq passes a string.
    say(one_line(&unsafe { copy(message) }.unwrap_or_default()));
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: the pointer is libpq's or null, and is not used again.
        unsafe { pq::PQfinish(self.raw) }
    }
}

struct Reply(*mut PGresult);

impl Reply {
    fn first_row(&self) -> Vec<Option<String>> {
        // SAFETY: the result has rows, and only fields that it has are read.
        unsafe {
            let columns = (0..pq::PQnfields(self.0)).filter(|_| pq::PQntuples(self.0) > 0);
            let value = |column| match pq::PQgetisnull(self.0, 0, column) {
                0 => copy(pq::PQgetvalue(self.0, 0, column)),
                _ => None,
            };
            columns.map(value).collect()
        }
    }

    fn server_error(&self) -> Option<Error> {
        // SAFETY: libpq returns a string that lasts as long as the result, or else null.
        let field = |code: u8| unsafe { copy(pq::PQresultErrorField(self.0, code.into())) };
        let [sqlstate, message, detail, hint] = b"CMDH".map(field);
        let mut text = message.unwrap_or_default();
        for sentence in [detail, hint].into_iter().flatten() {
            text.extend([if text.ends_with('.') { " " } else { ". " }, &sentence]);
        }
        Some(Error::of_call(sqlstate?, text))
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        // SAFETY: the pointer is libpq's or null, and is not used again.
        unsafe { pq::PQclear(self.0) }
    }
}

/// A C array of strings or nulls, with one more null at its end.
struct Strings {
    pointers: Vec<*const c_char>,
    _owned: Vec<Option<CString>>,
}

impl Strings {
    fn new<'a>(strings: impl Iterator<Item = Option<&'a str>>) -> Self {
        let owned = Vec::from_iter(strings.map(|text| text.map(c_string)).chain([None]));
        let pointer = |text: &Option<CString>| text.as_deref().map_or(ptr::null(), CStr::as_ptr);
        Self {
            pointers: owned.iter().map(pointer).collect(),
            _owned: owned,
        }
    }

    fn array(&self) -> *const *const c_char {
        self.pointers.as_ptr()
    }
}

/// PostgreSQL's text cannot hold NUL. Only a command's error output can have one.
fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}

/// # Safety
/// `text` must be null, or point to a string that ends with NUL.
unsafe fn copy(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into())
}
