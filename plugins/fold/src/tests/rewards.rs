use std::collections::BTreeSet;

use rollout_plugin::{FailureKind, Prompt, Split};

use super::*;
use crate::tasks::Wording;

const HALF: Crease = (0.0, 0.5, 1.0, 0.5, "V");

fn task(target: &[Crease]) -> Task {
    Task::new("1", "Fold.").with_column("target", list(target))
}

fn reward(target: &[Crease], reply: &str) -> f64 {
    scored(&task(target), reply).value.unwrap()
}

#[test]
fn right_answers_score_in_full_however_they_are_written() {
    let right = reply(&[HALF]);
    let file = json!({
        "vertices_coords": [[-200, -200], [200, -200], [200, 200], [-200, 200], [-200, 0], [200, 0]],
        "edges_vertices": [[0, 1], [1, 2], [2, 3], [3, 0], [4, 5]],
        "edges_assignment": ["B", "B", "B", "B", "V"],
    });
    let in_space = |lift: fn(f64, f64) -> [f64; 3]| {
        let flat = file["vertices_coords"].as_array().unwrap();
        let mut file = file.clone();
        file["vertices_coords"] =
            flat.iter().map(|v| json!(lift(v[0].as_f64().unwrap(), v[1].as_f64().unwrap()))).collect();
        file.to_string()
    };
    for text in [
        reply(&[(0.0, 0.5, 0.5, 0.5, "V"), (1.0, 0.5, 0.5, 0.5, "V")]),
        reply(&[(0.0, 0.5, 0.7, 0.5, "V"), (0.2, 0.5, 1.0, 0.5, "V")]),
        format!("Use <folds>…</folds>: {}", right.replace("folds", "FOLDS")),
        format!("<think>{}</think>{right}", reply(&[horizontal(0.2, "M")])),
        format!("<folds>\n```json\n{}\n```\n</folds>", list(&[HALF])),
        format!("Here {{it}} is:\n```json\n{file:#}\n```"),
        format!("<folds>{file}</folds>"),
        right.replace("</folds>", ""),
        in_space(|x, y| [x, y, 1e-17 * x]),
        in_space(|x, y| [x, 7.5, y]),
        in_space(|x, y| [0.0, x, y]),
    ] {
        assert_eq!(reward(&[HALF], &text), 1.0, "{text}");
    }
    for target in [file.clone(), file.to_string().into()] {
        assert_eq!(scored(&Task::new("1", "").with_column("target", target), &right).value, Some(1.0));
    }
    let thirds = [horizontal(1.0 / 3.0, "V"), horizontal(2.0 / 3.0, "V")];
    for (low, high) in [(0.33, 0.67), (0.333, 0.666), (0.3334, 0.6666)] {
        assert_eq!(reward(&thirds, &reply(&[horizontal(low, "V"), horizontal(high, "V")])), 1.0);
    }
}

#[test]
fn replies_without_one_valid_pattern_score_nothing() {
    let right = reply(&[HALF]);
    for text in [
        String::new(),
        "<folds></folds>".into(),
        "<folds>[]</folds>".into(),
        format!("<think>{right}"),
        format!("{right}{}", reply(&[horizontal(0.5, "M")])),
        right.replace("1.0", "true"),
        reply(&[HALF, horizontal(0.5, "M")]),
        reply(&[(-1.0, 0.5, 2.0, 0.5, "V")]),
        reply(&[HALF, horizontal(0.2, "X")]),
        reply(&[HALF, (0.3, 0.3, 0.3, 0.3, "M")]),
        reply(&[HALF, horizontal(0.0, "M")]),
    ] {
        assert_eq!((reward(&[HALF], &text), untargeted(&text).value), (0.0, Some(0.0)), "{text}");
    }
    assert_eq!(reward(&[HALF], &reply(&[HALF; 9])), 0.0);
    let prompt = format!("Fold in half. For example: {right}");
    assert_eq!(scored(&Task::new("1", prompt.as_str()), &prompt).value, Some(0.0));
}

#[test]
fn the_opposite_kind_scores_nothing() {
    assert_eq!(reward(&[HALF], &reply(&[horizontal(0.5, "M")])), 0.0);
}

#[test]
fn only_the_target_may_leave_a_kind_open() {
    let open = json!({"vertices_coords": [[0, 0.5], [1, 0.5]], "edges_vertices": [[0, 1]], "edges_assignment": ["U"]});
    let task = Task::new("1", "Fold.").with_column("target", open.clone());
    for text in [reply(&[HALF]), reply(&[horizontal(0.5, "M")]), open.to_string()] {
        assert_eq!(scored(&task, &text).value, Some(1.0), "{text}");
    }
    assert_eq!(reward(&[HALF], &open.to_string()), 0.0);
}

#[test]
fn one_reply_of_many_lines_completes_no_target() {
    let lines = [(0.225, "V"), (0.3333, "V"), (0.4, "M"), (0.5, "V"), (0.6667, "V"), (0.775, "M")];
    let shotgun = reply(&lines.map(|(y, kind)| horizontal(y, kind)));
    for target in [
        &[(0.5, "V")][..],
        &[(1.0 / 3.0, "V"), (2.0 / 3.0, "V")],
        &[(0.25, "V"), (0.5, "M"), (0.75, "V")],
        &[(0.2, "V"), (0.4, "M"), (0.6, "V"), (0.8, "M")],
    ] {
        let target: Vec<_> = target.iter().map(|&(y, kind)| horizontal(y, kind)).collect();
        assert_eq!(reward(&target, &reply(&target)), 1.0);
        assert!(reward(&target, &shotgun) <= 0.2);
    }
    assert!(reward(&[HALF], &reply(&[horizontal(0.495, "V"), horizontal(0.505, "V")])) < 0.4);
}

