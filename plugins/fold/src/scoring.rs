//! Judges a pattern, and turns the findings into a reward.

use creases::budget::Budget;
use creases::coverage::Coverage;
use creases::graph::Graph;
use creases::pattern::Pattern;
use rollout_plugin::Score;

use crate::folded::Folded;
use crate::{layers, vertex_rules};

/// The most that a pattern earns without completing the task.
const PARTIAL_CREDIT: f64 = 0.6;
const RULES: [&str; 3] = ["kawasaki", "maekawa", "blb"];

pub struct Target {
    pattern: Pattern,
    graph: Graph,
}

impl Target {
    pub fn new(pattern: Pattern) -> Result<Self, String> {
        if pattern.creases().next().is_none() {
            return Err("it has no creases".into());
        }
        Ok(Self { graph: Graph::new(&pattern, &mut Budget::default())?, pattern })
    }

    /// Leaves room to draw every edge in two pieces.
    pub fn fold_limit(&self) -> usize {
        self.graph.spokes.iter().flatten().filter(|spoke| spoke.kind.is_folded()).count().max(8)
    }
}

/// The score of a reply that has no pattern to judge.
pub fn rejected(why: &str, has_target: bool) -> Score {
    let matching: &[&str] = if has_target { &["progress", "economy"] } else { &[] };
    let names = RULES.iter().chain(matching).chain(&["completion"]);
    names.fold(Score::new(0.0).with_note(why), |score, name| score.with_metric(*name, 0.0))
}

pub fn score(pattern: &Pattern, target: Option<&Target>) -> Result<Score, String> {
    let budget = &mut Budget::default();
    let creases = pattern.creases().count();
    let graph = match target {
        Some(target) if creases > target.fold_limit() => {
            return Err(format!("there are {creases} folds, and the limit is {}", target.fold_limit()));
        }
        Some(target) => Graph::new(&pattern.on_sheet_of(&target.pattern), budget)?,
        None => Graph::new(pattern, budget)?,
    };
    let coverage = target.map(|target| Coverage::new(&graph, &target.graph, budget)).transpose()?;
    let rules = vertex_rules::check(&graph);
    let local: f64 = rules.shares.iter().product();
    let (foldable, mut note) = match rules.breach {
        Some(breach) => (Some(false), format!("it cannot fold flat: {breach}")),
        None => match Folded::new(graph, budget).and_then(|folded| layers::can_be_ordered(&folded, budget)) {
            Ok(false) if local < 1.0 => (Some(false), "it cannot fold flat: no layer order exists".into()),
            _ if local < 1.0 => (None, "undecided: a vertex rule fails by no more than rounding could explain".into()),
            Ok(true) => (Some(true), "it folds flat".into()),
            Ok(false) => (Some(false), "it cannot fold flat: the vertex rules hold, but no layer order exists".into()),
            Err(why) => (None, format!("undecided: the vertex rules hold, but {why}")),
        },
    };

    let soundness = if foldable == Some(true) { 1.0 } else { local / 2.0 };
    let (complete, partial) = match &coverage {
        _ if creases == 0 => {
            note = "the pattern has no creases".into();
            (false, 0.0)
        }
        Some(matched @ Coverage { progress, economy }) => {
            let found = 100.0 * progress;
            let useful = 100.0 * economy;
            note += &format!("; {found:.1}% of the target is drawn, and {useful:.1}% of the drawing is in the target");
            let complete = matched.is_complete() && foldable.unwrap_or(local == 1.0);
            (complete, progress * economy * (1.0 + soundness) / 2.0)
        }
        None => (foldable == Some(true), soundness),
    };

    let score = Score::new(if complete { 1.0 } else { PARTIAL_CREDIT * partial }).with_note(note);
    let metrics = (RULES.into_iter().zip(rules.shares))
        .chain(coverage.into_iter().flat_map(|matched| [("progress", matched.progress), ("economy", matched.economy)]))
        .chain([("completion", f64::from(complete))])
        .chain(foldable.map(|foldable| ("flat_foldable", f64::from(foldable))));
    Ok(metrics.fold(score, |score, (name, value)| score.with_metric(name, value)))
}
