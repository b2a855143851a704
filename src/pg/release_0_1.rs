//! What the update from 0.1.0 has to learn from that release's library, which cannot be changed.
//!
//! Its shared memory says which connections keep holds alive, and which are committing a guarded
//! transaction. Its structs had Rust's own layout, so they are read here as words, at positions
//! that are checked before they are believed.

use std::cell::Cell;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use beehive_rules::{Micros, Pid};
use pgrx::pg_sys::{self, LWLock, LWLockMode};

use super::process::Process;
use super::report::Report;
use super::shared::{HeldLock, lock_setup};
use super::value::{Read, Type};

#[repr(C)]
struct Anchor {
    handle: pg_sys::dsm_handle,
    lock: LWLock,
}

// Sizes in words: the header's bookmarks and its other fields, then each backend's two slots.
const BOOKMARKS: usize = 3 * 8192;
const HEADER_FIELDS: usize = 25;
const OPEN_SLOT: usize = 5;
const LOCKED_SLOT: usize = 465;
/// A connection's id has its slot in these low bits.
const SLOT_MASK: i64 = (1 << 20) - 1;

/// A copy of what 0.1.0's shared memory says.
pub struct Board {
    /// The run that stamps of 0.1.0 in this server belong to.
    pub run: i64,
    /// That run's steady clock, less the monotonic clock.
    pub steady_offset: Micros,
    pub connections: Vec<Connection>,
}

pub struct Connection {
    /// What the column `keeper` has for this connection.
    pub id: i64,
    pub process: Process,
    /// It has begun to commit a guarded transaction.
    pub is_committing_guard: bool,
}

/// None if no connection has used 0.1.0's library since the server started.
pub fn board() -> Option<Board> {
    // SAFETY: the anchor is found or made as 0.1.0 does it. The segment is read as plain words,
    // within its length, under its lock.
    unsafe {
        let (setup, mut is_found) = (lock_setup(), false);
        let (name, size) = (c"beehive board 1".as_ptr(), size_of::<Anchor>());
        let anchor = pg_sys::ShmemInitStruct(name, size, &raw mut is_found).cast::<Anchor>();
        if !is_found {
            (*anchor).handle = 0;
            pg_sys::LWLockInitialize(&raw mut (*anchor).lock, pg_sys::LWLockNewTrancheId());
        }
        let handle = Some((*anchor).handle).filter(|handle| *handle != 0)?;
        drop(setup);

        // This backend has it mapped already if it has made a call through that library.
        let mapped = pg_sys::dsm_find_mapping(handle);
        let segment = if mapped.is_null() {
            pg_sys::dsm_attach(handle)
        } else {
            mapped
        };
        assert!(!segment.is_null(), "a pinned segment exists");
        let first = pg_sys::dsm_segment_address(segment).cast::<i64>();
        let length = pg_sys::dsm_segment_map_length(segment) / size_of::<i64>();
        let lock = HeldLock::new(&raw mut (*anchor).lock, LWLockMode::LW_SHARED);
        let words = Vec::from_iter((BOOKMARKS..length).map(|at| first.add(at).read_volatile()));
        drop(lock);
        if mapped.is_null() {
            pg_sys::dsm_detach(segment);
        }
        Some(decode(&words, pg_sys::MaxBackends as usize).unwrap_or_else(|| unreadable().raise()))
    }
}

/// `words` are those after the bookmarks, which the compiler put first.
fn decode(words: &[i64], backends: usize) -> Option<Board> {
    let (header, slots) = words.split_at_checked(HEADER_FIELDS)?;
    let (open, locked) = slots.split_at_checked(backends * OPEN_SLOT)?;
    let locked = locked.get(..backends * LOCKED_SLOT)?;
    let &[
        run,
        opened,
        monotonic,
        _promoted,
        created,
        connections,
        used,
        ..,
    ] = header
    else {
        return None;
    };
    let is_plausible = (run == 0 || run & 1 == 1)
        && created > i64::from(u32::MAX)
        && (1..=connections.min(backends as i64)).contains(&used);
    let slots = open.chunks(OPEN_SLOT).zip(locked.chunks(LOCKED_SLOT));
    let connections = (0..).zip(slots).filter_map(|(number, (open, locked))| {
        let is_id = |id: &i64| id & SLOT_MASK == number && (1..=connections).contains(&(id >> 20));
        let id = open.iter().copied().find(is_id)?;
        Some(decode_connection(id, locked))
    });
    is_plausible.then_some(Board {
        run,
        steady_offset: opened.wrapping_sub(monotonic),
        connections: connections.collect::<Option<_>>()?,
    })
}

