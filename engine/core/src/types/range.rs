//! The scores that a plugin can give.

use serde::{Deserialize, Serialize};

/// The scores that a reward gives, with both ends included. In TOML it is `[low, high]`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "[f64; 2]", into = "[f64; 2]")]
#[non_exhaustive]
pub struct ScoreRange {
    /// The least score.
    pub low: f64,
    /// The greatest score.
    pub high: f64,
}

impl ScoreRange {
    #[cfg(feature = "train")]
    pub(crate) const UNIT: Self = Self { low: 0.0, high: 1.0 };

    /// The builder refuses a range whose ends are not finite, or not in order.
    pub fn new(low: f64, high: f64) -> Self {
        Self { low, high }
    }

    #[cfg(feature = "train")]
    pub(crate) fn of(score: f64) -> Self {
        Self { low: score, high: score }
    }

    /// What a plugin that declares no range is taken to give, once it has given `seen`: 0 to 1, and whatever it gave
    /// beyond that. One that gave only penalties ends at 0.
    #[cfg(feature = "train")]
    pub(crate) fn around(seen: Self) -> Self {
        let is_penalty = seen.low < 0.0 && seen.high <= 0.0;
        seen.join(if is_penalty { Self::of(0.0) } else { Self::UNIT })
    }

    #[cfg(feature = "train")]
    pub(crate) fn join(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    #[cfg(feature = "train")]
    pub(crate) fn plus(self, other: Self) -> Self {
        Self { low: self.low + other.low, high: self.high + other.high }
    }

    #[cfg(feature = "train")]
    pub(crate) fn times(self, weight: f64) -> Self {
        Self::of(self.low * weight).join(Self::of(self.high * weight))
    }
}

impl TryFrom<[f64; 2]> for ScoreRange {
    type Error = &'static str;

    fn try_from([low, high]: [f64; 2]) -> Result<Self, Self::Error> {
        if low.is_finite() && high.is_finite() && low <= high {
            Ok(Self { low, high })
        } else {
            Err("a range is the least score and then the greatest, such as [0, 1]")
        }
    }
}

impl From<ScoreRange> for [f64; 2] {
    fn from(range: ScoreRange) -> Self {
        [range.low, range.high]
    }
}
