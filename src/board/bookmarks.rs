//! Where each lock's exclusive hold or marker was last seen. Readers check the row that they find.
//!
//! It saves the search of the index, and the walk over every version that an old snapshot keeps.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use beehive_rules::RowId;
use bytemuck::Zeroable;

use super::Board;
use crate::pg::pinned::Location;

#[derive(Clone, Copy)]
pub struct Bookmark {
    pub location: Location,
    pub is_hold: bool,
    /// For as long as this version of the row stands, the lock has no other row. The lock's mutex
    /// is held to set this, to clear it and to rely on it.
    pub is_lone: bool,
}

const COUNT: usize = 8192;
const ADDRESS: u64 = (1 << 48) - 1;
const IS_HOLD: u64 = 1 << 48;
const KEY: u64 = !(ADDRESS | IS_HOLD);

#[derive(Zeroable)]
pub struct Bookmarks([Place; COUNT]);

/// Locks share places, so the words may be of different bookmarks. They then lead nowhere.
#[derive(Zeroable)]
struct Place {
    /// The top bits of the lock's key, the flag and the address.
    row: AtomicU64,
    /// The row's creator and the buffer.
    check: AtomicU64,
    /// Zero, or the [`seal`] of a lone row.
    lone: AtomicU64,
}

/// No row shows that it is lone, so that is said in one word, which fits no other lock or version.
fn seal(key: u64, id: RowId) -> u64 {
    key ^ u64::from(id.creator)
}

impl Board {
    fn place(&self, key: u64) -> &Place {
        &self.header().bookmarks.0[key as usize % COUNT]
    }

    pub fn bookmark(&self, key: u64) -> Option<Bookmark> {
        let place = self.place(key);
        let (row, check) = (place.row.load(Relaxed), place.check.load(Relaxed));
        let (address, creator, buffer) = (row & ADDRESS, (check >> 32) as u32, check as i32);
        let id = RowId { address, creator };
        (row & KEY == key & KEY).then(|| Bookmark {
            location: Location { id, buffer },
            is_hold: row & IS_HOLD != 0,
            is_lone: place.lone.load(Relaxed) == seal(key, id),
        })
    }

    pub fn set_bookmark(&self, key: u64, bookmark: Bookmark) {
        let Location { id, buffer } = bookmark.location;
        let flag = if bookmark.is_hold { IS_HOLD } else { 0 };
        let lone = if bookmark.is_lone { seal(key, id) } else { 0 };
        let check = u64::from(id.creator) << 32 | u64::from(buffer.cast_unsigned());
        let place = self.place(key);
        place.row.store(key & KEY | flag | id.address, Relaxed);
        place.check.store(check, Relaxed);
        place.lone.store(lone, Relaxed);
    }

    /// The lock is about to get another row.
    pub fn note_company(&self, key: u64) {
        self.place(key).lone.store(0, Relaxed);
    }
}