#[test]
fn stubs_and_closed_triangles_do_not_fold() {
    let triangle = [(0.4, 0.5, 0.6, 0.5, "V"), (0.6, 0.5, 0.5, 0.7, "V"), (0.5, 0.7, 0.4, 0.5, "V")];
    for cheat in
        [&triangle[..], &[(0.47, 0.5, 0.53, 0.5, "V")], &[(0.0, 0.5, 0.5, 0.5, "V"), (0.5, 0.5, 1.0, 0.5, "M")]]
    {
        let score = scored(&task(&[HALF]), &reply(cheat));
        assert_eq!(score.metric("flat_foldable"), Some(0.0));
        assert!(score.value.unwrap() < 0.1, "{score:?}");
    }
}

#[test]
fn part_of_the_target_earns_part_of_the_reward() {
    let score = scored(&task(&[HALF, horizontal(0.25, "M")]), &reply(&[HALF]));
    assert_eq!((score.value, score.metric("progress"), score.metric("economy")), (Some(0.3), Some(0.5), Some(1.0)));
}

#[test]
fn a_line_through_a_vertex_is_joined_to_it() {
    let cross = [(0.5, 0.0, 0.5, 0.5, "M"), (0.5, 0.5, 0.5, 1.0, "V"), HALF];
    assert_eq!(untargeted(&reply(&cross)).value, Some(1.0));
}

#[test]
fn a_bad_target_or_level_is_reported() {
    for target in [json!([]), json!("half"), json!({"vertices_coords": []})] {
        let failure = Fold::default().score(&Task::new("1", "").with_column("target", target), &Rollout::new(""));
        assert_eq!(failure.unwrap_err().kind, FailureKind::Task);
    }
    assert_eq!(Fold::describe(&Fold { level: 4, ..Fold::default() }).unwrap_err().kind, FailureKind::Config);
}

#[test]
fn every_task_is_distinct_and_solved_by_the_coordinates_in_its_prompt() {
    let mut seen = BTreeSet::new();
    for (level, counts) in [(1, [52, 12]), (2, [262, 66]), (3, [544, 136])] {
        for (split, count) in [Split::Train, Split::Eval].into_iter().zip(counts) {
            let [verbal, exact] = [Wording::Verbal, Wording::Coordinates].map(|prompts| Fold { level, prompts });
            assert_eq!(verbal.task_count(split), Ok(count));
            for index in 0..count {
                let task = verbal.task(split, index).unwrap();
                let (Prompt::Chat(words), Prompt::Chat(numbers)) =
                    (&task.prompt, exact.task(split, index).unwrap().prompt)
                else {
                    panic!("a prompt is a chat");
                };
                let words = &words[0].content;
                let numbers = &numbers[0].content;
                let crease = |line: &str| {
                    let n: Vec<f64> = line.split(['(', ',', ')']).filter_map(|part| part.trim().parse().ok()).collect();
                    (n[0], n[1], n[2], n[3], if line.contains("mountain") { "M" } else { "V" })
                };
                let creases: Vec<_> = numbers.lines().filter(|line| line.starts_with('-')).map(crease).collect();
                let score = scored(&task, &reply(&creases));
                assert_eq!((score.value, score.metric("flat_foldable")), (Some(1.0), Some(1.0)), "{words} {score:?}");
                assert_eq!(scored(&task, words).value, Some(0.0));
                assert!(seen.insert(words.clone()), "{words}");
            }
        }
    }
}

#[test]
fn no_reply_panics() {
    let mut random = Random(1);
    let places = [0.0, 1.0, 0.0, 1.0, 0.5, 0.5, 0.25, 0.5004, 0.502, 0.999, 1e-300, 1.0005];
    let scraps = ["<folds>", "</folds>", "{\"", "[", "é", "İ", "1e308", "-1e308", "</think>", "\"", "99", ""];
    for _ in 0..3000 {
        let count = random.below(7);
        let vertices: Vec<_> = (0..8).map(|_| [random.pick(&places), random.pick(&places)]).collect();
        let edges: Vec<_> = (0..count).map(|_| [random.below(8), random.below(8)]).collect();
        let letters: Vec<_> = (0..count).map(|_| random.pick(&["M", "V", "B", "B", "F", "U"])).collect();
        let crease =
            |&[a, b]: &[usize; 2]| (vertices[a][0], vertices[a][1], vertices[b][0], vertices[b][1], ["M", "V"][a % 2]);
        let file = json!({"vertices_coords": vertices, "edges_vertices": edges, "edges_assignment": letters});
        for mut text in [file.to_string(), reply(&edges.iter().map(crease).collect::<Vec<_>>())] {
            match random.below(4) {
                0 => text.insert_str(random.below(text.len()), random.pick(&scraps)),
                1 => text = text.replacen("0.25", random.pick(&scraps), 2),
                _ => {}
            }
            untargeted(&text);
            reward(&[HALF], &text);
        }
    }
    for piece in ["[", "{\"a\":", "<folds>", "</folds>", "{\"vertices_coords\":"] {
        assert_eq!(untargeted(&format!("<folds>{}\"vertices_coords\"</folds>", piece.repeat(50_000))).value, Some(0.0));
    }
}
