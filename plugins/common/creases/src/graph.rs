//! The planar graph of a pattern: lines are split where they meet, and overlaps are merged.

use std::collections::BTreeMap;

use crate::budget::Budget;
use crate::geometry::{Point, Segment};
use crate::pattern::{Kind, Line, Pattern};

pub struct Graph {
    pub points: Vec<Point>,
    /// The edges at each point, anticlockwise.
    pub spokes: Vec<Vec<Spoke>>,
    pub tolerance: f64,
}

#[derive(Clone, Copy)]
pub struct Spoke {
    pub to: usize,
    pub kind: Kind,
    pub angle: f64,
}

impl Graph {
    pub fn new(pattern: &Pattern, budget: &mut Budget) -> Result<Self, &'static str> {
        let tolerance = pattern.tolerance;
        let points = vertices(pattern, budget)?;
        let mut edges = BTreeMap::new();
        for line in &pattern.lines {
            for pair in stops(&line.segment, &points, tolerance, budget)?.windows(2) {
                let kind = edges.entry((pair[0].min(pair[1]), pair[0].max(pair[1]))).or_insert(line.kind);
                *kind = merged(*kind, line.kind)?;
            }
        }
        let mut spokes = vec![Vec::new(); points.len()];
        for ((a, b), kind) in edges {
            for (from, to) in [(a, b), (b, a)] {
                let step = points[to] - points[from];
                spokes[from].push(Spoke { to, kind, angle: step.y.atan2(step.x) });
            }
        }
        for ring in &mut spokes {
            ring.sort_by(|a, b| a.angle.total_cmp(&b.angle));
        }
        Ok(Self { points, spokes, tolerance })
    }

    pub fn creases(&self) -> Vec<Line> {
        self.lines().filter(|line| line.kind.is_folded()).collect()
    }

    /// Each edge once.
    pub fn lines(&self) -> impl Iterator<Item = Line> {
        self.spokes.iter().enumerate().flat_map(move |(from, ring)| {
            let onward = ring.iter().filter(move |spoke| from < spoke.to);
            onward.map(move |s| Line { segment: Segment::new(self.points[from], self.points[s.to]), kind: s.kind })
        })
    }
}

fn merged(first: Kind, second: Kind) -> Result<Kind, &'static str> {
    match (first, second) {
        _ if first == second => Ok(first),
        (Kind::Flat, kind) | (kind, Kind::Flat) => Ok(kind),
        (Kind::Border, _) | (_, Kind::Border) => Err("a crease runs along the paper's edge"),
        (Kind::Unassigned, kind) | (kind, Kind::Unassigned) => Ok(kind),
        _ => Err("a crease is both mountain and valley"),
    }
}

/// The lines' ends and crossings, sorted by x. Of points that are close, the first stands for all.
fn vertices(pattern: &Pattern, budget: &mut Budget) -> Result<Vec<Point>, &'static str> {
    let reach = 1.5 * pattern.tolerance;
    let mut cells = BTreeMap::<(i64, i64), Vec<Point>>::new();
    let mut add = |p: Point| {
        let column = (p.x / reach).floor() as i64;
        let row = (p.y / reach).floor() as i64;
        let mut nearby = (column - 1..=column + 1).flat_map(|x| cells.range((x, row - 1)..=(x, row + 1)));
        if !nearby.any(|(_, points)| points.iter().any(|&other| (other - p).length() <= reach)) {
            cells.entry((column, row)).or_default().push(p);
        }
    };
    let mut segments: Vec<_> = pattern.lines.iter().map(|line| &line.segment).collect();
    segments.iter().flat_map(|segment| [segment.from, segment.to]).for_each(&mut add);
    segments.sort_by(|a, b| a.bounds.low.x.total_cmp(&b.bounds.low.x));
    for (index, segment) in segments.iter().enumerate() {
        for other in segments[index + 1..].iter().take_while(|other| other.bounds.low.x <= segment.bounds.high.x) {
            budget.spend(3)?;
            if let Some(crossing) = segment.crossing(other, pattern.tolerance) {
                budget.spend(1000)?;
                add(crossing);
            }
        }
    }
    let mut points: Vec<_> = cells.into_values().flatten().collect();
    points.sort_by(|a, b| a.x.total_cmp(&b.x));
    Ok(points)
}

/// The points on a segment, in order.
fn stops(segment: &Segment, points: &[Point], tolerance: f64, budget: &mut Budget) -> Result<Vec<usize>, &'static str> {
    let reach = 1.5 * tolerance;
    let first = points.partition_point(|p| p.x < segment.bounds.low.x - reach);
    let last = points.partition_point(|p| p.x <= segment.bounds.high.x + reach);
    let lies_on = |&index: &usize| {
        segment.offset(points[index]).abs() <= reach
            && (-reach..=segment.length + reach).contains(&segment.along(points[index]))
    };
    let mut stops: Vec<_> = (first..last).filter(lies_on).collect();
    budget.spend(2 * (last - first) + 200 * stops.len())?;
    stops.sort_by(|&a, &b| segment.along(points[a]).total_cmp(&segment.along(points[b])));
    Ok(stops)
}
