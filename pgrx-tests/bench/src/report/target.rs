//! A measured figure, and the bound that it should keep.

use std::fmt;

use super::Table;
use crate::series::Series;

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    Over(f64),
    AtMost(f64),
    Under(f64),
}

pub struct Target {
    pub what: String,
    pub measured: Series,
    pub bound: Bound,
}

impl Target {
    pub fn is_met(&self) -> bool {
        let median = self.measured.median();
        match self.bound {
            Bound::AtLeast(bound) => median >= bound,
            Bound::Over(bound) => median > bound,
            Bound::AtMost(bound) => median <= bound,
            Bound::Under(bound) => median < bound,
        }
    }
}

pub fn table<'a>(targets: impl Iterator<Item = &'a Target>) -> Table {
    let mut table = Table::new("Targets", ["measured", "target", "result"]);
    for target in targets {
        let result = if target.is_met() { "met" } else { "**missed**" };
        let cells = [
            target.measured.to_string(),
            target.bound.to_string(),
            result.to_owned(),
        ];
        table.row(&target.what, cells);
    }
    table
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let result = if self.is_met() { "met" } else { "MISSED" };
        write!(
            out,
            "{result:6}  {} = {}; target {}",
            self.what, self.measured, self.bound
        )
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AtLeast(bound) => write!(out, "at least {bound}"),
            Self::Over(bound) => write!(out, "over {bound}"),
            Self::AtMost(bound) => write!(out, "at most {bound}"),
            Self::Under(bound) => write!(out, "under {bound}"),
        }
    }
}
