//! Means with their confidence intervals.

use std::fmt;

/// Student's t for 95%, from one degree of freedom on. The last stands for all after it, which errs on the wide side.
const T: [f64; 15] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16, 2.14, 2.13];

/// A mean, and how far from it the true one lies at most, 19 times in 20.
#[derive(Clone, Copy)]
pub struct Interval {
    pub mean: f64,
    pub margin: f64,
}

impl Interval {
    /// The margin of a single value is infinite.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let values: Vec<f64> = values.into_iter().collect();
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
        let t = values.len().checked_sub(2).map(|index| T[index.min(T.len() - 1)]);
        Self { mean, margin: t.map_or(f64::INFINITY, |t| t * (variance / count).sqrt()) }
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let digits = out.precision().unwrap_or(2);
        let text = format!("{:.digits$} ± {:.digits$}", self.mean, self.margin);
        write!(out, "{text:>width$}", width = out.width().unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_margin_follows_from_the_spread_and_the_count() {
        assert_eq!(Interval::of([1.0, 2.0, 3.0, 4.0, 5.0]).to_string(), "3.00 ± 1.97");
        assert_eq!(format!("{:12.1}", Interval::of([2.0; 40])), "   2.0 ± 0.0");
        assert!(Interval::of([1.0]).margin.is_infinite());
    }
}
