//! The one address that an application has for the primary.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use beehive_tests::Database;

/// How a request to cancel a statement begins: its length, and its code.
const CANCEL_REQUEST: [u8; 8] = [0, 0, 0, 16, 4, 210, 22, 46];

/// A loopback relay. It listens until the process ends.
pub struct Relay {
    /// The database as reached through it.
    pub database: Database,
    state: Arc<State>,
}

struct State {
    port: AtomicU16,
    is_cut: AtomicBool,
    loses_cancels: bool,
}

impl Relay {
    /// One that leads to a pooler loses cancel requests, which can crash PgBouncer 1.18 to 1.20.
    pub fn to(database: &Database, is_pooled: bool) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a loopback port");
        let database_here = database.through(listener.local_addr().expect("its address").port());
        let state = Arc::new(State {
            port: database.port().into(),
            is_cut: false.into(),
            loses_cancels: is_pooled,
        });
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let state = shared.clone();
                thread::spawn(move || state.serve(&client));
            }
        });
        Self {
            database: database_here,
            state,
        }
    }

    /// Leads new connections there. Open ones stay with their server for as long as it keeps them.
    pub fn lead_to(&self, database: &Database) {
        self.state.port.store(database.port(), Relaxed);
    }

    /// While it is cut, nothing arrives and nothing fails. What was sent arrives afterwards.
    pub fn set_cut(&self, is_cut: bool) {
        self.state.is_cut.store(is_cut, Relaxed);
    }
}

impl State {
    fn serve(&self, client: &TcpStream) {
        if let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port.load(Relaxed))) {
            thread::scope(|scope| {
                scope.spawn(|| self.pump(client, &server));
                self.pump(&server, client);
            });
        }
    }

    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let _ = to.set_nodelay(true);
        let mut buffer = [0; 8192];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            while self.is_cut.load(Relaxed) {
                thread::sleep(Duration::from_millis(10));
            }
            let is_lost = self.loses_cancels && buffer[..length].starts_with(&CANCEL_REQUEST);
            if length == 0 || is_lost || to.write_all(&buffer[..length]).is_err() {
                let _ = to.shutdown(Shutdown::Both);
                return;
            }
        }
    }
}
