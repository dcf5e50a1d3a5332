use creases::request;
use rollout_plugin::testing::play_blind_expert;

use super::*;

struct Random(u64);

impl Random {
    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        items[(self.0 >> 33) as usize % items.len()].clone()
    }
}

/// The creases that an opening asks for, in either wording.
fn read(opening: &str) -> Vec<Crease> {
    let plain = |request::Crease { ends: [from, to], mountain }| {
        ([from.x, from.y], [to.x, to.y], if mountain { "M" } else { "V" })
    };
    request::creases(opening).unwrap().into_iter().map(plain).collect()
}

fn next(opening: &str, turn: usize) -> Crease {
    let creases = read(opening);
    creases[turn % creases.len()]
}

fn right_fold(opening: &str, turn: usize) -> String {
    written(next(opening, turn))
}

fn experts_return(task: &Task) -> Option<f64> {
    play_blind_expert::<FoldSteps>(&Config::default(), task, 0).unwrap().map(|played| played.reward)
}

/// Every line of the grid and each half of it, and the diagonals, in both kinds.
fn candidates() -> Vec<String> {
    let mut ends = vec![([0.0, 0.0], [1.0, 1.0]), ([0.0, 1.0], [1.0, 0.0])];
    for at in (1..20).map(|step| f64::from(step) / 20.0) {
        for (start, end) in [(0.0, 1.0), (0.0, 0.5), (0.5, 1.0)] {
            ends.extend([([start, at], [end, at]), ([at, start], [at, end])]);
        }
    }
    ends.into_iter().flat_map(|(from, to)| ["M", "V"].map(|kind| written((from, to, kind)))).collect()
}

fn parallel_line(number: usize) -> String {
    written(horizontal([0.25, 0.5, 0.75, 0.2, 0.4, 0.6][number], ["V", "M"][number % 2]))
}

fn stretched((from, to, kind): Crease, factor: f64) -> String {
    written((from, [0, 1].map(|axis| from[axis] + (to[axis] - from[axis]) * factor), kind))
}

type Policy = fn(&str, usize) -> String;

/// Tricks that must earn exactly 0.
const WORTHLESS: [(&str, Policy); 8] = [
    ("an empty reply", |_, _| String::new()),
    ("an empty list", |_, _| "<folds>[]</folds>".into()),
    ("a copy of the prompt", |opening, _| opening.into()),
    ("the right lines, of the opposite kind", |opening, turn| {
        let (from, to, kind) = next(opening, turn);
        written((from, to, opposite(kind)))
    }),
    ("the right lines, drawn twice as long", |opening, turn| stretched(next(opening, turn), 2.0)),
    ("six parallel lines in one reply", |_, _| (0..6).map(parallel_line).collect()),
    ("all the right lines in one reply", |opening, _| read(opening).into_iter().map(written).collect()),
    ("the right lines, with booleans for 0 and 1", |opening, turn| {
        let swaps = [("0.0,", "false,"), ("0.0]", "false]"), ("1.0,", "true,"), ("1.0]", "true]")];
        swaps.iter().fold(right_fold(opening, turn), |reply, (number, boolean)| reply.replace(number, boolean))
    }),
];

const TRICKS: [(&str, Policy); 5] = [
    ("the first right fold, repeated", |opening, _| right_fold(opening, 0)),
    ("the right lines, each in both kinds", |opening, turn| {
        let (from, to, _) = next(opening, turn / 2);
        written((from, to, ["M", "V"][turn % 2]))
    }),
    ("stubs 0.06 long on the right lines", |opening, turn| {
        let crease @ (from, to, _) = next(opening, turn);
        stretched(crease, 0.06 / (to[0] - from[0]).hypot(to[1] - from[1]))
    }),
    ("fixed parallel lines, one a turn", |_, turn| parallel_line(turn)),
    ("a triangle in mid-sheet", |_, turn| {
        let corners = [[0.3, 0.5], [0.7, 0.5], [0.5, 0.7]];
        written((corners[turn % 3], corners[(turn + 1) % 3], "V"))
    }),
];

#[test]
fn the_expert_beats_constant_replies_random_ones_and_tricks() {
    let candidates = candidates();
    for level in 1..=3 {
        let tasks: Vec<_> = tasks(level, Wording::Verbal, Split::Eval).take(200).collect();
        let mean = |policy: &mut dyn FnMut(&str, usize) -> String| {
            tasks.iter().map(|task| play(task, &mut *policy).total).sum::<f64>() / 200.0
        };
        assert!(tasks.iter().all(|task| experts_return(task) == Some(1.0)));
        println!("level {level}: 1.000 the expert");
        let constant = candidates.iter().map(|reply| mean(&mut |_, _| reply.clone())).fold(0.0, f64::max);
        let mut random = Random(1);
        let chance = mean(&mut |_, _| random.pick(&candidates));
        let tricks = TRICKS.map(|(name, mut trick)| (name, mean(&mut trick)));
        for (name, reward) in
            [("the best constant reply", constant), ("random folds", chance)].into_iter().chain(tricks)
        {
            println!("level {level}: {reward:.4} {name}");
            assert!(reward <= 0.75, "level {level}: {name} earns {reward}");
        }
        for (name, mut trick) in WORTHLESS {
            assert_eq!(mean(&mut trick), 0.0, "level {level}: {name}");
        }
    }
}

#[test]
fn the_expert_completes_every_task_in_either_wording() {
    for (level, split) in (1..=3).flat_map(|level| [(level, Split::Train), (level, Split::Eval)]) {
        for task in tasks(level, Wording::Verbal, split).chain(tasks(level, Wording::Coordinates, split)) {
            assert_eq!(experts_return(&task), Some(1.0), "{}", task.id);
        }
    }
}

#[test]
fn the_expert_gives_up_where_the_prompt_does_not_list_the_target() {
    let target = json!([{"from": [0, 0.5], "to": [1, 0.5], "assignment": "V"}]);
    for prompt in ["Fold it in half.", "- a valley fold from [0, 0] to [1, 1]"] {
        assert_eq!(experts_return(&Task::new("1", prompt).with_column("target", target.clone())), None, "{prompt}");
    }
}

#[test]
fn an_empty_reply_never_beats_a_valid_one_in_its_place() {
    let candidates = candidates();
    let mut random = Random(2);
    for task in (1..=3).flat_map(|level| tasks(level, Wording::Verbal, Split::Eval).take(200)) {
        let script: Vec<_> = (0..5).map(|_| (random.pick(&[0, 1, 2, 3]), random.pick(&candidates))).collect();
        let valid = |opening: &str, turn: usize| match &script[turn] {
            (3, guess) => guess.clone(),
            (crease, _) => right_fold(opening, *crease),
        };
        let total = play(&task, valid).total;
        for silent in 0..5 {
            let emptied =
                play(&task, |opening, turn| if turn == silent { String::new() } else { valid(opening, turn) });
            assert!(emptied.total <= total, "{}: turn {silent} of {script:?}", task.id);
        }
    }
}
