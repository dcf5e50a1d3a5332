use std::collections::BTreeSet;

use rollout_policy::{Policy, Precision, Sequence};

use crate::support::*;

/// The real model's gradients are stored as sums, with random signs, of all their elements. That keeps distances.
pub fn sketch(name: &str, values: &[f32]) -> Vec<f32> {
    let mut buckets = [0.0f64; 64];
    for (index, (value, sign)) in values.iter().zip(noise(&format!("sign {name}"))).enumerate() {
        buckets[index % 64] += f64::from(if sign < 0.0 { -value } else { *value });
    }
    buckets.map(|sum| sum as f32).to_vec()
}

fn errors_against_peft(name: &str, precision: Precision) -> Errors {
    errors_of(name, Case::named(name).policy(precision, 2))
}

pub fn errors_of(name: &str, mut policy: Policy) -> Errors {
    let case = Case::named(name);
    let gaps = gaps(&case.accumulate(&mut policy, &case.batch, 1.0), &case.expected_log_probs());
    let mut ours = policy.gradients().unwrap();
    let theirs = expected_tensors(name);
    if case.model == REAL {
        ours.iter_mut().for_each(|(name, values)| *values = sketch(name, values));
    }
    let whole = |tensors: &Tensors| Vec::from_iter(tensors.values().flatten().copied());
    let errors = Errors {
        mean_log_prob: gaps.iter().sum::<f64>() / gaps.len() as f64,
        worst_log_prob: worst(gaps),
        whole_gradient: relative_error(&whole(&ours), &whole(&theirs)),
        worst_gradient: worst_relative_error(&ours, &theirs),
    };
    println!("{name}, {}: {errors:?}", policy.describe());
    errors
}

#[test]
fn f32_matches_peft_on_the_tiny_models() {
    for name in ["tiny", "ragged", "subset", "qwen3"] {
        let errors = errors_against_peft(name, Precision::F32);
        assert!(errors.worst_log_prob < 1e-3 && errors.worst_gradient < 1e-3);
    }
}

#[test]
fn f32_matches_peft_on_the_real_model() {
    let errors = errors_against_peft("real", Precision::F32);
    assert!(errors.worst_log_prob < 1e-3 && errors.worst_gradient < 1e-3);
}

#[test]
fn bf16_is_closer_to_f32_than_pytorchs_bf16() {
    for name in ["tiny", "ragged", "subset", "qwen3", "real"] {
        let ours = errors_against_peft(name, Precision::Bf16);
        let theirs = Case::named(name).bf16_errors;
        assert!(ours.mean_log_prob < theirs.mean_log_prob && ours.whole_gradient < theirs.whole_gradient);
        assert!(ours.worst_log_prob < theirs.worst_log_prob && ours.worst_gradient < theirs.worst_gradient);
    }
}

#[test]
fn the_gradient_is_the_same_however_the_batch_is_cut() {
    for name in ["tiny", "ragged", "qwen3"] {
        let case = Case::named(name);
        let cut_into = |size: usize| {
            let mut policy = case.policy(Precision::F32, 2);
            let log_probs = case.batch.chunks(size).flat_map(|rows| case.accumulate(&mut policy, rows, 1.0));
            (Vec::from_iter(log_probs), policy.gradients().unwrap())
        };
        // Alone in its pass, a sequence shares nothing.
        let (unshared_log_probs, unshared_gradients) = cut_into(1);
        for size in [2, 3, 4, 8] {
            let (log_probs, gradients) = cut_into(size);
            assert!(worst(gaps(&log_probs, &unshared_log_probs)) < 1e-4, "{name} in {size}s");
            assert!(worst_relative_error(&gradients, &unshared_gradients) < 1e-4, "{name} in {size}s");
        }
    }
}

#[test]
fn the_gradient_is_the_same_in_any_order() {
    let case = Case::named("ragged");
    for order in [[7, 6, 5, 4, 3, 2, 1, 0], [0, 4, 1, 5, 2, 6, 3, 7], [3, 2, 0, 1, 5, 4, 7, 6]] {
        let mut policy = case.policy(Precision::F32, 2);
        case.accumulate(&mut policy, &order.map(|index| case.batch[index].clone()), 1.0);
        assert!(worst_relative_error(&policy.gradients().unwrap(), &expected_tensors("ragged")) < 1e-3, "{order:?}");
    }
}

#[test]
fn one_thread_and_two_give_the_same_bits() {
    let case = Case::named("tiny");
    for precision in [Precision::F32, Precision::Bf16] {
        let with_threads = |threads| {
            let mut policy = case.policy(precision, threads);
            (case.accumulate(&mut policy, &case.batch, 1.0), policy.gradients().unwrap())
        };
        assert!(with_threads(1) == with_threads(2), "{precision:?}");
    }
}

#[test]
fn each_distinct_token_is_computed_once_within_any_budget() {
    let case = Case::named("tiny");
    let mut policy = case.policy(Precision::F32, 1);
    // One prompt with four replies, three prompts that differ in their tails, and all together.
    for rows in [&case.batch[..4], &case.batch[4..7], &case.batch] {
        let read = |row: &Row| row.mask.iter().rposition(|&trained| trained).unwrap();
        let distinct =
            BTreeSet::from_iter(rows.iter().flat_map(|row| (1..=read(row)).map(|end| &row.tokens[..end]))).len();
        for budget in [1, 60, 100, 160, 300, 10_000] {
            let cuts = case.accumulate_in(&mut policy, rows, budget).unwrap().micro_batches;
            assert_eq!(cuts.iter().sum::<usize>(), distinct);
            assert!(cuts.iter().all(|&rows| rows <= budget) && (cuts.len() == 1) == (distinct <= budget), "{cuts:?}");
        }
    }
}

#[test]
fn a_cut_tree_matches_peft() {
    for name in ["tiny", "ragged", "qwen3"] {
        let case = Case::named(name);
        let mut policy = case.policy(Precision::F32, 2);
        let log_probs = case.accumulate_in(&mut policy, &case.batch, 13).unwrap().log_probs.concat();
        assert!(worst(gaps(&log_probs, &case.expected_log_probs())) < 1e-3, "{name}");
        assert!(worst_relative_error(&policy.gradients().unwrap(), &expected_tensors(name)) < 1e-3, "{name}");
    }
}

#[test]
fn a_sequence_with_nothing_scored_adds_nothing() {
    let case = Case::named("tiny");
    let unscored = Row { mask: vec![false; 60], d_loss: vec![], log_probs: vec![], ..case.batch[0].clone() };
    let mut policy = case.policy(Precision::F32, 2);
    assert!(case.accumulate(&mut policy, std::slice::from_ref(&unscored), 1.0).is_empty());
    assert!(policy.gradients().unwrap().values().flatten().all(|value| *value == 0.0));

    case.accumulate(&mut policy, &[&[unscored], &case.batch[..]].concat(), 1.0);
    assert!(worst_relative_error(&policy.gradients().unwrap(), &expected_tensors("tiny")) < 1e-3);
}

#[test]
fn a_token_beyond_the_vocabulary_is_refused() {
    let policy = Case::named("tiny").policy(Precision::F32, 1);
    for tokens in [[320, 5], [5, 320]] {
        assert_refused(policy.log_probs(&[Sequence { tokens: &tokens, mask: &[false, true] }], uncut(1.0)), &["320"]);
    }
}
