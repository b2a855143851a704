//! Where each lock's exclusive hold was last seen. This is only a hint, which readers check.
//!
//! It saves the search of the index, and the walk over every version that an old snapshot keeps.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};

use bytemuck::Zeroable;

use super::Board;
use crate::pg::pinned::Bookmark;

const COUNT: usize = 8192;
const ADDRESS: u64 = (1 << 48) - 1;

#[derive(Zeroable)]
pub struct Bookmarks([Place; COUNT]);

#[derive(Zeroable)]
struct Place {
    /// The address, under the top bits of the lock's key.
    address: AtomicU64,
    buffer: AtomicI32,
}

impl Board {
    fn place(&self, key: u64) -> &Place {
        &self.header().bookmarks.0[key as usize % COUNT]
    }

    pub fn bookmark(&self, key: u64) -> Option<Bookmark> {
        let place = self.place(key);
        let address = place.address.load(Relaxed) ^ (key & !ADDRESS);
        let buffer = place.buffer.load(Relaxed);
        (address <= ADDRESS && buffer != 0).then_some(Bookmark { address, buffer })
    }

    pub fn set_bookmark(&self, key: u64, bookmark: Option<Bookmark>) {
        let place = self.place(key);
        let (address, buffer) = bookmark.map_or((0, 0), |mark| (mark.address, mark.buffer));
        place.address.store(address | (key & !ADDRESS), Relaxed);
        place.buffer.store(buffer, Relaxed);
    }
}