/// A slot has the address of the backend's PGPROC, that of its status, and its pid. Next come 32
/// ranges of guarded tokens, with their count either before or after them.
fn decode_connection(id: i64, slot: &[i64]) -> Option<Connection> {
    slot.windows(3 + 2 * 32 + 1).find_map(|words| {
        let process = Process::at(words[0] as usize, words[2] as Pid)?;
        let is_count = |word: i64| (1..=32).contains(&word);
        Some(Connection {
            id,
            process,
            is_committing_guard: is_count(words[3]) || is_count(words[3 + 2 * 32]),
        })
    })
}

fn unreadable() -> Report {
    Report::new("0A000", "cannot read the shared memory of beehive 0.1.0")
        .detail("It does not have the layout that the update knows.")
        .hint("Restart the server, and run the update before any other beehive call.")
}

type Function = unsafe extern "C-unwind" fn(pg_sys::FunctionCallInfo) -> pg_sys::Datum;

thread_local! {
    /// The `beehive_node_id` of 0.1.0's library, if this backend has loaded that.
    static NODE_ID: Cell<Option<Function>> = const { Cell::new(None) };
}

/// Loads 0.1.0's library now, if its file is still installed for the databases at that version.
/// Loaded after this one, it would fail to define the settings a second time.
pub fn load_if_installed() {
    // SAFETY: lookups of files and symbols by C string. Only 0.1.0 lacks `beehive_role_send`. The
    // server loads libraries globally, so a lookup with no file finds the first that has the symbol.
    unsafe {
        let origin = |symbol: *mut libc::c_void| {
            let mut origin = std::mem::zeroed::<libc::Dl_info>();
            (libc::dladdr(symbol, &raw mut origin) != 0).then_some(origin)
        };
        let Some(own) = origin(load_if_installed as *mut libc::c_void) else {
            return;
        };
        let own = Path::new(OsStr::from_bytes(CStr::from_ptr(own.dli_fname).to_bytes()));
        let unversioned = own
            .with_file_name("beehive")
            .with_extension(own.extension().unwrap_or_default());
        let is_kept =
            unversioned != own && unversioned.symlink_metadata().is_ok_and(|it| it.is_file());
        let [node_id, later] =
            [c"beehive_node_id", c"beehive_role_send"].map(|name| match is_kept {
                true => {
                    let (file, handle) = (c"$libdir/beehive".as_ptr(), std::ptr::null_mut());
                    pg_sys::load_external_function(file, name.as_ptr(), false, handle)
                }
                false => libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()),
            });
        let library_of = |symbol| origin(symbol).map(|origin| origin.dli_fbase);
        if library_of(node_id) != library_of(later) {
            NODE_ID.set(std::mem::transmute::<*mut libc::c_void, Option<Function>>(
                node_id,
            ));
        }
    }
}

/// The id that 0.1.0's library gives this connection, if the backend has loaded that library. The
/// settings must be such that its `beehive_node_id()` returns that id.
pub fn connection_id() -> Option<std::rc::Rc<str>> {
    let (function, mut call) = (NODE_ID.get()?, pg_sys::FunctionCallInfoBaseData::default());
    // SAFETY: in 0.1.0 the function reads no argument and no catalog, and returns a text.
    unsafe {
        let id = pg_sys::ffi::pg_guard_ffi_boundary(|| function(&raw mut call));
        Some(Read::read(id, Type::Text))
    }
}
