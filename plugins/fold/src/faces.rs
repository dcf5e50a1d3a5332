//! The faces of a graph, divided by flat edges until each is convex.

use creases::budget::Budget;
use creases::geometry::{Segment, around, point};
use creases::graph::Graph;
use creases::pattern::{Kind, Line, Pattern};

const MAX_FACES: usize = 2000;
/// A border that curves inward in many short edges has dents of little depth, but of at least this sine.
const DENT_SINE: f64 = 0.01;

/// A face's sides, anticlockwise.
pub type Face = Vec<Side>;

#[derive(Clone, Copy)]
pub struct Side {
    pub from: usize,
    pub to: usize,
    pub kind: Kind,
}

/// The faces, and the graph whose points they name.
pub fn convex(mut graph: Graph, budget: &mut Budget) -> Result<(Graph, Vec<Face>), &'static str> {
    let mut rings = Rings::new(&graph, budget)?;
    let corners = rings.faces.iter().chain(&rings.islands).flat_map(|ring| around(ring));
    let dents: Vec<_> = corners.filter(|&corner| is_dent(&graph, corner, DENT_SINE)).collect();
    if !dents.is_empty() {
        graph = divided(&graph, &dents, budget)?;
        rings = Rings::new(&graph, budget)?;
    }
    let Rings { faces, islands } = rings;
    if !islands.is_empty() || faces.is_empty() {
        Err("the edges do not make one connected sheet")
    } else if faces.len() > MAX_FACES {
        Err("the pattern has more than 2000 faces")
    } else if faces.iter().flat_map(|face| around(face)).any(|corner| is_dent(&graph, corner, f64::INFINITY)) {
        Err("a face is too thin to divide into convex parts")
    } else {
        Ok((graph, faces))
    }
}

struct Rings {
    faces: Vec<Face>,
    /// The outlines, clockwise, of edges that are not connected to the sheet's own outline.
    islands: Vec<Face>,
}

impl Rings {
    fn new(graph: &Graph, budget: &mut Budget) -> Result<Self, &'static str> {
        let mut seen: Vec<_> = graph.spokes.iter().map(|ring| vec![false; ring.len()]).collect();
        let mut rings = Vec::new();
        for start in graph.spokes.iter().enumerate().flat_map(|(at, ring)| (0..ring.len()).map(move |slot| (at, slot)))
        {
            let (mut from, mut slot) = start;
            let mut face = Face::new();
            while !std::mem::replace(&mut seen[from][slot], true) {
                let spoke = graph.spokes[from][slot];
                face.push(Side { from, to: spoke.to, kind: spoke.kind });
                let ring = &graph.spokes[spoke.to];
                budget.spend(100 + ring.len())?;
                let back = ring.iter().position(|other| other.to == from).expect("an edge has a spoke at each end");
                (from, slot) = (spoke.to, (back + ring.len() - 1) % ring.len());
            }
            rings.extend((!face.is_empty()).then_some(face));
        }
        let area = |ring: &Face| ring.iter().map(|s| graph.points[s.from].cross(graph.points[s.to])).sum::<f64>();
        let (mut faces, mut islands): (Vec<_>, Vec<_>) = rings.into_iter().partition(|ring| area(ring) > 1e-14);
        // The outline that encloses most is the sheet's.
        islands.sort_by_cached_key(|ring| area(ring).abs().to_bits());
        islands.pop();
        // Among other faces, one with nothing but border around it is a hole.
        if faces.len() > 1 {
            faces.retain(|face| face.iter().any(|side| side.kind != Kind::Border));
        }
        Ok(Self { faces, islands })
    }
}

fn segment(graph: &Graph, side: Side) -> Segment {
    Segment::new(graph.points[side.from], graph.points[side.to])
}

/// Whether a ring turns back at a corner, or turns right by more than the tolerance or by more than `sine`.
fn is_dent(graph: &Graph, (before, after): (Side, Side), sine: f64) -> bool {
    let first = segment(graph, before);
    let second = segment(graph, after);
    let turn = -first.direction.cross(second.direction);
    before.from == after.to || turn > sine || turn * second.length > 4.0 * graph.tolerance
}

/// Adds a flat edge that halves each dent's angle, and runs on to the first edge in its way.
fn divided(graph: &Graph, dents: &[(Side, Side)], budget: &mut Budget) -> Result<Graph, &'static str> {
    let mut lines: Vec<Line> = graph.lines().collect();
    for &(before, after) in dents {
        budget.spend(10 * lines.len())?;
        let start = graph.points[after.from];
        let outward = segment(graph, before).direction - segment(graph, after).direction;
        let ray = Segment::new(start, start + outward);
        let hit = |Line { segment, .. }: &Line| {
            let [from, to] = [segment.from, segment.to].map(|end| point(ray.along(end), ray.offset(end)));
            let crosses = from.y * to.y <= 0.0 && from.y != to.y;
            crosses.then(|| from.x + (to.x - from.x) * from.y / (from.y - to.y))
        };
        let distance = lines.iter().filter_map(hit).filter(|&distance| distance > graph.tolerance).reduce(f64::min);
        let end = start + ray.direction * distance.ok_or("the edges do not make one connected sheet")?;
        lines.push(Line { segment: Segment::new(start, end), kind: Kind::Flat });
    }
    Graph::new(&Pattern { lines, tolerance: graph.tolerance }, budget)
}
