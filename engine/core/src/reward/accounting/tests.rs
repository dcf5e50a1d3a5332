use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::algo::advantages::advantages;
use crate::config::{Aggregation, LossSettings, RewardScaling};
use crate::train::tests::task;
use crate::types::{Failure, FailureKind, Group, Score};

/// `None` is a failed call.
fn outcomes(scores: &[Option<f64>]) -> Outcomes {
    let result = |score: &Option<f64>| score.map(Score::new).ok_or(Failure::new(FailureKind::Plugin, "failed"));
    scores.iter().map(result).map(Outcome::new).collect()
}

fn advantages_of(group: &[Outcomes], rewards: &[RewardSpec], settings: &LossSettings) -> Vec<f64> {
    let group = Group { task: task("a").into(), trajectories: vec![], rollouts: vec![], outcomes: group.to_vec() };
    advantages(&[group], rewards, settings).remove(0)
}

#[test]
fn raising_on_wrong_replies_gives_the_advantages_of_scoring_them_0() {
    let rewards = RewardSpec::weighted(&[1.0, 0.1]);
    let group =
        |wrong| [(Some(1.0), 0.0), (wrong, 1.0), (wrong, 0.5), (Some(1.0), 0.2)].map(|(a, b)| outcomes(&[a, Some(b)]));
    let [raising, zero] =
        [None, Some(0.0)].map(|wrong| advantages_of(&group(wrong), &rewards, &LossSettings::default()));
    assert!(raising == zero && raising[0] > 0.0, "{raising:?}");
}

#[test]
fn a_policy_may_leave_the_completion_out_or_state_a_score() {
    let group = [outcomes(&[Some(2.0), Some(1.0)]), outcomes(&[None, Some(5.0)])];
    let scores = |policy| {
        let mut rewards = RewardSpec::weighted(&[2.0, 1.0]);
        rewards[0].on_failure = policy;
        let accounting = Accounting::within(&group, &rewards);
        (accounting.scores_for_advantages(&group).remove(1), accounting.reward(&group[1]))
    };
    assert_eq!(scores(OnFailure::Skip), (vec![None, None], Some(5.0)));
    assert_eq!(scores(OnFailure::Value(-1.0)), (vec![Some(-1.0), Some(5.0)], Some(3.0)));
}

#[test]
fn a_failure_is_the_worst_score_that_is_declared_or_seen() {
    let worst = |weight, declared, seen| {
        let mut rewards = RewardSpec::weighted(&[weight]);
        rewards[0].range = declared;
        Accounting::within(&[outcomes(&[seen])], &rewards).failure_score(0)
    };
    let declared = Some(ScoreRange { low: 1.0, high: 5.0 });
    assert_eq!([worst(1.0, None, None), worst(1.0, None, Some(0.7)), worst(1.0, None, Some(-3.0))], [0.0, 0.0, -6.0]);
    assert_eq!([worst(-1.0, None, Some(0.0)), worst(-1.0, None, Some(8.0))], [1.0, 8.0]);
    assert_eq!([worst(1.0, declared, Some(4.0)), worst(-1.0, declared, Some(4.0))], [1.0, 5.0]);
}

#[test]
fn a_broken_task_or_an_outage_drops_the_group_unless_the_plugin_only_reports() {
    for kind in [FailureKind::Task, FailureKind::Unavailable] {
        let mut group = [outcomes(&[Some(1.0), Some(1.0)]), outcomes(&[None, Some(2.0)])];
        group[1][0] = Outcome::new(Err(Failure::new(kind, "failed")));
        let with_weight =
            |weight| advantages_of(&group, &RewardSpec::weighted(&[weight, 1.0]), &LossSettings::default());
        assert_eq!(with_weight(1.0), [0.0; 2]);
        assert!(with_weight(0.0)[1] > 0.0);
    }
}

#[test]
fn no_metric_gains_by_a_failed_call() {
    let score = Score::new(1.0).with_metric("correct", 1.0).with_metric("bonus", 2.0).with_metric("penalty", -3.0);
    let all = [vec![Outcome::new(Ok(score))], outcomes(&[None])];
    let rewards = RewardSpec::weighted(&[1.0]);
    let metrics = Accounting::within(&all, &rewards).metrics(&all, &MetricFloors::among(&all));
    assert_eq!([metrics["0/correct"], metrics["0/bonus"], metrics["0/penalty"]], [0.5, 1.0, -3.0]);
}

