//! A figure that was measured once in each round.

use std::{array, fmt, iter};

/// One value a round. It prints as the median, followed by the least and the greatest.
#[derive(Clone, Debug)]
pub struct Series(Vec<f64>);

impl Series {
    /// Runs the rounds, each of which measures `N` figures, and gives a series for each figure.
    pub fn of_rounds<const N: usize>(count: u32, round: impl FnMut() -> [f64; N]) -> [Self; N] {
        let rounds = Vec::from_iter(iter::repeat_with(round).take(count as usize));
        array::from_fn(|at| rounds.iter().map(|figures| figures[at]).collect())
    }

    pub fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
    }

    pub fn least(&self) -> f64 {
        self.0.iter().copied().fold(f64::INFINITY, f64::min)
    }

    pub fn greatest(&self) -> f64 {
        self.0.iter().copied().fold(f64::NEG_INFINITY, f64::max)
    }

    /// The ratio within each round, so that a slow spell of the machine counts against both sides.
    pub fn over(&self, other: &Self) -> Self {
        self.0.iter().zip(&other.0).map(|(a, b)| a / b).collect()
    }

    /// The difference within each round.
    pub fn minus(&self, other: &Self) -> Self {
        self.0.iter().zip(&other.0).map(|(a, b)| a - b).collect()
    }

    /// The earlier and the later half. An odd value in the middle is in neither.
    fn halves(&self) -> (Self, Self) {
        let half = self.0.len() / 2;
        (
            Self(self.0[..half].to_vec()),
            Self(self.0[self.0.len() - half..].to_vec()),
        )
    }

    /// The peak of the later half over that of the earlier: 1 if flat, 2 under steady growth.
    pub fn growth(&self) -> f64 {
        let (earlier, later) = self.halves();
        later.greatest() / earlier.greatest()
    }
}

impl FromIterator<f64> for Series {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl From<f64> for Series {
    fn from(value: f64) -> Self {
        Self(vec![value])
    }
}

impl fmt::Display for Series {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", figure(self.median()))?;
        if self.0.len() > 1 {
            write!(
                out,
                " ({} to {})",
                figure(self.least()),
                figure(self.greatest())
            )?;
        }
        Ok(())
    }
}

/// A measurement, with decimals only where it is small.
pub fn figure(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        ..0.1 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ if value < 0.0 => format!("-{}", figure(-value)),
        _ => grouped(value.round() as u64),
    }
}

/// A whole number, with commas between its thousands.
pub fn grouped(number: impl Into<u64>) -> String {
    match number.into() {
        small @ ..1000 => small.to_string(),
        large => format!("{},{:03}", grouped(large / 1000), large % 1000),
    }
}
