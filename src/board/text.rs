//! A lock's name, a node or a thread in shared memory.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};

use beehive_rules::limits::NAME_BYTES;

use crate::pg::shared::shareable;
use crate::pg::text;

shareable! {
    /// It is in the encoding of its backend's database. Its user sees to it that no reader meets
    /// a writer.
    pub(super) struct SharedText {
        length: AtomicUsize,
        bytes: [AtomicU8; NAME_BYTES],
    }
}

impl SharedText {
    pub fn set(&self, text: &str) {
        let bytes = text::encode(text);
        self.length.store(bytes.len().min(NAME_BYTES), Relaxed);
        for (shared, byte) in self.bytes.iter().zip(bytes.iter()) {
            shared.store(*byte, Relaxed);
        }
    }

    pub fn get(&self) -> Rc<str> {
        let bytes = self.bytes[..self.length.load(Relaxed)].iter();
        text::decode(&Vec::from_iter(bytes.map(|byte| byte.load(Relaxed)))).into()
    }
}
