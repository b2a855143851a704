//! A library for `LD_PRELOAD` that moves a process's wall clock by some seconds. The number is the
//! target of the symbolic link that `BEEHIVE_CLOCK_OFFSET` names, and is read anew for each reading.
//!
//! PostgreSQL reads the clock in its handler of SIGALRM, so nothing here may allocate memory.
//! libfaketime does, and so corrupts the heap of a backend that a timeout interrupts in `malloc`.

use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::sync::LazyLock;
use std::{mem, ptr, str};

const CLOCK_REALTIME: c_int = 0;
const RTLD_NEXT: *mut c_void = ptr::without_provenance_mut(usize::MAX);

/// A `timespec` or a `timeval`: seconds, and then nanoseconds or microseconds.
type Time = [c_long; 2];
type ClockGettime = unsafe extern "C" fn(c_int, *mut Time) -> c_int;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    fn getenv(name: *const c_char) -> *const c_char;
    fn readlink(path: *const c_char, target: *mut u8, size: usize) -> isize;
}

/// The postmaster looks this up at its first reading, before it has a timer or a child.
static REAL_CLOCK_GETTIME: LazyLock<ClockGettime> = LazyLock::new(|| {
    // SAFETY: the C library has a function of this name and type.
    unsafe { mem::transmute(dlsym(RTLD_NEXT, c"clock_gettime".as_ptr())) }
});

fn offset_seconds() -> c_long {
    const VARIABLE: &CStr = c"BEEHIVE_CLOCK_OFFSET";
    let mut target = [0; 24];
    // SAFETY: the size is the buffer's, and `readlink` only fails if the variable is unset.
    let length = unsafe { readlink(getenv(VARIABLE.as_ptr()), target.as_mut_ptr(), target.len()) };
    // The link is gone once the test has dropped its clock.
    let text = str::from_utf8(&target[..length.try_into().unwrap_or(0)]);
    text.map_or(0, |text| text.parse().unwrap_or(0))
}

fn now() -> Time {
    let mut time = [0; 2];
    // SAFETY: `time` can be written.
    unsafe { REAL_CLOCK_GETTIME(CLOCK_REALTIME, &mut time) };
    [time[0] + offset_seconds(), time[1]]
}

#[unsafe(no_mangle)]
extern "C" fn clock_gettime(clock: c_int, time: &mut mem::MaybeUninit<Time>) -> c_int {
    if clock != CLOCK_REALTIME {
        // SAFETY: `time` can be written.
        return unsafe { REAL_CLOCK_GETTIME(clock, time.as_mut_ptr()) };
    }
    time.write(now());
    0
}

#[unsafe(no_mangle)]
extern "C" fn gettimeofday(time: &mut mem::MaybeUninit<Time>, _zone: *mut c_void) -> c_int {
    let [seconds, nanoseconds] = now();
    time.write([seconds, nanoseconds / 1000]);
    0
}

#[unsafe(no_mangle)]
extern "C" fn time(copy: Option<&mut mem::MaybeUninit<c_long>>) -> c_long {
    let [seconds, _] = now();
    if let Some(copy) = copy {
        copy.write(seconds);
    }
    seconds
}
