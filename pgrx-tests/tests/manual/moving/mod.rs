//! The rolling moves of `docs/coming-from.md`, run from the page's own text. Release 1 takes the
//! old lock, release 2 both, and release 3 only beehive's.

mod advisory;
mod shedlock;
mod table;

use beehive_tests::code_blocks;

const PAGE: &str = include_str!("../../../../docs/coming-from.md");

/// The blocks in this language under a heading of the third level, which must be `N`.
fn blocks<const N: usize>(heading: &str, language: &str) -> [&'static str; N] {
    let (_, rest) = PAGE
        .split_once(&format!("\n### {heading}\n"))
        .expect(heading);
    let section = rest.split("\n## ").next().unwrap_or(rest);
    code_blocks(section, language).try_into().expect(heading)
}