#[test]
fn the_parts_that_did_not_fail_keep_their_metrics_and_order_the_failed_completions() {
    let failed = |format: f64| {
        let partial = serde_json::json!({"value": format, "metrics": {"format": format, "right": null}});
        let failure = serde_json::json!({"kind": "plugin", "message": "failed", "partial": partial});
        vec![Outcome::new(Err(serde_json::from_value(failure).unwrap()))]
    };
    let score = Score::new(2.5).with_metric("right", 2.0).with_metric("format", 0.0).with_metric("code", 0.5);
    let group = [vec![Outcome::new(Ok(score))], failed(0.0), failed(3.0), failed(1.0)];
    let rewards = RewardSpec::weighted(&[1.0]);
    let metrics = Accounting::within(&group, &rewards).metrics(&group, &MetricFloors::among(&group));
    assert_eq!([metrics["0/right"], metrics["0/format"], metrics["0/code"]], [0.5, 1.0, 0.5]);
    let advantages = advantages_of(&group, &rewards, &LossSettings::default());
    assert!([1, 3, 2, 0].map(|index| advantages[index]).is_sorted_by(|a, b| a < b), "{advantages:?}");
}

#[test]
fn fewer_failures_rank_higher_though_the_reward_gives_one_score_only() {
    let rewards = RewardSpec::weighted(&[1.0]);
    for best in [-1.0, 0.0] {
        let [earlier, later] = [None, Some(best)].map(|second| [Some(best), second].map(|it| vec![outcomes(&[it])]));
        let accounting = Accounting::within(earlier.iter().flatten(), &rewards);
        let rank = |groups: &[Vec<Outcomes>]| {
            RewardParts::of(groups.iter().map(Vec::as_slice), &accounting).unwrap().rank(&accounting)
        };
        assert!(rank(&later) > rank(&earlier));
        assert_eq!(accounting.unknown_ranges(earlier.iter().flatten()).len(), usize::from(best < 0.0));
        assert!(accounting.unknown_ranges(later.iter().flatten()).is_empty());
    }
}

#[test]
fn an_earlier_evaluation_does_not_stay_ahead_by_failing_or_by_an_outage() {
    let rewards = RewardSpec::weighted(&[1.0]);
    let later = [Some(-1.0), Some(-9.0)].map(|score| vec![outcomes(&[score])]);
    let accounting = Accounting::within(later.iter().flatten(), &rewards);
    for kind in [FailureKind::Timeout, FailureKind::Unavailable] {
        let earlier = [vec![outcomes(&[Some(-2.0)])], vec![vec![Outcome::new(Err(Failure::new(kind, "failed")))]]];
        let then = Accounting::within(earlier.iter().flatten(), &rewards);
        let parts = RewardParts::of(earlier.iter().map(Vec::as_slice), &then).unwrap();
        assert_eq!([parts.total(&then), parts.total(&accounting)], [-3.0, -10.0]);
    }
    assert_eq!(RewardParts::of(later.iter().map(Vec::as_slice), &accounting).unwrap().total(&accounting), -5.0);
}

fn groups() -> impl Strategy<Value = Vec<Vec<Option<f64>>>> {
    let score = prop::option::weighted(0.7, prop::sample::select(vec![-40.0, -1.0, 0.0, 0.0, 0.25, 1.0, 1.0, 7.0]));
    prop::collection::vec(prop::collection::vec(score, 2), 2..9)
}

fn weights() -> impl Strategy<Value = Vec<f64>> {
    prop::collection::vec(prop::sample::select(vec![-2.0, 0.01, 1.0, 30.0]), 2)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn more_failures_always_rank_lower(scores in groups(), weights in weights()) {
        let group = Vec::from_iter(scores.iter().map(|scores| outcomes(scores)));
        let failures = |completion: usize| scores[completion].iter().filter(|score| score.is_none()).count();
        for settings in [
            LossSettings::default(),
            LossSettings { scale_rewards: RewardScaling::None, ..LossSettings::default() },
            LossSettings { multi_objective_aggregation: Aggregation::NormalizeThenSum, ..LossSettings::default() },
        ] {
            let advantages = advantages_of(&group, &RewardSpec::weighted(&weights), &settings);
            for (a, b) in (0..group.len()).flat_map(|a| (0..group.len()).map(move |b| (a, b))) {
                prop_assert!(failures(a) <= failures(b) || advantages[a] < advantages[b], "{advantages:?}");
            }
        }
    }

    #[test]
    fn no_reward_rises_when_a_score_becomes_a_failure(scores in groups(), weights in weights()) {
        let rewards = RewardSpec::weighted(&weights);
        let group = Vec::from_iter(scores.iter().map(|scores| outcomes(scores)));
        let accounting = Accounting::within(&group, &rewards);
        for scores in &scores {
            prop_assert!(accounting.reward(&outcomes(&[None, scores[1]])) <= accounting.reward(&outcomes(scores)));
        }
    }
}
