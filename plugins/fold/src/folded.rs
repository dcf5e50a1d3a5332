//! Where each face of a graph lies once every crease is folded flat. The order of the layers is left open.

use std::collections::{BTreeMap, VecDeque};

use creases::budget::Budget;
use creases::geometry::{Point, Polygon, Segment, point};
use creases::graph::Graph;
use creases::pattern::Kind;

use crate::faces::{self, Face, Side};

const MAX_TOLERANCE: f64 = 0.01;

pub struct Folded {
    pub faces: Vec<Polygon>,
    pub flipped: Vec<bool>,
    pub joints: Vec<Joint>,
    /// Overlaps thinner than this may come from rounding.
    pub tolerance: f64,
}

/// An edge between two faces. The first lies on the segment's left.
pub struct Joint {
    pub segment: Segment,
    pub faces: [usize; 2],
    pub kind: Kind,
}

/// A rigid motion of the plane, as the images of the origin and of the two axes.
#[derive(Clone, Copy)]
struct Placement {
    origin: Point,
    x: Point,
    y: Point,
}

impl Placement {
    const IDENTITY: Self = Self { origin: point(0.0, 0.0), x: point(1.0, 0.0), y: point(0.0, 1.0) };

    fn apply(&self, p: Point) -> Point {
        self.origin + self.x * p.x + self.y * p.y
    }

    fn is_flipped(&self) -> bool {
        self.x.cross(self.y) < 0.0
    }

    fn across(&self, from: Point, to: Point) -> Self {
        let mirror = Segment::new(self.apply(from), self.apply(to));
        let reflect = |v: Point| mirror.direction * (2.0 * mirror.direction.dot(v)) - v;
        Self { origin: mirror.from + reflect(self.origin - mirror.from), x: reflect(self.x), y: reflect(self.y) }
    }
}

impl Folded {
    pub fn new(graph: Graph, budget: &mut Budget) -> Result<Self, &'static str> {
        let (graph, faces) = faces::convex(graph, budget)?;
        let owners: BTreeMap<_, _> =
            (0..).zip(&faces).flat_map(|(index, face)| face.iter().map(move |s| ((s.from, s.to), index))).collect();
        let beyond = |side: &Side| owners.get(&(side.to, side.from)).copied().filter(|_| side.kind != Kind::Border);
        let placements = place(&graph, &faces, beyond)?;

        let mut polygons = Vec::new();
        let mut joints = Vec::new();
        let mut drift = 0.0_f64;
        for (index, (face, placement)) in faces.iter().zip(&placements).enumerate() {
            let image = |vertex: usize| placement.apply(graph.points[vertex]);
            for side in face.iter().filter(|side| side.kind != Kind::Border) {
                let other = beyond(side).ok_or("a crease lies off the paper")?;
                if (placement.is_flipped() != placements[other].is_flipped()) != side.kind.is_folded() {
                    return Err("the creases around a hole do not close up");
                }
                drift = drift.max((placements[other].apply(graph.points[side.from]) - image(side.from)).length());
                if index < other {
                    let (from, to) = if placement.is_flipped() { (side.to, side.from) } else { (side.from, side.to) };
                    let segment = Segment::new(image(from), image(to));
                    joints.push(Joint { segment, faces: [index, other], kind: side.kind });
                }
            }
            let mut corners: Vec<_> = face.iter().map(|side| image(side.from)).collect();
            if placement.is_flipped() {
                corners.reverse();
            }
            polygons.push(Polygon::new(&corners));
        }
        let tolerance = graph.tolerance + 4.0 * drift;
        if tolerance > MAX_TOLERANCE {
            return Err("the coordinates are too coarse to lay the faces out");
        }
        Ok(Self { faces: polygons, flipped: placements.iter().map(Placement::is_flipped).collect(), joints, tolerance })
    }
}

/// Breadth first, so that rounding errors add up over few creases.
fn place(
    graph: &Graph,
    faces: &[Face],
    beyond: impl Fn(&Side) -> Option<usize>,
) -> Result<Vec<Placement>, &'static str> {
    let mut placements = vec![None; faces.len()];
    let mut queue = VecDeque::from([(0, Placement::IDENTITY)]);
    while let Some((index, placement)) = queue.pop_front() {
        if placements[index].is_some() {
            continue;
        }
        placements[index] = Some(placement);
        for side in &faces[index] {
            let reflected = placement.across(graph.points[side.from], graph.points[side.to]);
            queue.extend(beyond(side).map(|other| (other, if side.kind.is_folded() { reflected } else { placement })));
        }
    }
    placements.into_iter().collect::<Option<_>>().ok_or("the paper is in several pieces")
}
