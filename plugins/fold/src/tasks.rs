//! The plugin's own tasks: targets on the unit square, described in words or by coordinates.

use creases::geometry::{Point, around, point};
use creases::pattern::CORNERS;
use creases::request::CORNER_NAMES;
use rollout_plugin::{Message, Split, Task};
use serde::Deserialize;
use serde_json::json;

type Fraction = (u8, u8);

const PLACES: [Fraction; 13] =
    [(1, 8), (1, 5), (1, 4), (1, 3), (3, 8), (2, 5), (1, 2), (3, 5), (5, 8), (2, 3), (3, 4), (4, 5), (7, 8)];
const HELD_OUT_EVERY: usize = 5;
const INSTRUCTIONS: &str = "The corners are (0, 0) at the bottom left and (1, 1) at the top right. \
    Reply with at most 8 folds, each a straight crease with \"M\" for mountain or \"V\" for valley, in this form:\n\
    <folds>[{\"from\": [x, y], \"to\": [x, y], \"assignment\": \"M\"}]</folds>";

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Wording {
    Verbal,
    Coordinates,
}

/// Each shape makes two tasks, the second with mountains and valleys swapped.
type Shape = Vec<Crease>;

struct Crease {
    ends: [Point; 2],
    mountain: bool,
    words: String,
}

pub fn count(level: u32, split: Split) -> u64 {
    2 * shapes(level, split).count() as u64
}

pub fn task(level: u32, wording: Wording, split: Split, index: u64) -> Option<Task> {
    let (number, shape) = shapes(level, split).nth(usize::try_from(index / 2).ok()?)?;
    let mut prompt = "Make these creases on a square sheet of paper:\n".to_string();
    let mut vertices: Vec<_> = CORNERS.iter().map(|corner| [corner.x, corner.y]).collect();
    let mut edges: Vec<_> = around(&[0, 1, 2, 3]).collect();
    let mut letters = vec!["B"; 4];
    for Crease { ends: [from, to], mountain, words } in shape {
        let (name, letter) = if mountain == index.is_multiple_of(2) { ("mountain", "M") } else { ("valley", "V") };
        let [x0, y0, x1, y1] = [from.x, from.y, to.x, to.y].map(|value| (value * 1e4).round() / 1e4);
        prompt += &match wording {
            Wording::Verbal => format!("- a {name} fold {words}\n"),
            Wording::Coordinates => format!("- a {name} fold from ({x0}, {y0}) to ({x1}, {y1})\n"),
        };
        edges.push((vertices.len(), vertices.len() + 1));
        vertices.extend([[from.x, from.y], [to.x, to.y]]);
        letters.push(letter);
    }
    let target = json!({"vertices_coords": vertices, "edges_vertices": edges, "edges_assignment": letters});
    let task = Task::new(format!("fold-{level}-{number}-{}", index % 2), vec![Message::user(prompt + INSTRUCTIONS)]);
    Some(task.with_level(level.to_string()).with_column("target", target))
}

fn shapes(level: u32, split: Split) -> impl Iterator<Item = (usize, Shape)> {
    let shapes = match level {
        1 => single_creases(),
        2 => parallel_creases(),
        _ => meeting_creases(),
    };
    let train = matches!(split, Split::Train);
    shapes.into_iter().enumerate().filter(move |(number, _)| (number % HELD_OUT_EVERY != 3) == train)
}

fn single_creases() -> Vec<Shape> {
    let straight = [false, true].into_iter().flat_map(|vertical| PLACES.map(|at| across(vertical, at, true)));
    straight.chain((0..2).map(diagonal)).chain((0..4).map(corner)).map(|crease| vec![crease]).collect()
}

fn parallel_creases() -> Vec<Shape> {
    let mut shapes = Vec::new();
    for vertical in [false, true] {
        shapes.push(vec![across(vertical, (1, 3), true), across(vertical, (2, 3), true)]);
        shapes.extend([4, 5, 8].map(|parts| (1..parts).map(|n| across(vertical, (n, parts), n % 2 == 0)).collect()));
        for (index, &first) in PLACES.iter().enumerate() {
            let pleat = |&second| vec![across(vertical, first, true), across(vertical, second, false)];
            shapes.extend(PLACES[index + 1..].iter().map(pleat));
        }
    }
    shapes
}

fn meeting_creases() -> Vec<Shape> {
    let mut shapes = Vec::new();
    for vertical in [false, true] {
        shapes.push(vec![diagonal(0), diagonal(1), across(vertical, (1, 2), false)]);
        // The second fold goes through two layers, so it changes kind where it meets the first.
        for (first, second) in PLACES.into_iter().flat_map(|first| PLACES.map(|second| (first, second))) {
            let half = |side: usize| {
                let mut crease = across(!vertical, second, side == 0);
                crease.ends[1 - side] = crease.ends[0] + (crease.ends[1] - crease.ends[0]) * value(first);
                let edge = if vertical { ["left", "right"] } else { ["bottom", "top"] }[side];
                crease.words += &format!(", only between the {edge} edge and the first fold");
                crease
            };
            shapes.push(vec![across(vertical, first, true), half(0), half(1)]);
        }
    }
    shapes
}

fn value((parts, whole): Fraction) -> f64 {
    f64::from(parts) / f64::from(whole)
}

fn across(vertical: bool, place: Fraction, mountain: bool) -> Crease {
    let ends = [0.0, 1.0].map(|end| if vertical { point(value(place), end) } else { point(end, value(place)) });
    let (runs, edge) = if vertical { ("vertically", "left") } else { ("horizontally", "bottom") };
    Crease { ends, mountain, words: format!("running {runs}, {}/{} of the way from the {edge} edge", place.0, place.1) }
}

fn diagonal(from: usize) -> Crease {
    let words = format!("from the {} corner to the {} corner", CORNER_NAMES[from], CORNER_NAMES[from + 2]);
    Crease { ends: [CORNERS[from], CORNERS[from + 2]], mountain: true, words }
}

fn corner(index: usize) -> Crease {
    let ends = [1, 3].map(|step| (CORNERS[index] + CORNERS[(index + step) % 4]) * 0.5);
    Crease { ends, mountain: true, words: format!("that takes the {} corner to the centre", CORNER_NAMES[index]) }
}
