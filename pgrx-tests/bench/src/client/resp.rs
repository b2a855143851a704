//! Redis's protocol, as far as commands with a single value for a reply.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;

pub struct Resp {
    socket: BufReader<TcpStream>,
    output: Vec<u8>,
    line: String,
}

impl Resp {
    pub fn connect(port: u16) -> io::Result<Self> {
        Ok(Self {
            socket: BufReader::new(super::connect(port)?),
            output: Vec::new(),
            line: String::new(),
        })
    }

    /// Runs a command that must succeed. `None` is Redis's nil.
    pub fn call(&mut self, command: &[&str]) -> Option<&str> {
        self.exchange(command)
            .unwrap_or_else(|error| panic!("Redis {command:?}: {error}"))
    }

    fn exchange(&mut self, command: &[&str]) -> io::Result<Option<&str>> {
        self.output.clear();
        write!(self.output, "*{}\r\n", command.len())?;
        for word in command {
            write!(self.output, "${}\r\n{word}\r\n", word.len())?;
        }
        self.socket.get_mut().write_all(&self.output)?;

        match self.read_line()?.as_bytes() {
            b"$-1" => Ok(None),
            [b'$', ..] => self.read_line().map(Some),
            [b'+' | b':', ..] => Ok(Some(self.line[1..].trim_end())),
            _ => Err(io::Error::other(format!("replied {:?}", self.line))),
        }
    }

    fn read_line(&mut self) -> io::Result<&str> {
        self.line.clear();
        self.socket.read_line(&mut self.line)?;
        Ok(self.line.trim_end())
    }
}
