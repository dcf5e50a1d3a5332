//! Reads the creases that a generated task asks for, in words or by coordinates.

use std::fmt;

use crate::geometry::{Point, point};
use crate::pattern::CORNERS;

/// In the order of [`CORNERS`].
pub const CORNER_NAMES: [&str; 4] = ["bottom left", "bottom right", "top right", "top left"];

/// It displays as a fold of a reply.
#[derive(Clone, Copy)]
pub struct Crease {
    pub ends: [Point; 2],
    pub mountain: bool,
}

/// The creases of a request's list, in order. `None` if it lists none, or one that cannot be read.
pub fn creases(request: &str) -> Option<Vec<Crease>> {
    let mut creases = Vec::new();
    for item in request.lines().filter_map(|line| line.strip_prefix("- ")) {
        creases.push(crease(item, &creases)?);
    }
    (!creases.is_empty()).then_some(creases)
}

/// For each crease that is placed by a fraction, a line that works out where it lies.
pub fn working(request: &str) -> Vec<String> {
    let line = |item: &str| {
        let (direction, rest) = item.split_once(" fold running ")?.1.split_once(", ")?;
        let (fraction, edge) = rest.split_once(" of the way from the ")?;
        let axis = match direction {
            "vertically" if edge.starts_with("left") => 'x',
            "horizontally" if edge.starts_with("bottom") => 'y',
            _ => return None,
        };
        Some(format!("It runs {direction}, so {axis} = {fraction} = {}.", rounded(number(fraction)?)))
    };
    request.lines().filter_map(|item| line(item.strip_prefix("- ")?)).collect()
}

fn crease(item: &str, earlier: &[Crease]) -> Option<Crease> {
    let (kind, place) = item.split_once(" fold ")?;
    let (mountain, place) = match (kind, earlier) {
        ("a mountain", _) => (true, place),
        ("a valley", _) => (false, place),
        // The first fold is two creases of one kind at the vertex, so by Maekawa's rule the second's halves differ.
        ("a", [_, half]) => (!half.mountain, place.strip_suffix(", of the kind that lets the sheet fold flat")?),
        _ => return None,
    };
    let ends = across(place, earlier.first()).or_else(|| between_points(place)).or_else(|| off_a_corner(place))?;
    let is_on_sheet = ends.iter().flat_map(|end| [end.x, end.y]).all(|value| (0.0..=1.0).contains(&value));
    is_on_sheet.then_some(Crease { ends, mountain })
}

/// As in "running vertically, 1/4 of the way from the left edge". It may stop at the first fold.
fn across(place: &str, first: Option<&Crease>) -> Option<[Point; 2]> {
    let (direction, rest) = place.strip_prefix("running ")?.split_once(", ")?;
    let (distance, rest) = rest.split_once(" from the ")?;
    let (edge, extent) = rest.split_once(" edge")?;
    let distance = number(distance.trim_end_matches(" of the way"))?;
    let (vertical, at) = match (direction, edge) {
        ("vertically", "left") => (true, distance),
        ("vertically", "right") => (true, 1.0 - distance),
        ("horizontally", "bottom") => (false, distance),
        ("horizontally", "top") => (false, 1.0 - distance),
        _ => return None,
    };
    let meeting = first.map(|first| if vertical { first.ends[0].y } else { first.ends[0].x });
    let span = match extent.trim_start_matches(", only between the ").trim_end_matches(" edge and the first fold") {
        "" => [0.0, 1.0],
        "left" | "bottom" => [0.0, meeting?],
        "right" | "top" => [meeting?, 1.0],
        _ => return None,
    };
    let at = rounded(at);
    Some(span.map(|end| if vertical { point(at, end) } else { point(end, at) }))
}

/// As in "from (0, 0.5) to (1, 0.5)", or "from the top left corner to the bottom right corner".
fn between_points(place: &str) -> Option<[Point; 2]> {
    let end = |text: &str| match text.trim_matches(['(', ')', '[', ']']).split_once(", ") {
        Some((x, y)) => Some(point(number(x)?, number(y)?)),
        None => Some(CORNERS[corner(text)?]),
    };
    let (from, to) = place.strip_prefix("from ")?.split_once(" to ")?;
    Some([end(from)?, end(to)?])
}

fn off_a_corner(place: &str) -> Option<[Point; 2]> {
    let index = corner(place.strip_prefix("that takes ")?.strip_suffix(" to the centre")?)?;
    Some([1, 3].map(|step| (CORNERS[index] + CORNERS[(index + step) % 4]) * 0.5))
}

fn corner(words: &str) -> Option<usize> {
    let name = words.strip_prefix("the ")?.strip_suffix(" corner")?;
    CORNER_NAMES.iter().position(|known| *known == name)
}

/// Three decimals are well within the tolerance, and keep a third short.
fn rounded(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

/// A decimal or a fraction.
fn number(text: &str) -> Option<f64> {
    let (parts, whole) = text.split_once('/').unwrap_or((text, "1"));
    Some(parts.parse::<f64>().ok()? / whole.parse::<f64>().ok()?)
}

impl fmt::Display for Crease {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, to] = self.ends.map(|end| format!("[{}, {}]", end.x, end.y));
        let letter = if self.mountain { "M" } else { "V" };
        write!(formatter, r#"{{"from": {from}, "to": {to}, "assignment": "{letter}"}}"#)
    }
}
