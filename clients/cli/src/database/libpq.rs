//! A blocking connection through libpq, which reads the `PG*` variables, the password file and the
//! service file, and does TLS, exactly as it does for psql.

use std::ffi::{CStr, CString, c_char, c_int};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr;

use pq_sys::{self as pq, ConnStatusType, ExecStatusType, PGconn, PGresult};

use super::error::Error;
use super::row::Row;

pub struct Connection(*mut PGconn);

impl Connection {
    /// Connects. Of two settings of one keyword the later counts, and `dbname` may be a URL.
    pub fn open(settings: &[(&str, String)]) -> Result<Self, Error> {
        let keywords = Strings::new(settings.iter().map(|(keyword, _)| Some(*keyword)));
        let values = Strings::new(settings.iter().map(|(_, value)| Some(value.as_str())));
        // SAFETY: both arrays end with a null pointer, and outlive the call.
        let connection =
            Self(unsafe { pq::PQconnectdbParams(keywords.array(), values.array(), 1) });
        // SAFETY: the pointer is libpq's, and libpq reports a null one as a bad connection.
        match unsafe { pq::PQstatus(connection.0) } {
            ConnStatusType::CONNECTION_OK => Ok(connection),
            _ => Err(connection.last_error()),
        }
    }

    /// A second handle on the socket, with which another thread can end a call that hangs.
    pub fn socket(&self) -> Result<OwnedFd, Error> {
        // SAFETY: the connection is open, and so is its socket for as long as it is borrowed here.
        let socket = unsafe { BorrowedFd::borrow_raw(pq::PQsocket(self.0)) };
        socket.try_clone_to_owned().map_err(Error::without_sqlstate)
    }

    /// Runs one statement as its own transaction, and returns its first row, which may be empty.
    pub fn query(&mut self, sql: &str, arguments: &[Option<String>]) -> Result<Row, Error> {
        let sql = c_string(sql);
        let count = arguments.len() as c_int;
        let values = Strings::new(arguments.iter().map(Option::as_deref));
        let types = ptr::null();
        let lengths = ptr::null();
        let formats = ptr::null();
        // SAFETY: `values` has `count` strings or nulls. Null for the other arrays means that the
        // values are text, and that the server infers their types.
        let reply = Reply(unsafe {
            let sql = sql.as_ptr();
            let values = values.array();
            pq::PQexecParams(self.0, sql, count, types, values, lengths, formats, 0)
        });
        // If the commit fails after the rows have come, libpq returns the error and not the rows.
        // SAFETY: the pointer is libpq's, and libpq reports a null one as an error.
        match unsafe { pq::PQresultStatus(reply.0) } {
            ExecStatusType::PGRES_TUPLES_OK => Ok(reply.first_row()),
            _ => Err(reply.server_error().unwrap_or_else(|| self.last_error())),
        }
    }

    fn last_error(&self) -> Error {
        // SAFETY: libpq returns a string that lasts until the next call, even for a null pointer.
        let message = unsafe { copy(pq::PQerrorMessage(self.0)) };
        Error::without_sqlstate(message.unwrap_or_default().trim_end())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: the pointer is libpq's or null, and is not used again.
        unsafe { pq::PQfinish(self.0) }
    }
}

struct Reply(*mut PGresult);

impl Reply {
    fn first_row(&self) -> Row {
        // SAFETY: the result has rows, and only fields that it has are read.
        unsafe {
            let columns = (0..pq::PQnfields(self.0)).filter(|_| pq::PQntuples(self.0) > 0);
            let value = |column| match pq::PQgetisnull(self.0, 0, column) {
                0 => copy(pq::PQgetvalue(self.0, 0, column)),
                _ => None,
            };
            Row(columns.map(value).collect())
        }
    }

    fn server_error(&self) -> Option<Error> {
        // SAFETY: libpq returns a string that lasts as long as the result, or else null.
        let field = |code: u8| unsafe { copy(pq::PQresultErrorField(self.0, code.into())) };
        let [sqlstate, message, detail, hint] = b"CMDH".map(field);
        let lines = Vec::from_iter([message, detail, hint].into_iter().flatten());
        Some(Error {
            sqlstate: Some(sqlstate?),
            message: lines.join("\n"),
        })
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
