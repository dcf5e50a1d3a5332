use serde_json::json;

use super::*;

/// A step's reward, entropy, share of groups with equal rewards, and share of completions that were cut off.
type Figures = [f64; 4];

fn step(health: &mut Health, step: u64, [reward, entropy, flat, cut_off]: Figures) -> Vec<String> {
    let metrics = [
        ("reward", 2.0 * reward),
        ("pass_rate", reward),
        ("entropy", entropy),
        ("frac_reward_zero_std", flat),
        ("completions/clipped_ratio", cut_off),
        ("dropped_groups", 0.0),
        ("update_skipped", 0.0),
    ];
    let metrics = metrics.map(|(name, value)| (name.to_owned(), value)).into();
    health.after_step(
        &StepReport { step, is_supervised: false, metrics, plugins: Vec::new(), samples: Vec::new() },
        &LossSettings::default(),
        &|_| "The cause.".into(),
    )
}

/// The steps, of 200, that get a warning with these words.
fn warned(words: &str, figures: impl Fn(u64) -> Figures) -> Vec<u64> {
    let mut health = Health::default();
    (1..=200).filter(|&n| step(&mut health, n, figures(n)).iter().any(|text| text.contains(words))).collect()
}

fn evaluation(reward: f64) -> Evaluation {
    let interval = [reward - 0.1, reward + 0.1];
    let scores = json!({"reward": reward, "reward_interval": interval, "metrics": {}, "tasks": 100, "unscored": 0});
    serde_json::from_value(scores).unwrap()
}

#[test]
fn a_run_that_learns_and_solves_its_tasks_gets_no_warning() {
    let learning = |n: u64| match n {
        ..30 => [n as f64 / 30.0, 1.0 / n as f64, if n.is_multiple_of(7) { 1.0 } else { 0.25 }, 0.9],
        _ => [1.0, 0.001, 1.0, 0.9],
    };
    assert_eq!(warned("", learning), [0; 0]);
}

#[test]
fn equal_rewards_are_reported_from_the_start_or_once_they_last() {
    assert_eq!(warned("the same reward. The cause.", |_| [1.0, 1.0, 1.0, 0.0]), [1, 10, 100]);
    assert_eq!(warned("the same reward", |n| [0.3, 1.0, f64::from(n > 20), 0.0]), [23, 32, 122]);
    assert_eq!(warned("and most were cut off", |_| [0.0, 1.0, 1.0, 0.8]), [1, 10, 100]);
}

#[test]
fn cut_off_completions_are_reported_once_they_last() {
    assert_eq!(warned("most completions were cut off", |_| [0.2, 1.0, 0.0, 0.6]), [10, 100]);
    assert_eq!(warned("", |n| [0.2, 1.0, 0.0, if n.is_multiple_of(9) { 0.4 } else { 0.6 }]), [0; 0]);
}

#[test]
fn entropy_collapses_only_from_a_height_and_with_equal_rewards() {
    let falling = |flat| move |n| [0.3, if n < 11 { 1.0 } else { 0.02 }, flat, 0.0];
    assert_eq!(warned("entropy has collapsed, from 1.00 to 0.020", falling(0.75)), [15, 150]);
    assert_eq!(warned("", falling(0.25)), [0; 0]);
    assert_eq!(warned("", |_| [0.3, 0.02, 0.75, 0.0]), [0; 0]);
}

#[test]
fn held_out_reward_must_clearly_fall_while_training_reward_clearly_rises() {
    let warnings = |slope: f64, held_out: [f64; 3]| {
        let mut health = Health::default();
        let mut warnings = health.after_evaluation(0, &evaluation(held_out[0]));
        for n in 1..=200 {
            step(&mut health, n, [0.1 + slope * n as f64 + 0.05 * (n % 2) as f64, 1.0, 0.0, 0.0]);
            if n.is_multiple_of(100) {
                warnings.extend(health.after_evaluation(n, &evaluation(held_out[n as usize / 100])));
            }
        }
        assert!(health.rewards.len() <= WINDOW && health.best.unwrap().rewards.len() <= WINDOW);
        warnings.concat()
    };
    let said = warnings(0.003, [0.3, 0.6, 0.4]);
    assert!(said.contains("from step 100 to step 200") && said.contains("fell from 0.600 to 0.400"), "{said}");
    assert_eq!(warnings(0.003, [0.3, 0.6, 0.5]), "");
    assert_eq!(warnings(0.003, [0.3, 0.6, 0.9]), "");
    assert_eq!(warnings(0.0001, [0.3, 0.6, 0.4]), "");
}

#[test]
fn rewards_are_not_compared_across_a_swap() {
    for swaps in [false, true] {
        let mut health = Health::default();
        health.after_evaluation(0, &evaluation(0.9));
        if swaps {
            health.forget_rewards();
        }
        (1..=20).for_each(|n| drop(step(&mut health, n, [0.01 * n as f64, 1.0, 0.0, 0.0])));
        assert_eq!(health.after_evaluation(20, &evaluation(0.2)).is_empty(), swaps);
    }
}
