//! A connection that can stop between Execute and Sync, which no driver offers.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use beehive_tests::{Database, POSTGRES};
use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::IsNull;
use postgres_protocol::message::backend::{ErrorResponseBody, Message};
use postgres_protocol::message::frontend;

use super::Failure;

pub struct Unsynced {
    stream: TcpStream,
    input: BytesMut,
}

impl Unsynced {
    pub(super) fn connect(database: &Database) -> Result<Self, Failure> {
        let mut conn = Self {
            stream: TcpStream::connect((Ipv4Addr::LOCALHOST, database.port()))?,
            input: BytesMut::new(),
        };
        let mut output = BytesMut::new();
        let parameters = [("user", POSTGRES), ("database", database.name())];
        frontend::startup_message(parameters, &mut output)?;
        conn.exchange(&output)?;
        Ok(conn)
    }

    /// Runs a statement of one column, and leaves its implicit transaction open.
    pub(super) fn execute(&mut self, sql: &str) -> Result<Vec<String>, Failure> {
        let mut output = BytesMut::new();
        frontend::parse("", sql, [], &mut output)?;
        let no_values = |(), _: &mut BytesMut| Ok(IsNull::Yes);
        frontend::bind("", "", [], [], no_values, [], &mut output)
            .map_err(|_| io::Error::other("could not encode Bind"))?;
        frontend::execute("", 0, &mut output)?;
        frontend::flush(&mut output);
        self.exchange(&output)
    }

    /// Commits.
    pub(super) fn sync(&mut self) -> Result<(), Failure> {
        let mut output = BytesMut::new();
        frontend::sync(&mut output);
        self.exchange(&output).map(drop)
    }

    fn exchange(&mut self, output: &[u8]) -> Result<Vec<String>, Failure> {
        self.stream.write_all(output)?;
        let mut rows = Vec::new();
        loop {
            match self.receive()? {
                Message::DataRow(row) => {
                    let value = row.ranges().next()?.flatten();
                    let value = value.map_or(&b"NULL"[..], |range| &row.buffer()[range]);
                    rows.push(String::from_utf8_lossy(value).into_owned());
                }
                Message::ErrorResponse(error) => return Err(failure(&error)?),
                Message::CommandComplete(_) | Message::ReadyForQuery(_) => return Ok(rows),
                _ => {}
            }
        }
    }

    fn receive(&mut self) -> io::Result<Message> {
        loop {
            if let Some(message) = Message::parse(&mut self.input)? {
                return Ok(message);
            }
            let mut chunk = [0; 1024];
            match self.stream.read(&mut chunk)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                length => self.input.extend_from_slice(&chunk[..length]),
            }
        }
    }
}

fn failure(error: &ErrorResponseBody) -> io::Result<Failure> {
    let field = |code| -> io::Result<Option<Box<str>>> {
        let field = error.fields().find(|field| Ok(field.type_() == code))?;
        Ok(field.map(|field| String::from_utf8_lossy(field.value_bytes()).into()))
    };
    Ok(Failure {
        sqlstate: field(b'C')?,
        message: field(b'M')?.unwrap_or_default(),
    })
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self {
            sqlstate: None,
            message: error.to_string().into(),
        }
    }
}
