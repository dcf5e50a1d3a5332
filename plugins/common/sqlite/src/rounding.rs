//! Makes numbers identical that differ only by floating-point rounding, so that results can be sorted and compared.

use crate::compare::Cell;
use crate::database::Rows;

/// Relative: thousands of rounding errors, and still less than a cent in a billion.
const TOLERANCE: f64 = 1e-12;
/// What cancellation leaves of a zero, as in `0.1 + 0.2 - 0.3`, is this small and has few significant bits.
const MAX_RESIDUE: f64 = 1e-9;
const RESIDUE_BITS: u32 = 16;

/// The reals of a gold result, in order and further apart than the tolerance. Each stands for those near it.
pub struct Reals(Vec<f64>);

impl Reals {
    pub fn of(gold: &Rows) -> Self {
        let mut reals: Vec<f64> = gold.columns.iter().flatten().filter_map(real).collect();
        reals.sort_unstable_by(f64::total_cmp);
        reals.dedup_by(|later, kept| is_close(*later, *kept));
        Self(reals)
    }

    /// Moves each real of `rows` to the whole number or the gold result's real that it is close to.
    pub fn round(&self, rows: &mut Rows) {
        for cell in rows.columns.iter_mut().flatten() {
            if let Some(real) = real(cell) {
                *cell = Cell::number(self.rounded(real));
            }
        }
    }

    fn rounded(&self, real: f64) -> f64 {
        let above = self.0.partition_point(|gold| *gold < real);
        let neighbours = &self.0[above.saturating_sub(1)..self.0.len().min(above + 1)];
        let real = neighbours.iter().copied().find(|gold| is_close(*gold, real)).unwrap_or(real);
        if is_close(real, real.round()) || is_residue(real) { real.round() } else { real }
    }
}

fn real(cell: &Cell) -> Option<f64> {
    if let Cell::RealBits(bits) = cell { Some(f64::from_bits(*bits)) } else { None }
}

fn is_close(a: f64, b: f64) -> bool {
    a.is_finite() && (a - b).abs() <= TOLERANCE * a.abs().min(b.abs())
}

fn is_residue(real: f64) -> bool {
    real.abs() < MAX_RESIDUE && real.to_bits().trailing_zeros() >= f64::MANTISSA_DIGITS - RESIDUE_BITS
}
