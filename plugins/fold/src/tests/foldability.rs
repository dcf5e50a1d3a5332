use std::fs;
use std::path::Path;

use super::*;

fn verdict(reply: &str) -> Option<bool> {
    untargeted(reply).metric("flat_foldable").map(|value| value == 1.0)
}

/// Tries every stacking of a strip's panels, given each panel's two ends once folded.
fn strip_folds(ends: &[i32], kinds: &[&str], heights: &mut Vec<usize>) -> bool {
    let panels = ends.len() - 1;
    if heights.len() < panels {
        return (0..panels).any(|height| {
            if heights.contains(&height) {
                return false;
            }
            heights.push(height);
            let rises = |i: usize| (heights[i + 1] > heights[i]) == ((kinds[i] == "V") == i.is_multiple_of(2));
            let folds = (0..heights.len() - 1).all(rises) && strip_folds(ends, kinds, heights);
            heights.pop();
            folds
        });
    }
    (0..panels - 1).all(|i| {
        let inside = |panel: usize| (heights[panel] > heights[i]) != (heights[panel] > heights[i + 1]);
        let at = ends[i + 1];
        let pierced = (0..panels).any(|p| inside(p) && (ends[p] - at) * (ends[p + 1] - at) < 0);
        let crossed = (i + 2..panels - 1).step_by(2).any(|j| ends[j + 1] == at && inside(j) != inside(j + 1));
        !pierced && !crossed
    })
}

#[test]
fn strips_get_the_verdict_of_trying_every_stacking() {
    let mut random = Random(2);
    let mut counts = [0, 0];
    for _ in 0..500 {
        let widths: Vec<_> = (0..3 + random.below(5)).map(|_| 1 + random.below(3) as i32).collect();
        let kinds: Vec<_> = widths[1..].iter().map(|_| random.pick(&["M", "V"])).collect();
        let mut ends = vec![0];
        for (i, width) in widths.iter().enumerate() {
            ends.push(ends[i] + if i % 2 == 0 { *width } else { -width });
        }
        let length = |panels: usize| f64::from(widths[..panels].iter().sum::<i32>());
        let creases: Vec<_> =
            (1..).zip(&kinds).map(|(i, kind)| horizontal(length(i) / length(widths.len()), kind)).collect();
        let expected = strip_folds(&ends, &kinds, &mut Vec::new());
        assert_eq!(verdict(&reply(&creases)), Some(expected), "{widths:?} {kinds:?}");
        // A flat edge divides the faces and changes nothing.
        let mut vertices: Vec<_> = creases.iter().flat_map(|c| [[0.0, c.1], [1.0, c.1]]).collect();
        let flat = (1 + random.below(length(widths.len()) as usize - 1)) as f64 / length(widths.len());
        vertices.extend([[0.0, flat], [1.0, flat], [0.5, 0.0], [0.5, 1.0]]);
        let edges: Vec<_> = (0..vertices.len() / 2).map(|i| [2 * i, 2 * i + 1]).collect();
        let letters = [&kinds[..], &["F", "F"]].concat();
        let file = json!({"vertices_coords": vertices, "edges_vertices": edges, "edges_assignment": letters});
        assert_eq!(verdict(&file.to_string()), Some(expected), "{file}");
        // Nor do notches, holes and loose flat edges, while the panels still overlap elsewhere.
        let mut vertices = vertices[..2 * kinds.len()].to_vec();
        let mut edges = edges[..kinds.len()].to_vec();
        let mut letters = kinds.clone();
        let x = 0.2 + random.below(50) as f64 / 100.0;
        let y = (random.below(length(widths.len()) as usize) as f64 + 0.3) / length(widths.len());
        let notched = [[0.0, 0.0], [0.3, 0.0], [x / 4.0 + 0.3, 0.03], [0.6, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]];
        let island = [[x, y + 0.02], [x + 0.1, y + 0.02], [x, y + 0.03]];
        for (ring, letter) in [(&notched[..], "B"), (&island, random.pick(&["B", "F"]))] {
            edges.extend((0..ring.len()).map(|i| [vertices.len() + i, vertices.len() + (i + 1) % ring.len()]));
            letters.extend(vec![letter; ring.len()]);
            vertices.extend(ring);
        }
        let file = json!({"vertices_coords": vertices, "edges_vertices": edges, "edges_assignment": letters});
        assert_eq!(verdict(&file.to_string()), Some(expected), "{file}");
        counts[usize::from(expected)] += 1;
    }
    assert!(counts.iter().all(|&count| count > 50), "{counts:?}");
}

