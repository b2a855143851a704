//! PostgreSQL's protocol, with prepared statements and binary results.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;

use beehive_tests::{Database, POSTGRES};
use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::{DataRowBody, ErrorResponseBody, Message};
use postgres_protocol::message::frontend;
use postgres_protocol::{IsNull, types};

const BINARY: i16 = 1;

pub struct Sql {
    socket: BufReader<TcpStream>,
    input: BytesMut,
    output: BytesMut,
    /// Each statement's text, and its name on the server.
    prepared: Vec<(&'static str, String)>,
    sent: &'static str,
    pid: i32,
}

/// The outcome of a statement that succeeded.
pub struct Reply {
    /// Rows returned or changed.
    pub rows: u64,
    last_row: Option<DataRowBody>,
    sql: &'static str,
}

impl Sql {
    pub fn connect(database: &Database) -> Self {
        let socket = super::connect(database.port()).expect("PostgreSQL listens");
        let mut sql = Self {
            socket: BufReader::new(socket),
            input: BytesMut::new(),
            output: BytesMut::new(),
            prepared: Vec::new(),
            sent: "connecting",
            pid: 0,
        };
        let parameters = [("user", POSTGRES), ("database", database.name())];
        frontend::startup_message(parameters, &mut sql.output).expect("a startup message");
        sql.flush();
        sql.receive();
        sql
    }

    /// The id of its backend.
    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// Runs a statement as a transaction of its own, in one round trip.
    pub fn call(&mut self, sql: &'static str, parameters: &[&str]) -> Reply {
        self.send(sql, parameters);
        self.receive()
    }

    /// The first half of [`Self::call`]. A statement is prepared the first time that it is sent.
    pub fn send(&mut self, sql: &'static str, parameters: &[&str]) {
        let known = self.prepared.iter().position(|(text, _)| *text == sql);
        let index = known.unwrap_or_else(|| self.prepare(sql));
        let as_text = |value: &&str, buffer: &mut BytesMut| {
            buffer.extend_from_slice(value.as_bytes());
            Ok(IsNull::No)
        };
        let (name, output) = (&self.prepared[index].1, &mut self.output);
        let bound = frontend::bind("", name, [], parameters, as_text, [BINARY], output);
        assert!(bound.is_ok(), "could not bind {sql}");
        frontend::execute("", 0, output).expect("an Execute message");
        frontend::sync(output);
        self.sent = sql;
        self.flush();
    }

    /// The second half of [`Self::call`].
    pub fn receive(&mut self) -> Reply {
        let mut reply = Reply {
            rows: 0,
            last_row: None,
            sql: self.sent,
        };
        loop {
            match self
                .next_message()
                .unwrap_or_else(|error| panic!("{}: {error}", reply.sql))
            {
                Message::DataRow(row) => reply.last_row = Some(row),
                Message::CommandComplete(body) => {
                    let count = body.tag().ok().and_then(|tag| tag.rsplit(' ').next());
                    // The tag of a CALL has no count.
                    let returned = reply.last_row.is_some().into();
                    reply.rows = count.and_then(|it| it.parse().ok()).unwrap_or(returned);
                }
                Message::BackendKeyData(key) => self.pid = key.process_id(),
                Message::ErrorResponse(error) => panic!("{}: {}", reply.sql, explain(&error)),
                Message::ReadyForQuery(_) => return reply,
                _ => {}
            }
        }
    }

    fn prepare(&mut self, sql: &'static str) -> usize {
        let index = self.prepared.len();
        let name = format!("s{index}");
        frontend::parse(&name, sql, [], &mut self.output).expect("a Parse message");
        self.prepared.push((sql, name));
        index
    }

    fn flush(&mut self) {
        self.socket
            .get_mut()
            .write_all(&self.output)
            .expect("PostgreSQL reads");
        self.output.clear();
    }

    fn next_message(&mut self) -> io::Result<Message> {
        loop {
            if let Some(message) = Message::parse(&mut self.input)? {
                return Ok(message);
            }
            let bytes = self.socket.fill_buf()?;
            let count = bytes.len();
            if count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.input.extend_from_slice(bytes);
            self.socket.consume(count);
        }
    }
}

fn explain(error: &ErrorResponseBody) -> String {
    let fields = error.fields().iterator().flatten();
    let texts: Vec<_> = fields
        .filter(|field| matches!(field.type_(), b'C' | b'M' | b'D'))
        .map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned())
        .collect();
    texts.join(": ")
}

impl Reply {
    /// The first value of the only row, which must not be null.
    pub fn bytes(&self) -> &[u8] {
        let row = self.last_row.as_ref().filter(|_| self.rows == 1);
        let row = row.unwrap_or_else(|| panic!("{} gave {} rows", self.sql, self.rows));
        let range = row.ranges().next().ok().flatten().flatten();
        &row.buffer()[range.unwrap_or_else(|| panic!("{} gave NULL", self.sql))]
    }

    pub fn boolean(&self) -> bool {
        types::bool_from_sql(self.bytes()).expect("a boolean")
    }

    /// An `integer`, a `bigint`, or a `timestamptz` in microseconds since 2000.
    pub fn number(&self) -> i64 {
        match self.bytes() {
            bytes @ [_, _, _, _] => types::int4_from_sql(bytes).map(i64::from),
            bytes => types::int8_from_sql(bytes),
        }
        .expect("a number")
    }

    pub fn is_empty_array(&self) -> bool {
        let array = types::array_from_sql(self.bytes()).expect("an array");
        matches!(array.values().next(), Ok(None))
    }
}
