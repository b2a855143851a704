//! A network between a client and its server that can go silent.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use beehive_tests::Database;

/// A loopback relay. Its threads end with the test process.
pub struct Link {
    /// The database as reached through it.
    pub database: Database,
    silent: Arc<AtomicBool>,
}

impl Link {
    pub fn to(database: &Database) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a loopback port");
        let link = Self {
            database: database.through(listener.local_addr().expect("its address").port()),
            silent: Arc::default(),
        };
        let (port, silent) = (database.port(), link.silent.clone());
        thread::spawn(move || -> io::Result<()> {
            loop {
                let (client, _) = listener.accept()?;
                let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
                relay(client.try_clone()?, server.try_clone()?, silent.clone());
                relay(server, client, silent.clone());
            }
        });
        link
    }

    /// From now on nothing arrives and nothing fails: calls and new connections hang.
    pub fn go_silent(&self) {
        self.silent.store(true, Ordering::SeqCst);
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, silent: Arc<AtomicBool>) {
    thread::spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if !silent.load(Ordering::SeqCst) && to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        if !silent.load(Ordering::SeqCst) {
            let _ = to.shutdown(Shutdown::Both);
        }
    });
}
