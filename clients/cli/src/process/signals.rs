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

use super::orders::{Caught, Order, Orders};
use crate::clock::Moment;
use crate::exit;
use crate::wait::first_of;

/// The signals that ask a program to end. `beehive cron` ends once its command has.
pub const ENDING: [Signal; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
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
    /// The wardens of the commands that are running.
    recipients: Vec<Orders>,
    /// The latest signal that asked this process to end.
    ending: Option<Signal>,
    /// Whether that signal is being kept from the commands.
    is_draining: bool,
}

impl State {
    fn forward(&self, caught: Caught) {
        for orders in &self.recipients {
            orders.send(Order::Forward(caught));
        }
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Signals {
    /// The first SIGTERM is passed on only after `drain`.
    pub fn listen(drain: Duration) -> io::Result<Self> {
        let (state, (ending, quiet)) = (Arc::default(), io::pipe()?);
        let (shared, mut quiet) = (Arc::clone(&state), Some(quiet));
        catch(&[], move |caught| {
            let is_ctrl_c = caught.signal == SIGINT && caught.is_typed;
            let had_ctrl_c = INTERRUPT_WAS_TYPED.fetch_or(is_ctrl_c, Ordering::Relaxed);
            let mut state = lock(&shared);
            if caught.signal == SIGTERM && state.ending.is_none() && !drain.is_zero() {
                state.is_draining = true;
                forward_later(Arc::clone(&shared), caught, Moment::now() + drain);
            } else if !state.recipients.is_empty() {
                state.is_draining &= !ENDING.contains(&caught.signal);
                state.forward(caught);
            } else if is_ctrl_c && had_ctrl_c {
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
    pub fn explains(&self, code: u8) -> bool {
        let state = lock(&self.state);
        (state.ending).is_some_and(|it| !state.is_draining || code == exit::by_signal(it))
    }

    /// Forwards signals to a warden until the result is dropped.
    pub fn forward_to(&self, orders: &Orders) -> Forwarding {
        let mut state = lock(&self.state);
        state.recipients.push(orders.clone());
        // A signal may have come after the grant, but too early for the command to get it.
        if let Some(signal) = state.ending.filter(|_| !state.is_draining) {
            let is_typed = false;
            orders.send(Order::Forward(Caught { signal, is_typed }));
        }
        Forwarding(Arc::clone(&self.state), orders.clone())
    }
}

fn forward_later(state: Arc<Mutex<State>>, caught: Caught, at: Moment) {
    thread::spawn(move || {
        first_of(&[], at);
        let mut state = lock(&state);
        if std::mem::take(&mut state.is_draining) {
            state.forward(caught);
        }
    });
}

pub struct Forwarding(Arc<Mutex<State>>, Orders);

impl Drop for Forwarding {
    fn drop(&mut self) {
        lock(&self.0).recipients.retain(|it| !it.is_same(&self.1));
    }
}