#[test]
fn each_vertex_rule_is_reported_apart() {
    let vertex = |ends: [(f64, f64); 4], kinds: [&'static str; 4]| {
        let creases: Vec<_> = ends.into_iter().zip(kinds).map(|((x, y), kind)| (0.5, 0.5, x, y, kind)).collect();
        let score = untargeted(&reply(&creases));
        ["kawasaki", "maekawa", "blb", "flat_foldable"].map(|name| score.metric(name).unwrap())
    };
    let sectors_45_90_135_90 = [(1.0, 0.5), (1.0, 1.0), (0.0, 1.0), (0.5, 0.0)];
    assert_eq!(vertex(sectors_45_90_135_90, ["M", "V", "V", "V"]), [1.0, 1.0, 1.0, 1.0]);
    assert_eq!(vertex(sectors_45_90_135_90, ["M", "V", "M", "V"]), [1.0, 0.0, 1.0, 0.0]);
    assert_eq!(vertex(sectors_45_90_135_90, ["V", "V", "M", "V"]), [1.0, 1.0, 0.0, 0.0]);
    assert_eq!(vertex([(1.0, 0.5), (1.0, 1.0), (0.0, 1.0), (0.51, 0.0)], ["M", "V", "V", "V"]), [0.0, 1.0, 1.0, 0.0]);
}

/// A square grid, folded as an accordion one way and then the other.
fn map(side: usize) -> String {
    let mut vertices = Vec::new();
    let mut edges = Vec::new();
    let mut letters = Vec::new();
    for (x, y) in (0..=side).flat_map(|y| (0..=side).map(move |x| (x, y))) {
        for (along, line, step, parity) in [(x, y, 1, x + y), (y, x, side + 1, x)] {
            if along < side {
                edges.push([vertices.len(), vertices.len() + step]);
                letters.push(if line % side == 0 { "B" } else { ["M", "V"][parity % 2] });
            }
        }
        vertices.push([x, y]);
    }
    json!({"vertices_coords": vertices, "edges_vertices": edges, "edges_assignment": letters}).to_string()
}

#[test]
fn a_stack_of_196_faces_is_decided_and_one_past_the_budget_is_not() {
    assert_eq!(verdict(&map(14)), Some(true));
    let score = untargeted(&map(44));
    assert_eq!((score.value, score.metric("flat_foldable")), (Some(0.3), None));
    assert!(score.note.unwrap().contains("budget"));
}

#[test]
fn published_patterns_get_their_known_verdicts() {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/fold");
    if !data.is_dir() {
        return eprintln!("skipping Flat-Folder's patterns: there is no {}", data.display());
    }
    for (folder, expected) in [("foldable", true), ("unfoldable", false)] {
        let paths: Vec<_> = fs::read_dir(data.join(folder)).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert!(!paths.is_empty());
        for path in paths {
            let score = untargeted(&fs::read_to_string(&path).unwrap());
            assert_eq!(score.metric("flat_foldable"), Some(f64::from(expected)), "{path:?} {score:?}");
            let mut file: Value = serde_json::from_str(&fs::read_to_string(&path).unwrap()).unwrap();
            for number in
                file["vertices_coords"].as_array_mut().unwrap().iter_mut().flat_map(|v| v.as_array_mut().unwrap())
            {
                *number = ((number.as_f64().unwrap() * 1e4).round() / 1e4).into();
            }
            assert_ne!(verdict(&file.to_string()), Some(!expected), "{path:?}, rounded to four decimals");
            if ["Bad_Twist", "fish_base"].iter().any(|name| path.to_string_lossy().contains(name)) {
                assert!(score.note.unwrap().contains("no layer order"));
            }
        }
    }
}
