//! Catching signals: they go on to the commands that are running, and end a wait otherwise.

use std::io::{self, PipeReader};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{ptr, thread};

use nix::libc;
use nix::sys::signal::Signal::{self, *};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::orders::{Caught, ENDING, Order, Orders};
use crate::clock::Moment;
use crate::exit;
use crate::wait::first_of;

/// The signals whose meaning is the command's own.
const OTHERS: [Signal; 3] = [SIGUSR1, SIGUSR2, SIGALRM];

static INTERRUPT_WAS_TYPED: AtomicBool = AtomicBool::new(false);

/// Calls `handle`, in a thread of its own, for each of the signals above and in `more`.
///
/// A signal that this process was started to ignore, as by nohup, is left so. That way the command
/// inherits the same.
pub fn catch(more: &[Signal], mut handle: impl FnMut(Caught) + Send + 'static) -> io::Result<()> {
    let heeded = (ENDING.iter().chain(&OTHERS)).filter(|signal| !is_ignored(**signal));
    let numbers = heeded.chain(more).map(|signal| *signal as i32);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(numbers)?;
    thread::spawn(move || {
        for info in &mut signals {
            if let Ok(signal) = Signal::try_from(info.si_signo) {
                let is_typed = matches!(signal, SIGINT | SIGQUIT) && is_from_kernel(&info);
                handle(Caught { signal, is_typed });
            }
        }
    });
    Ok(())
}

fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills in the present one, and zeroes are valid too.
    unsafe {
        libc::sigaction(signal as i32, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(target_os = "linux")]
fn is_from_kernel(info: &libc::siginfo_t) -> bool {
    info.si_code == libc::SI_KERNEL
}

#[cfg(not(target_os = "linux"))]
fn is_from_kernel(info: &libc::siginfo_t) -> bool {
    // SAFETY: the sender's id is set for SIGINT and SIGQUIT.
    unsafe { info.si_pid() == 0 }
}

/// Ends this process by SIGINT if Ctrl-C is why it is exiting. A shell goes on with its script or
/// loop after a program that only exits with 130.
pub fn repeat_typed_interrupt(code: u8) {
    if code == exit::by_signal(SIGINT) && INTERRUPT_WAS_TYPED.load(Ordering::Relaxed) {
        let _ = signal_hook::low_level::emulate_default_handler(SIGINT as i32);
    }
}

/// The signals of the `beehive` process.
pub struct Signals {
    state: Arc<Mutex<State>>,
    ending: PipeReader,
}

#[derive(Default)]
struct State {
    recipients: Vec<Recipient>,
    /// The latest signal that asked this process to end.
    ending: Option<Signal>,
    /// When that came, if it is a SIGTERM and the first.
    draining_since: Option<Moment>,
    is_reload_asked: bool,
}

/// The warden of a command that is running.
#[derive(Clone)]
struct Recipient {
    orders: Orders,
    drain: Duration,
}

impl State {
    /// Until when the signal to end is kept from a command, if it still is.
    fn drain_end(&self, drain: Duration) -> Option<Moment> {
        let end = self.draining_since.map(|since| since + drain);
        end.filter(|end| !end.has_passed())
    }

    fn forward(&self, shared: &Arc<Mutex<Self>>, to: &Recipient, caught: Caught) {
        let Some(end) = self
            .drain_end(to.drain)
            .filter(|_| caught.signal == SIGTERM)
        else {
            return to.orders.send(Order::Forward(caught));
        };
        let (shared, orders) = (Arc::clone(shared), to.orders.clone());
        let _ = thread::Builder::new().spawn(move || {
            first_of(&[], end);
            if lock(&shared).draining_since.is_some() {
                orders.send(Order::Forward(caught));
            }
        });
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Signals {
    /// For a process that stands in for its one command.
    pub fn listen() -> io::Result<Self> {
        Self::start(false)
    }

    /// For a process with many commands. SIGHUP asks it to reload, and only a signal to end goes on.
    pub fn listen_as_daemon() -> io::Result<Self> {
        Self::start(true)
    }

    fn start(is_daemon: bool) -> io::Result<Self> {
        let (state, (ending, quiet)) = (Arc::default(), io::pipe()?);
        let (shared, mut quiet) = (Arc::clone(&state), Some(quiet));
        catch(is_daemon.then_some(SIGHUP).as_slice(), move |caught| {
            let is_ctrl_c = caught.signal == SIGINT && caught.is_typed;
            let had_ctrl_c = INTERRUPT_WAS_TYPED.fetch_or(is_ctrl_c, Ordering::Relaxed);
            let mut state = lock(&shared);
            if is_daemon && (caught.signal == SIGHUP || OTHERS.contains(&caught.signal)) {
                state.is_reload_asked |= caught.signal == SIGHUP;
                return;
            }
            if ENDING.contains(&caught.signal) {
                let drains = caught.signal == SIGTERM && state.ending.is_none();
                state.draining_since = drains.then(Moment::now);
            }
            for recipient in &state.recipients {
                state.forward(&shared, recipient, caught);
            }
            if state.recipients.is_empty() && is_ctrl_c && had_ctrl_c {
                // A second Ctrl-C does not wait for a server that hangs. The lease cleans up.
                repeat_typed_interrupt(exit::by_signal(SIGINT));
            }
            if ENDING.contains(&caught.signal) {
                state.ending = Some(caught.signal);
                drop(quiet.take());
            }
        })?;
        Ok(Self { state, ending })
    }

    /// Can be read once a signal has asked this process to end.
    pub fn ending(&self) -> BorrowedFd<'_> {
        self.ending.as_fd()
    }

    /// Sleeps until `end`, or until a signal asks this process to end, as one may have already.
    pub fn sleep_until(&self, end: Moment) -> Option<Signal> {
        first_of(&[self.ending()], end);
        lock(&self.state).ending
    }

    pub fn is_ending(&self) -> bool {
        lock(&self.state).ending.is_some()
    }

    /// Whether this process's own shutdown is why a command has failed with `code`. While it
    /// drains, only a signal to the whole group or service reaches the command.
    pub fn explains(&self, code: u8, drain: Duration) -> bool {
        let state = lock(&self.state);
        let is_draining = state.drain_end(drain).is_some();
        (state.ending).is_some_and(|it| !is_draining || code == exit::by_signal(it))
    }

    /// Whether a SIGHUP has come since the last call.
    pub fn take_reload(&self) -> bool {
        std::mem::take(&mut lock(&self.state).is_reload_asked)
    }

    /// Forwards signals to a warden until the result is dropped, the first SIGTERM after `drain`.
    pub fn forward_to(&self, orders: &Orders, drain: Duration) -> Forwarding {
        let mut state = lock(&self.state);
        let recipient = Recipient {
            orders: orders.clone(),
            drain,
        };
        // A signal may have come after the grant, but too early for the command to get it.
        if let Some(signal) = state.ending {
            let is_typed = false;
            state.forward(&self.state, &recipient, Caught { signal, is_typed });
        }
        state.recipients.push(recipient);
        Forwarding(Arc::clone(&self.state), orders.clone())
    }
}

pub struct Forwarding(Arc<Mutex<State>>, Orders);

impl Drop for Forwarding {
    fn drop(&mut self) {
        lock(&self.0)
            .recipients
            .retain(|it| !it.orders.is_same(&self.1));
    }
}
