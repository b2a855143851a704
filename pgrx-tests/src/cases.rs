//! One check on many cases.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `check` on every case, and then fails with the list of those that failed.
#[track_caller]
pub fn for_each<T: Copy + std::fmt::Debug>(cases: &[T], mut check: impl FnMut(T)) {
    let fails = |case: &&T| catch_unwind(AssertUnwindSafe(|| check(**case))).is_err();
    let failed: Vec<_> = cases.iter().filter(fails).collect();
    assert!(failed.is_empty(), "these cases failed: {failed:#?}");
}
