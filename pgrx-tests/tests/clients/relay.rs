//! A network between a client and its server that can hang, lose replies, and lead elsewhere.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use beehive_tests::Database;

/// ReadyForQuery, outside a transaction: the server has committed.
const READY: &[u8] = b"Z\0\0\0\x05I";

/// A loopback relay. Its threads end with the test process.
pub struct Relay {
    /// The database as reached through it.
    pub database: Database,
    state: Shared,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    server_port: u16,
    /// Both sockets of each connection so far. Only those from `first_live` on carry anything.
    connections: Vec<[TcpStream; 2]>,
    first_live: usize,
    /// The statements whose replies are to be lost, and how many more of them.
    doomed: (Vec<&'static str>, usize),
    lost_replies: usize,
    /// How many connections have found the server down.
    refusals: usize,
}

impl Relay {
    pub fn to(database: &Database) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a loopback port");
        let port = listener.local_addr().expect("its address").port();
        let state = Shared::default();
        state.lock().server_port = database.port();
        let shared = state.clone();
        thread::spawn(move || (listener.incoming().flatten()).for_each(|it| shared.connect(it)));
        let database = database.through(port);
        Self { database, state }
    }

    /// From now on nothing arrives and nothing fails: calls and new connections hang.
    pub fn hang(&self) {
        self.state.lock().first_live = usize::MAX;
    }

    /// The connections that are open hang for ever, as after a firewall has forgotten them.
    pub fn hang_open_connections(&self) {
        let mut state = self.state.lock();
        state.first_live = state.connections.len();
    }

    /// Breaks the open connections, and leads new ones to another server.
    pub fn switch_to(&self, database: &Database) {
        let mut state = self.state.lock();
        state.server_port = database.port();
        state.connections.iter().flatten().for_each(close);
    }

    /// The next `count` statements that name `function` commit, but their connections break before
    /// the reply.
    pub fn lose_replies(&self, function: &'static str, count: usize) {
        self.lose_replies_of_any(&[function], count);
    }

    pub fn lose_replies_of_any(&self, functions: &[&'static str], count: usize) {
        self.state.lock().doomed = (functions.to_vec(), count);
    }

    pub fn refusals(&self) -> usize {
        self.state.lock().refusals
    }

    pub fn lost_replies(&self) -> usize {
        self.state.lock().lost_replies
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no panic in the relay")
    }

    fn connect(&self, client: TcpStream) {
        let mut state = self.lock();
        let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, state.server_port)) else {
            state.refusals += 1;
            return;
        };
        let index = state.connections.len();
        let is_doomed = Arc::new(AtomicBool::new(false));
        let dooms = is_doomed.clone();
        self.pump(index, &client, &server, move |state, call| {
            let (functions, count) = &mut state.doomed;
            let call = String::from_utf8_lossy(call);
            if *count > 0
                && functions
                    .iter()
                    .any(|function| call.contains(&format!("{function}(")))
            {
                *count -= 1;
                dooms.store(true, Ordering::SeqCst);
            }
            Fate::Arrives
        });
        self.pump(index, &server, &client, move |state, reply| {
            if !is_doomed.load(Ordering::SeqCst) {
                Fate::Arrives
            } else if reply.ends_with(READY) {
                state.lost_replies += 1;
                Fate::BreaksConnection
            } else {
                Fate::Vanishes
            }
        });
        state.connections.push([client, server]);
    }

    /// Copies one direction of the connection with this index, in a thread of its own.
    fn pump(
        &self,
        index: usize,
        from: &TcpStream,
        to: &TcpStream,
        judge: impl Fn(&mut State, &[u8]) -> Fate + Send + 'static,
    ) {
        let [mut from, mut to] = [from, to].map(|socket| socket.try_clone().expect("dup"));
        let _ = to.set_nodelay(true);
        let shared = self.clone();
        thread::spawn(move || {
            let is_live = || index >= shared.lock().first_live;
            let mut buffer = [0; 65536];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                let bytes = &buffer[..length];
                let fate = is_live().then(|| judge(&mut shared.lock(), bytes));
                match fate.unwrap_or(Fate::Vanishes) {
                    Fate::Arrives if to.write_all(bytes).is_ok() => {}
                    Fate::Vanishes => {}
                    Fate::Arrives | Fate::BreaksConnection => break,
                }
            }
            if is_live() {
                close(&from);
                close(&to);
            }
        });
    }
}

impl Drop for Relay {
    /// Frees the descriptors, of which a test process may have only a thousand.
    fn drop(&mut self) {
        let connections = std::mem::take(&mut self.state.lock().connections);
        connections.iter().flatten().for_each(close);
    }
}

/// What becomes of some bytes.
enum Fate {
    Arrives,
    Vanishes,
    BreaksConnection,
}

fn close(socket: &TcpStream) {
    let _ = socket.shutdown(Shutdown::Both);
}
