//! Compares two patterns by the length of crease that they share, kind for kind.

use crate::budget::Budget;
use crate::graph::Graph;
use crate::pattern::{Kind, Line};

/// How far a crease may lie from the target's, as a share of the sheet's side.
const REACH: f64 = 0.01;
/// A crease within reach may be a little longer than the target's. A second one beside it is waste.
const LENGTH_ALLOWANCE: f64 = 1.05;

pub struct Coverage {
    /// The share of the target that is drawn.
    pub progress: f64,
    /// The share of the drawing that is in the target.
    pub economy: f64,
}

impl Coverage {
    pub fn new(drawn: &Graph, target: &Graph, budget: &mut Budget) -> Result<Self, &'static str> {
        Self::of_creases(&drawn.creases(), &target.creases(), budget)
    }

    /// Lines that overlap count twice towards the length of their side.
    pub fn of_creases(drawn: &[Line], target: &[Line], budget: &mut Budget) -> Result<Self, &'static str> {
        let found = covered(target, drawn, meets, budget)?;
        let useful =
            covered(drawn, target, |drawn, wanted| meets(wanted, drawn), budget)?.min(found * LENGTH_ALLOWANCE);
        let share = |part: f64, lines: &[Line]| {
            let whole: f64 = lines.iter().map(|line| line.segment.length).sum();
            if part > 0.0 { (part / whole).min(1.0) } else { 0.0 }
        };
        Ok(Self { progress: share(found, target), economy: share(useful, drawn) })
    }

    pub fn is_complete(&self) -> bool {
        self.progress.min(self.economy) > 1.0 - 1e-9
    }
}

/// A crease that the target leaves open may be folded either way. A reply cannot leave one open to cover both.
fn meets(wanted: Kind, drawn: Kind) -> bool {
    wanted == drawn || wanted == Kind::Unassigned
}

/// The length of `lines` that has one of `others`, of a kind that `fits`, running along it.
fn covered(
    lines: &[Line],
    others: &[Line],
    fits: fn(Kind, Kind) -> bool,
    budget: &mut Budget,
) -> Result<f64, &'static str> {
    let mut total = 0.0;
    for Line { segment, kind } in lines {
        let near = others.iter().filter(|other| segment.bounds.near(&other.segment.bounds, REACH));
        let near: Vec<_> = near.filter(|other| fits(*kind, other.kind)).collect();
        budget.spend(others.len() + 20 * near.len())?;
        let mut stretches: Vec<_> = near.iter().filter_map(|other| segment.shared(&other.segment, REACH)).collect();
        stretches.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut reached = 0.0_f64;
        let mut missed = 0.0;
        for (low, high) in &stretches {
            missed += (low - REACH - reached).max(0.0);
            reached = reached.max(high + REACH);
        }
        total += reached.min(segment.length) - missed;
    }
    Ok(total)
}
