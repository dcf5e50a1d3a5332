mod expert;
mod foldability;
mod rewards;

use rollout_plugin::{Plugin, Rollout, Score, Task};
use serde_json::{Value, json};

use crate::Fold;

type Crease = (f64, f64, f64, f64, &'static str);

fn list(creases: &[Crease]) -> Value {
    creases.iter().map(|(a, b, c, d, kind)| json!({"from": [a, b], "to": [c, d], "assignment": kind})).collect()
}

fn reply(creases: &[Crease]) -> String {
    format!("<folds>{}</folds>", list(creases))
}

fn horizontal(y: f64, kind: &'static str) -> Crease {
    (0.0, y, 1.0, y, kind)
}

fn scored(task: &Task, reply: &str) -> Score {
    let score = Fold::default().score(task, &Rollout::new(reply)).unwrap();
    assert!((0.0..=1.0).contains(&score.value.unwrap()), "{score:?}");
    assert!(score.metrics.iter().all(|(_, value)| (0.0..=1.0).contains(value)), "{score:?}");
    score
}

fn untargeted(reply: &str) -> Score {
    scored(&Task::new("1", "Fold."), reply)
}

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }
}
