//! What `beehive` and its warden say to each other, over a pair of sockets.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use nix::sys::signal::Signal;

use crate::clock::Moment;

/// The signals that ask a program to end. `beehive cron` ends once its command has.
pub const ENDING: [Signal; 4] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
];

/// A signal that `beehive` or the warden has caught.
#[derive(Clone, Copy)]
pub struct Caught {
    pub signal: Signal,
    /// It came from Ctrl-C or Ctrl-\, so the terminal has sent it to the whole process group.
    pub is_typed: bool,
}

/// A line from `beehive`, or from the witness, to the warden.
#[derive(Clone, Copy)]
pub enum Order {
    /// Replaces the deadline, unless the warden has begun to stop the command.
    StopAt(Moment),
    StopNow,
    Forward(Caught),
    /// From the witness: this signal was sent to the whole process group.
    Witnessed(Signal),
}

impl Order {
    fn line(self) -> String {
        match self {
            Self::StopAt(moment) => format!("stop-at {}\n", moment.as_micros()),
            Self::StopNow => "stop-now\n".into(),
            Self::Forward(Caught { signal, is_typed }) => format!("forward {signal} {is_typed}\n"),
            Self::Witnessed(signal) => format!("witnessed {signal}\n"),
        }
    }

    pub fn parse(line: &str) -> Option<Self> {
        match Vec::from_iter(line.split(' '))[..] {
            ["stop-at", micros] => Some(Self::StopAt(Moment::from_micros(micros.parse().ok()?))),
            ["stop-now"] => Some(Self::StopNow),
            ["forward", signal, is_typed] => Some(Self::Forward(Caught {
                signal: signal.parse::<Signal>().ok()?,
                is_typed: is_typed.parse().ok()?,
            })),
            ["witnessed", signal] => signal.parse().ok().map(Self::Witnessed),
            _ => None,
        }
    }
}

/// Sends orders from any thread.
#[derive(Clone)]
pub struct Orders {
    socket: Arc<UnixStream>,
    stop_at: Arc<Mutex<Option<Moment>>>,
    has_asked_to_end: Arc<AtomicBool>,
}

impl Orders {
    /// From now on neither the socket nor a clone of it blocks.
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket: Arc::new(socket),
            stop_at: Arc::default(),
            has_asked_to_end: Arc::default(),
        })
    }

    /// An order is dropped if the warden has ended, or is frozen and has left its socket full.
    pub fn send(&self, order: Order) {
        let asks_to_end = match order {
            Order::Forward(caught) => ENDING.contains(&caught.signal),
            order => matches!(order, Order::StopNow),
        };
        self.has_asked_to_end
            .fetch_or(asks_to_end, Ordering::Relaxed);
        let mut stop_at = self.stop_at.lock().unwrap_or_else(PoisonError::into_inner);
        let is_sent = (&*self.socket).write_all(order.line().as_bytes()).is_ok();
        match order {
            Order::StopAt(moment) if is_sent => *stop_at = Some(moment),
            Order::StopNow => *stop_at = Some(stop_at.unwrap_or(Moment::now()).min(Moment::now())),
            _ => {}
        }
    }

    /// When the command is to be stopped, if an order has said so.
    pub fn stop_at(&self) -> Option<Moment> {
        *self.stop_at.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_asked_to_end(&self) -> bool {
        self.has_asked_to_end.load(Ordering::Relaxed)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.socket, &other.socket)
    }
}

/// All that the warden answers, once the command and its descendants have gone.
pub enum Report {
    /// The command ended by itself, with this exit code.
    Ended(u8),
    /// The same, but processes that it left behind had to be stopped.
    Outlived(u8),
    /// The deadline came while the command was running.
    Stopped,
    /// The exit code, and the reason.
    NotStarted(u8, String),
    /// There was no answer.
    WardenDied,
}

impl Report {
    pub fn text(&self) -> String {
        match self {
            Self::Ended(code) => format!("ended {code}"),
            Self::Outlived(code) => format!("outlived {code}"),
            Self::Stopped => "stopped".into(),
            Self::NotStarted(code, reason) => format!("not-started {code} {reason}"),
            Self::WardenDied => String::new(),
        }
    }

    pub fn parse(text: &str) -> Self {
        let report = match Vec::from_iter(text.splitn(3, ' '))[..] {
            ["ended", code] => code.parse().map(Self::Ended),
            ["outlived", code] => code.parse().map(Self::Outlived),
            ["stopped"] => Ok(Self::Stopped),
            ["not-started", code, why] => code.parse().map(|it| Self::NotStarted(it, why.into())),
            _ => Ok(Self::WardenDied),
        };
        report.unwrap_or(Self::WardenDied)
    }
}
