//! Kawasaki's, Maekawa's and the big-little-big rule, at every interior vertex.

use std::f64::consts::{PI, TAU};

use creases::geometry::around;
use creases::graph::{Graph, Spoke};
use creases::pattern::Kind;

/// In radians. Published patterns that fold have errors of up to 2.1e-3.
const MIN_MARGIN: f64 = 2.5e-3;
const MAX_MARGIN: f64 = 1e-2;
const NAMES: [&str; 3] = ["Kawasaki's rule", "Maekawa's rule", "the big-little-big rule"];

pub struct VertexRules {
    /// The shares of interior vertices that pass, in the order of `NAMES`.
    pub shares: [f64; 3],
    /// The first failure that rounded coordinates cannot explain.
    pub breach: Option<String>,
}

pub fn check(graph: &Graph) -> VertexRules {
    let mut vertices = 0_u32;
    let mut failures = [0_u32; 3];
    let mut breach = None;
    for (&at, spokes) in graph.points.iter().zip(&graph.spokes) {
        let creases: Vec<_> = spokes.iter().filter(|spoke| spoke.kind.is_folded()).copied().collect();
        if creases.is_empty() || spokes.iter().any(|spoke| spoke.kind == Kind::Border) {
            continue;
        }
        vertices += 1;
        // Moving an end by the tolerance turns a short crease further than a long one.
        let rounding: f64 = creases.iter().map(|c| graph.tolerance / (graph.points[c.to] - at).length()).sum();
        let passed = passes(&creases, (rounding / 2.0).clamp(MIN_MARGIN, MAX_MARGIN));
        for (count, passed) in failures.iter_mut().zip(passed) {
            *count += u32::from(!passed);
        }
        if breach.is_none() {
            // A crease between two sectors widens one as it narrows the other, so its error counts twice.
            let rule = passes(&creases, (2.0 * rounding).max(MIN_MARGIN)).iter().position(|passed| !passed);
            breach = rule.map(|rule| format!("{} fails at ({:.4}, {:.4})", NAMES[rule], at.x, at.y));
        }
    }
    VertexRules { shares: failures.map(|count| 1.0 - f64::from(count) / f64::from(vertices.max(1))), breach }
}

fn passes(creases: &[Spoke], margin: f64) -> [bool; 3] {
    let degree = creases.len();
    let even = degree.is_multiple_of(2);
    let sectors: Vec<_> = around(creases).map(|(a, b)| (b.angle - a.angle).rem_euclid(TAU)).collect();
    let kawasaki = even && (sectors.iter().step_by(2).sum::<f64>() - PI).abs() <= margin;

    let count = |kind| creases.iter().filter(|crease| crease.kind == kind).count();
    let most = count(Kind::Mountain).max(count(Kind::Valley));
    let maekawa = even && (most..=most + count(Kind::Unassigned)).contains(&(degree / 2 + 1));

    let pinched = around(creases).enumerate().any(|(i, (a, b))| {
        let neighbour = sectors[(i + 1) % degree].min(sectors[(i + degree - 1) % degree]);
        a.kind == b.kind && a.kind != Kind::Unassigned && sectors[i] + margin < neighbour
    });
    [kawasaki, maekawa, !pinched]
}
