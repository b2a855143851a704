//! What a reader asks of the figures. The report is in this order.

use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    Speed,
    Standby,
    Cost,
    Busy,
    Scale,
    Features,
    Method,
}

impl Question {
    /// Its part of a block's name in docs/performance.md.
    pub fn key(self) -> &'static str {
        match self {
            Self::Speed => "speed",
            Self::Standby => "standby",
            Self::Cost => "cost",
            Self::Busy => "busy",
            Self::Scale => "scale",
            Self::Features => "features",
            Self::Method => "method",
        }
    }
}

impl fmt::Display for Question {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Speed => "How fast is it?",
            Self::Standby => "How fast is it with a synchronous standby?",
            Self::Cost => "What does it cost my database?",
            Self::Busy => "Does it hold up on a busy server?",
            Self::Scale => "How far does it scale?",
            Self::Features => "What do the other features cost?",
            Self::Method => "How is it measured?",
        })
    }
}
