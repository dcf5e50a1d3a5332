//! Means, deviations and 95% intervals.

use serde::{Deserialize, Serialize};

use crate::types::ScoreRange;

/// The normal quantile for a two-sided 95% interval.
const Z: f64 = 1.959_964;

/// The same quantile of Student's t.
fn student_t(degrees_of_freedom: usize) -> f64 {
    const FEW: [f64; 9] =
        [12.706_205, 4.302_653, 3.182_446, 2.776_445, 2.570_582, 2.446_912, 2.364_624, 2.306_004, 2.262_157];
    // The Cornish-Fisher series in 1 / n (Abramowitz and Stegun 26.7.5), which is within 1e-5 from 10 on.
    const SERIES: [f64; 5] = [Z, 2.372_271, 2.822_499, 2.555_850, 1.589_534];
    let series = || SERIES.iter().rfold(0.0, |sum, term| sum / degrees_of_freedom as f64 + term);
    FEW.get(degrees_of_freedom.max(1) - 1).copied().unwrap_or_else(series)
}

pub(crate) struct Spread {
    pub count: usize,
    pub mean: f64,
    /// Divides by n - 1, so one value has none.
    pub std: Option<f64>,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    /// Of the finite values, if there are any.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let values: Vec<f64> = values.into_iter().filter(|value| value.is_finite()).collect();
        let first = *values.first()?;
        let count = values.len();
        // Measured from the first value, so that equal values have exactly that mean and no deviation.
        let mean = first + values.iter().map(|value| value - first).sum::<f64>() / count as f64;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Some(Self {
            count,
            mean,
            std: (count > 1).then(|| (squares / (count - 1) as f64).sqrt()),
            min: values.iter().copied().fold(first, f64::min),
            max: values.iter().copied().fold(first, f64::max),
        })
    }
}

/// A mean over tasks.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    pub mean: f64,
    /// The 95% interval. One task gives none.
    pub interval: Option<[f64; 2]>,
    /// How many tasks had a value.
    pub tasks: usize,
}

impl Estimate {
    /// Values of only 0 and 1 get Wilson's interval, which does not shrink to a point when all agree. Others get
    /// Student's. Either stays within `range`, widened to hold the values.
    pub(crate) fn of(values: &[f64], range: ScoreRange) -> Option<Self> {
        let Spread { count, mean, std, min, max } = Spread::of(values.iter().copied())?;
        let n = count as f64;
        let range = range.join(ScoreRange { low: min, high: max });
        let interval = std.map(|std| {
            let (centre, radius) = if values.iter().all(|&value| value == 0.0 || value == 1.0) {
                let scale = 1.0 + Z * Z / n;
                let radius = Z * (mean * (1.0 - mean) / n + Z * Z / (4.0 * n * n)).sqrt();
                ((mean + Z * Z / (2.0 * n)) / scale, radius / scale)
            } else {
                (mean, student_t(count - 1) * std / n.sqrt())
            };
            [(centre - radius).max(range.low).min(mean), (centre + radius).min(range.high).max(mean)]
        });
        Some(Self { mean, interval, tasks: count })
    }

    /// With the interval of the paired t-test.
    pub(crate) fn of_differences(differences: &[f64]) -> Option<Self> {
        let Spread { count, mean, std, .. } = Spread::of(differences.iter().copied())?;
        let radius = std.map(|std| student_t(count - 1) * std / (count as f64).sqrt());
        Some(Self { mean, interval: radius.map(|radius| [mean - radius, mean + radius]), tasks: count })
    }
}

/// The chance that `k` of `tries`, drawn without replacement, hold one of the `passes`: 1 - C(n - c, k) / C(n, k).
pub(crate) fn pass_at_k(tries: usize, passes: usize, k: usize) -> f64 {
    let misses = tries - passes;
    1.0 - (0..k).map(|drawn| misses.saturating_sub(drawn) as f64 / (tries - drawn) as f64).product::<f64>()
}

/// Whether the mean of `later` is above that of `earlier` by more than chance. Each needs two values.
pub(crate) fn clearly_rises(earlier: &Spread, later: &Spread) -> bool {
    let error = |spread: &Spread| spread.std.map_or(f64::INFINITY, |std| std / (spread.count as f64).sqrt());
    later.mean - earlier.mean > student_t(earlier.count + later.count - 2) * error(earlier).hypot(error(later))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_interval(values: &[f64], expected: [f64; 2]) {
        let interval = Estimate::of(values, ScoreRange { low: 0.0, high: 9.0 }).unwrap().interval.unwrap();
        assert!(interval.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-4), "{interval:?}");
    }

    #[test]
    fn shares_get_wilsons_interval() {
        assert_interval(&[0.0; 100], [0.0, 0.0370]);
        assert_interval(&[[0.0; 50], [1.0; 50]].concat(), [0.4038, 0.5962]);
    }

    #[test]
    fn pass_at_k_is_the_share_of_subsets_that_hold_a_pass() {
        let tries = 7;
        for (passes, k) in (0..=tries).flat_map(|passes| (1..=tries).map(move |k| (passes, k))) {
            let subsets = (0u32..1 << tries).filter(|subset| subset.count_ones() as usize == k);
            let passing = subsets.clone().filter(|subset| subset & ((1 << passes) - 1) != 0);
            let share = passing.count() as f64 / subsets.count() as f64;
            assert!((pass_at_k(tries, passes, k) - share).abs() < 1e-12, "{passes} passes, k = {k}");
        }
        assert!((pass_at_k(4096, 1, 2048) - 0.5).abs() < 1e-9);
    }

    #[test]
    fn an_interval_stays_in_range() {
        assert_eq!(Estimate::of(&[0.0, 0.9], ScoreRange::UNIT).unwrap().interval, Some([0.0, 1.0]));
    }

    #[test]
    fn other_values_get_students_interval() {
        // The mean is 3 and its standard error is the root of a half.
        assert_interval(&[1.0, 2.0, 3.0, 4.0, 5.0], [1.0368, 4.9632]);
        assert_eq!(Estimate::of(&[0.5], ScoreRange::UNIT), Some(Estimate { mean: 0.5, interval: None, tasks: 1 }));
        assert_eq!(Estimate::of(&[], ScoreRange::UNIT), None);
    }

    #[test]
    fn the_quantiles_are_scipys() {
        for (degrees, expected) in [(1, 12.706205), (9, 2.262157), (10, 2.228139), (11, 2.200985), (99, 1.984217)] {
            assert!((student_t(degrees) - expected).abs() < 1e-5, "{degrees}");
        }
    }
}
