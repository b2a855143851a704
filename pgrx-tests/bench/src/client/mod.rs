//! A client for each protocol: one connection, one request at a time, and no thread of its own.
//!
//! A full driver's overhead would be added to both sides of a ratio, and flatter the slower side.

mod grpc;
mod resp;
mod sql;

use std::io;
use std::net::{Ipv4Addr, TcpStream};

pub use grpc::{Grpc, Stream};
pub use resp::Resp;
pub use sql::Sql;

fn connect(port: u16) -> io::Result<TcpStream> {
    let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(beehive_tests::PATIENCE))?;
    Ok(socket)
}
