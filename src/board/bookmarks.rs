//! *Bookmarks*: where each lock's exclusive hold was last seen.
//!
//! A bookmark saves a renewal or a refusal the search of the index, and the walk over every tuple
//! that an old snapshot keeps. It proves nothing: its reader checks the row that it finds there.

use std::sync::atomic::Ordering::Relaxed;

use beehive_rules::RowId;

use super::Board;
use super::layout::{BOOKMARKS, Bookmark};
use crate::pg::page::Location;

const ADDRESS_BITS: u64 = (1 << 48) - 1;

impl Board {
    fn bookmark_for(&self, key: u64) -> &Bookmark {
        &self.header().bookmarks.all[key as usize % BOOKMARKS]
    }

    pub fn bookmark(&self, key: u64) -> Option<Location> {
        let bookmark = self.bookmark_for(key);
        let row = bookmark.row.load(Relaxed);
        let check = bookmark.check.load(Relaxed);
        let address = row & ADDRESS_BITS;
        let creator = (check >> 32) as u32;
        ((row ^ key) & !ADDRESS_BITS == 0).then_some(Location {
            id: RowId { address, creator },
            buffer: check as i32,
        })
    }

    pub fn set_bookmark(&self, key: u64, Location { id, buffer }: Location) {
        let bookmark = self.bookmark_for(key);
        let check = u64::from(id.creator) << 32 | u64::from(buffer.cast_unsigned());
        bookmark
            .row
            .store(key & !ADDRESS_BITS | id.address, Relaxed);
        bookmark.check.store(check, Relaxed);
    }

    /// Spares later calls the look at a row that is no longer a hold.
    pub fn clear_bookmark(&self, key: u64) {
        self.bookmark_for(key).row.store(!key, Relaxed);
    }
}
