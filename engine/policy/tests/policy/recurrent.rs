//! A model with recurrent states: where they are shared, copied and given up.

use std::sync::Arc;

use rollout_emulator::Emulator;
use rollout_policy::{Completion, GenerationOptions, GpuOptions, Policy, Precision, Sequence, random};

use crate::families::{case, within_vocabulary};
use crate::generation::{PLAIN, options, serve};
use crate::retained_sequences::{EPISODES, play};
use crate::support::*;
use crate::trees::{random_tree, same_however_cut};

/// One sequence's state in the fixture.
const STATE_BYTES: usize = 2 * (3 * 192 + 4 * 16 * 32) * 4;

fn short(max_sequences: usize) -> GenerationOptions<'static> {
    GenerationOptions { max_sequences, max_tokens_per_sequence: 128, ..options(PLAIN) }
}

/// On the CPU, and on a device that runs several steps ahead of the host and keeps a row for each sequence.
fn policies() -> [Policy; 2] {
    let case = case("qwen3.5");
    let gpu = GpuOptions { driver: Arc::<Emulator>::default(), memory_share: 0.9, graph: true };
    [case.policy(Precision::F32, 2), case.adapted(case.fresh_policy_on(Some(gpu), Precision::F32, 1))]
}

/// Each sampled token has the log-prob that the training pass gives it.
fn assert_as_in_training(policy: &Policy, requests: &[(&[u32], usize)], completions: &[Completion]) {
    for (&(prompt, _), completion) in requests.iter().zip(completions) {
        let tokens = [prompt, &completion.tokens].concat();
        let mask = Vec::from_iter((0..tokens.len()).map(|at| at >= prompt.len()));
        let trained = policy.log_probs(&[Sequence { tokens: &tokens, mask: &mask }], uncut(1.0)).unwrap();
        let gap = worst(gaps(&trained[0], &completion.log_probs));
        assert!(gap < 1e-4, "{}, request {}: {gap}", policy.describe(), completion.id);
    }
}

#[test]
fn the_gradients_of_a_states_copies_add_up() {
    for seed in 0..16 {
        same_however_cut(&case("qwen3.5"), seed, &within_vocabulary(random_tree(seed)));
    }
}

#[test]
fn a_shared_prompt_is_computed_once_even_for_sequences_that_start_later() {
    let system = Vec::from_iter(1..41);
    let prompts = [vec![7; 20], vec![8; 3]].map(|own| [&system[..], &own].concat());
    let requests = Vec::from_iter((0..8).map(|index| (&prompts[index / 4][..], 2 + index % 3)));
    for policy in policies() {
        for max_sequences in [1, 3] {
            let (completions, computed) = serve(policy.generator(short(max_sequences)).unwrap(), &requests);
            let decoded: usize = requests.iter().map(|(_, new)| new).sum();
            // On a CPU, sequences that run together also share rows for as long as they are equal.
            let may_be_shared = if max_sequences > 1 && policy.capabilities().decode_steps == 1 { 4 } else { 0 };
            let once = 40 + 19 + 2 + decoded;
            assert!((once - may_be_shared..=once).contains(&computed), "{}: {computed}", policy.describe());
            assert_as_in_training(&policy, &requests, &completions);
        }
    }
}

#[test]
fn random_requests_get_the_same_completions_from_any_cache() {
    let [policy, on_device] = policies();
    for seed in 0..12 {
        let rows = within_vocabulary(random_tree(seed));
        let below = |index: usize, bound: u64| (random::key(&[seed, index as u64]) % bound) as usize;
        let prompts = rows.iter().flat_map(|row| [&row.tokens[..row.tokens.len().min(100)]; 3]);
        let requests = Vec::from_iter(prompts.enumerate().map(|(index, prompt)| (prompt, 1 + below(index, 20))));
        let eos = [3, 4, 5];
        let run = |policy: &Policy, max_sequences, states: usize| {
            let options = GenerationOptions { eos: &eos, ..short(max_sequences) };
            serve(policy.generator_within(options, states * 2 * STATE_BYTES).unwrap(), &requests).0
        };
        let alone = run(&policy, 1, 0);
        assert_as_in_training(&policy, &requests, &alone);
        for (max_sequences, states) in [(16, 1), (16, 2), (16, 5), (16, 9), (3, 100), (16, 100)] {
            assert!(run(&policy, max_sequences, states) == alone, "seed {seed}, {max_sequences} of {states}");
        }
        if seed < 2 {
            assert_as_in_training(&policy, &requests, &run(&on_device, 16, 9));
        }
    }
}

#[test]
fn a_later_turn_goes_on_from_its_state_or_computes_it_again() {
    let [policy, on_device] = policies();
    let (roomy, length, least) = play(policy.generator(short(16)).unwrap(), true, false);
    assert_eq!(least, length - EPISODES);
    for (states, max_sequences) in [(0, 16), (2, 1), (2, 16), (4, 3), (4, 16)] {
        let generator = policy.generator_within(short(max_sequences), states * 2 * STATE_BYTES).unwrap();
        let (cramped, _, computed) = play(generator, true, false);
        assert!(cramped == roomy && computed > least, "{states} states, {max_sequences} at a time");
    }

    // The cache always has the blocks of the longest sequence, so here only states are scarce.
    let long = GenerationOptions { max_tokens_per_sequence: 1024, ..short(16) };
    let with_states = |states: usize| policy.generator_within(long, states * 2 * STATE_BYTES).unwrap();
    let just_enough = (1..).map(with_states).find(|it| it.max_live_sequences() == Some(EPISODES)).unwrap();
    assert_eq!(play(just_enough, true, false).2, least);

    let (replies, length, computed) = play(on_device.generator(short(16)).unwrap(), true, false);
    assert_eq!(computed, length - EPISODES);
    for (ours, theirs) in replies.concat().iter().zip(roomy.concat()) {
        assert!(ours.tokens == theirs.tokens && worst(gaps(&ours.log_probs, &theirs.log_probs)) < 1e-4);
    }
}
