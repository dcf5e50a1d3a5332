//! Random prefix trees, in training and in decoding.

use std::collections::BTreeSet;

use rollout_policy::{
    Checkpointing, Completion, Draws, GenerationOptions, MemoryBudgets, Method, Policy, PolicyOptions, Precision,
    Request, SamplingParams, random,
};

use crate::generation::{GREEDY, PLAIN, options, serve};
use crate::support::*;

/// Each sequence takes a part of an earlier one and goes on its own way, often with one of the same few tokens. Some
/// are equal, some end within others, and a token that one trains may be only context in another.
pub fn random_tree(seed: u64) -> Vec<Row> {
    let mut drawn = 0;
    let mut below = |bound: usize| {
        drawn += 1;
        (random::key(&[seed, drawn]) % bound as u64) as usize
    };
    let mut rows: Vec<Row> = Vec::new();
    for index in 0..2 + below(9) {
        let mut tokens = rows.get(below(index + 1)).map_or(Vec::new(), |row| row.tokens.clone());
        tokens.truncate(if below(3) == 0 { usize::MAX } else { below(tokens.len() + 1) });
        let new_tokens = [0, 2, 5, 50][below(4)].max(2usize.saturating_sub(tokens.len()));
        tokens.extend((0..new_tokens).map(|_| 3 + below(4) as u32 * 40));
        let first_trained = 1 + below(tokens.len() - 1);
        let mask =
            Vec::from_iter((0..tokens.len()).map(|at| at == first_trained || at > first_trained && below(4) > 0));
        let d_loss = noise(&format!("{seed} {index}")).take(mask.iter().filter(|&&trained| trained).count()).collect();
        rows.push(Row { tokens, mask, d_loss, log_probs: Vec::new() });
    }
    rows
}

/// The seed also chooses checkpointing, and full fine-tuning.
pub fn same_however_cut(case: &Case, seed: u64, rows: &[Row]) {
    let checkpointing = if seed.is_multiple_of(2) { Checkpointing::Off } else { Checkpointing::On };
    let policy = |threads| {
        let options = PolicyOptions { checkpointing, threads, ..case.options(Precision::F32) };
        match seed % 4 {
            3 => case.load(&PolicyOptions { method: Method::Full, ..options }),
            _ => case.adapted(case.load(&options)),
        }
    };
    let mut unshared = policy(2);
    let log_probs = Vec::from_iter(rows.chunks(1).flat_map(|row| case.accumulate(&mut unshared, row, 1.0)));

    for budget in [1 + seed as usize % 3, 7, 20 + seed as usize, 70, usize::MAX] {
        let mut shared = policy(1);
        let report = case.accumulate_in(&mut shared, rows, budget).unwrap();
        assert_eq!(report.log_probs.concat(), log_probs, "{}, seed {seed}, {budget} rows", case.model);
        let error = worst_relative_error(&shared.gradients().unwrap(), &unshared.gradients().unwrap());
        assert!(error < 1e-4, "{}, seed {seed}, {budget} rows: {error}", case.model);
    }
}

#[test]
fn a_random_tree_has_the_gradient_of_its_sequences_however_it_is_cut() {
    for seed in 0..24 {
        same_however_cut(&Case::named(["tiny", "ragged", "qwen3"][seed as usize % 3]), seed, &random_tree(seed));
    }
}

#[test]
fn the_memory_budget_changes_no_bit_of_a_cut_tree() {
    let case = Case::named("qwen3");
    let rows = Vec::from_iter((0..4).flat_map(random_tree));
    let results = [0, 1 << 18, 1 << 19, 1 << 20, 1 << 30].map(|bytes| {
        let options = PolicyOptions { host_budgets: MemoryBudgets::on_host(bytes), ..case.options(Precision::Bf16) };
        let mut policy = case.adapted(case.load(&options));
        (case.accumulate_in(&mut policy, &rows, 16).unwrap().log_probs, policy.gradients().unwrap())
    });
    assert!(results.iter().all(|result| *result == results[0]));
}

/// So cold that completions agree for a while.
const COLD: SamplingParams = SamplingParams { temperature: 0.15, ..PLAIN };

#[test]
fn equal_sequences_decode_as_one_row_and_change_no_completion() {
    let policy = Case::named("tiny").policy(Precision::Bf16, 2);
    let prompts = [Vec::from_iter(1..31), Vec::from_iter(40..104)];
    let eos = Vec::from_iter(1..12);
    let options = GenerationOptions { eos: &eos, max_tokens_per_sequence: 128, ..options(COLD) };
    let requests = Vec::from_iter((0..16).map(|index| (&prompts[index / 8][..], 40 - index % 3 * 17)));
    let (alone, _) = serve(policy.generator(GenerationOptions { max_sequences: 1, ..options }).unwrap(), &requests);

    let (together, computed) = serve(policy.generator(options).unwrap(), &requests);
    assert!(together == alone);
    let whole =
        Vec::from_iter(requests.iter().zip(&alone).map(|((prompt, _), one)| [prompt, &one.tokens[..]].concat()));
    let distinct = BTreeSet::from_iter(whole.iter().flat_map(|tokens| (1..tokens.len()).map(|end| &tokens[..end])));
    assert_eq!(computed, distinct.len());
    let sampled: usize = alone.iter().map(|one| one.tokens.len()).sum();
    let decoded = computed - 29 - 63;
    assert!(decoded > 2 * 40 && decoded < sampled * 9 / 10, "{decoded} of {sampled}");

    // Here the sequences that part find no free block.
    for bytes in [0, 100_000] {
        assert!(serve(policy.generator_within(options, bytes).unwrap(), &requests).0 == alone, "{bytes} bytes");
    }
}

pub fn greedy_among_sampled(policy: &Policy) {
    let prompt = Vec::from_iter(1..9);
    let mut generator = policy.generator(options(SamplingParams { temperature: 1.7, top_k: 50, ..PLAIN })).unwrap();
    for (id, draws) in [Draws::Keyed(1), Draws::Greedy].into_iter().enumerate() {
        generator.add_request(Request { id, prompt: prompt.clone(), max_new_tokens: 6, draws }).unwrap();
    }
    let mut completions: Vec<Completion> = Vec::new();
    while !generator.is_idle() {
        completions.extend(generator.step().unwrap());
    }
    completions.sort_by_key(|completion| completion.id);
    let (greedy, _) = serve(policy.generator(options(GREEDY)).unwrap(), &[(&prompt, 6)]);
    assert_eq!(completions[1].tokens, greedy[0].tokens);
    assert_ne!(completions[0].tokens, greedy[0].tokens);
}

#[test]
fn a_greedy_request_may_share_a_batch_with_sampled_ones() {
    greedy_among_sampled(&Case::named("tiny").policy(Precision::F32, 1));
}
