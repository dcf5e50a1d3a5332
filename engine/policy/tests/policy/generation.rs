use std::collections::BTreeSet;

use rollout_policy::{
    Completion, Draws, FinishReason, GenerationOptions, Generator, Policy, Precision, Request, SamplingParams,
    Sequence, StopStrings, Tokenizer,
};
use serde::Deserialize;

use crate::support::*;

pub const PLAIN: SamplingParams = SamplingParams { temperature: 1.0, top_p: 1.0, top_k: 0, min_p: 0.0 };
pub const GREEDY: SamplingParams = SamplingParams { temperature: 0.0, ..PLAIN };

pub fn options(sampling: SamplingParams) -> GenerationOptions<'static> {
    GenerationOptions { sampling, eos: &[], stop: None, max_sequences: 16, max_tokens_per_sequence: 512 }
}

/// A completion for each prompt and length, in order, and the number of tokens that went through the model.
fn generate(policy: &Policy, options: GenerationOptions, requests: &[(&[u32], usize)]) -> (Vec<Completion>, usize) {
    serve(policy.generator(options).unwrap(), requests)
}

pub fn serve(mut generator: Generator, requests: &[(&[u32], usize)]) -> (Vec<Completion>, usize) {
    for (index, &(prompt, max_new_tokens)) in requests.iter().enumerate() {
        generator
            .add_request(Request {
                id: index,
                prompt: prompt.to_vec(),
                max_new_tokens,
                draws: Draws::Keyed(index as u64),
            })
            .unwrap();
    }
    let mut completions = Vec::new();
    while !generator.is_idle() {
        completions.extend(generator.step().unwrap());
    }
    completions.sort_by_key(|completion| completion.id);
    assert!(completions.iter().map(|completion| completion.id).eq(0..requests.len()));
    (completions, generator.computed_tokens())
}

/// Three requests for each of the batch's prompts, of lengths that free their slots at different times.
fn ragged_requests(case: &Case) -> Vec<(&[u32], usize)> {
    let prompts = case.batch.iter().map(|row| &row.tokens[..row.mask.iter().position(|scored| *scored).unwrap()]);
    prompts.flat_map(|prompt| [prompt; 3]).enumerate().map(|(index, prompt)| (prompt, 1 + index * 17 % 45)).collect()
}

#[test]
fn greedy_decoding_equals_transformers() {
    for name in ["tiny", "ragged", "subset", "qwen3", "real"] {
        let case = Case::named(name);
        let requests = Vec::from_iter(case.greedy.iter().map(|greedy| (&greedy.prompt[..], greedy.tokens.len())));
        let (completions, _) = generate(&case.policy(Precision::F32, 2), options(GREEDY), &requests);
        for (ours, theirs) in completions.iter().zip(&case.greedy) {
            assert_eq!((&ours.tokens, ours.finish_reason), (&theirs.tokens, FinishReason::Length), "{name}");
        }
    }
}

#[test]
fn the_sampler_records_the_log_probs_that_the_trainer_computes() {
    for name in ["tiny", "ragged", "qwen3", "real"] {
        let case = Case::named(name);
        let policy = case.policy(Precision::F32, 2);
        let mut requests = ragged_requests(&case);
        requests.truncate(if case.model == REAL { 4 } else { usize::MAX });
        let sampling = SamplingParams { temperature: 0.6, top_p: 0.8, ..PLAIN };
        let (completions, _) =
            generate(&policy, GenerationOptions { max_sequences: 5, ..options(sampling) }, &requests);
        for ((prompt, _), completion) in requests.iter().zip(completions) {
            let tokens = [prompt, &completion.tokens[..]].concat();
            let mask = Vec::from_iter((0..tokens.len()).map(|position| position >= prompt.len()));
            let trained = policy.log_probs(&[Sequence { tokens: &tokens, mask: &mask }], uncut(0.6)).unwrap();
            assert!(worst(gaps(&completion.log_probs, &trained[0])) < 1e-3, "{name}");
        }
    }
}

#[derive(Deserialize)]
struct NextToken {
    prompt: Vec<u32>,
    log_probs: Vec<f32>,
    filters: Vec<Filter>,
}

#[derive(Debug, Deserialize)]
struct Filter {
    top_k: usize,
    top_p: f32,
    min_p: f32,
    kept: Vec<u32>,
}

#[test]
fn tokens_are_drawn_from_the_distribution_that_transformers_filters_leave() {
    const DRAWS: usize = 4000;
    let case = Case::named("ragged");
    let next = expected::<NextToken>("sampling");
    let policy = case.policy(Precision::F32, 1);
    let entropy: f32 = next.log_probs.iter().map(|log_prob| -log_prob * log_prob.exp()).sum();
    let weight = |token: u32| f64::from(next.log_probs[token as usize]).exp();

    for filter in &next.filters {
        let Filter { top_k, top_p, min_p, .. } = *filter;
        let sampling = SamplingParams { temperature: case.temperature, top_k, top_p, min_p };
        let mut counts = vec![0.0; next.log_probs.len()];
        for completion in generate(&policy, options(sampling), &vec![(&next.prompt[..], 1); DRAWS]).0 {
            let token = completion.tokens[0];
            assert!(filter.kept.contains(&token), "{token} passed {filter:?}");
            assert!((completion.log_probs[0] - next.log_probs[token as usize]).abs() < 1e-3);
            assert!((completion.entropies[0] - entropy).abs() < 1e-3);
            counts[token as usize] += 1.0;
        }
        let total: f64 = filter.kept.iter().copied().map(weight).sum();
        for &token in &filter.kept {
            let count = counts[token as usize];
            let mean = DRAWS as f64 * weight(token) / total;
            assert!((count - mean).abs() < 4.0 * mean.sqrt() + 3.0, "{token}: {count} for {mean} with {filter:?}");
        }
    }
}

#[test]
fn threads_and_slots_change_no_completion() {
    for (name, precision) in [("tiny", Precision::F32), ("tiny", Precision::Bf16), ("ragged", Precision::Bf16)] {
        let case = Case::named(name);
        let eos = Vec::from_iter(1..12);
        let sample = |threads, max_sequences| {
            let options =
                GenerationOptions { max_sequences, eos: &eos, ..options(SamplingParams { top_p: 0.95, ..PLAIN }) };
            let (completions, _) = generate(&case.policy(precision, threads), options, &ragged_requests(&case));
            Vec::from_iter(
                completions.into_iter().map(|one| (one.tokens, one.log_probs, one.entropies, one.finish_reason)),
            )
        };
        let alone = sample(1, 1);
        assert!(
            [FinishReason::Eos, FinishReason::Length]
                .iter()
                .all(|end| alone.iter().any(|completion| completion.3 == *end))
        );
        assert_ne!(alone[1].0[..2], alone[2].0[..2], "two keys gave one sample");
        for (threads, slots) in [(2, 1), (1, 3), (2, 7), (1, 64), (2, 64)] {
            assert!(sample(threads, slots) == alone, "{name}, {precision:?}: {threads} threads, {slots} slots");
        }
    }
}

#[test]
fn a_cache_too_small_for_the_batch_changes_no_completion() {
    let case = Case::named("tiny");
    let policy = case.policy(Precision::F32, 2);
    let requests = ragged_requests(&case);
    let requests = Vec::from_iter(requests.into_iter().map(|(prompt, length)| (prompt, 2 * length)));
    let options = GenerationOptions { max_tokens_per_sequence: 128, ..options(PLAIN) };
    let (roomy, least) = generate(&policy, options, &requests);
    for bytes in [0, 100_000, 200_000] {
        let (cramped, computed) = serve(policy.generator_within(options, bytes).unwrap(), &requests);
        assert!(cramped == roomy, "{bytes} bytes");
        assert!(computed > least, "nothing was evicted from {bytes} bytes");
    }
}

#[test]
fn a_finished_sequence_gives_its_slot_to_the_next() {
    let policy = Case::named("tiny").policy(Precision::F32, 1);
    let mut generator = policy.generator(GenerationOptions { max_sequences: 2, ..options(PLAIN) }).unwrap();
    for (id, max_new_tokens) in [40, 3, 3, 3, 3].into_iter().enumerate() {
        generator
            .add_request(Request { id, prompt: vec![0, 10 + id as u32], max_new_tokens, draws: Draws::Keyed(0) })
            .unwrap();
    }
    let mut order = Vec::new();
    while !generator.is_idle() {
        order.extend(generator.step().unwrap().iter().map(|completion| completion.id));
    }
    assert_eq!(order, [1, 2, 3, 4, 0]);
}

#[test]
fn a_groups_prompt_is_computed_once() {
    let case = Case::named("tiny");
    let prompt = &case.batch[7].tokens[..203];
    for max_sequences in [8, 3] {
        let options = GenerationOptions { max_sequences, ..options(PLAIN) };
        let (completions, computed) = generate(&case.policy(Precision::F32, 1), options, &[(prompt, 5); 8]);
        let distinct = BTreeSet::from_iter(completions.iter().flat_map(|one| (1..5).map(|end| &one.tokens[..end])));
        assert!(
            (prompt.len() + distinct.len()..=prompt.len() + 8 * 5).contains(&computed),
            "{computed} with {max_sequences} slots"
        );
    }
}

#[test]
fn each_of_the_models_eos_ids_ends_a_completion_and_stays_in_it() {
    let case = Case::named("ragged");
    let tokenizer = Tokenizer::load(&model_files(&case.model)).unwrap();
    let options =
        GenerationOptions { eos: tokenizer.eos_ids(), ..options(SamplingParams { temperature: 2.0, ..PLAIN }) };
    let (completions, _) = generate(&case.policy(Precision::F32, 1), options, &[(&[0, 40][..], 100); 64]);
    for completion in &completions {
        let first_eos = completion.tokens.iter().position(|token| [1, 2].contains(token));
        let expected = first_eos.map_or((100, FinishReason::Length), |position| (position + 1, FinishReason::Eos));
        assert_eq!((completion.tokens.len(), completion.finish_reason), expected);
        assert_eq!(completion.log_probs.len(), completion.tokens.len());
    }
    assert!([1, 2].iter().all(|eos| completions.iter().any(|completion| completion.tokens.last() == Some(eos))));
}

#[test]
fn an_eos_in_the_last_allowed_place_is_not_a_truncation() {
    let case = Case::named("tiny");
    let Greedy { prompt, tokens } = &case.greedy[0];
    let options = GenerationOptions { eos: &tokens[..1], ..options(GREEDY) };
    assert_eq!(
        generate(&case.policy(Precision::F32, 1), options, &[(prompt, 1)]).0[0].finish_reason,
        FinishReason::Eos
    );
}

#[test]
fn a_stop_string_ends_a_completion_at_the_token_that_completes_it() {
    let case = Case::named("tiny");
    let policy = case.policy(Precision::F32, 1);
    let tokenizer = Tokenizer::load(&model_files(&case.model)).unwrap();
    let prompt = tokenizer.encode_text("hello there").unwrap();
    let requests = [(&prompt[..], 80); 12];
    let (free, _) = generate(&policy, options(PLAIN), &requests);

    // Strings that span three tokens, from every other completion. One that is in the prompt must not count.
    let spanning = free.iter().step_by(2).filter_map(|completion| {
        let mut texts = completion.tokens[4..].windows(3).map(|tokens| tokenizer.decode(tokens).unwrap());
        texts.find(|text| text.is_ascii() && text.len() > 3).map(|text| text[..text.len() - 1].to_owned())
    });
    let strings = Vec::from_iter(spanning.chain(["hello there".to_owned()]));
    let stop = Some(StopStrings { tokenizer: &tokenizer, strings: &strings });
    let (stopped, _) = generate(&policy, GenerationOptions { stop, ..options(PLAIN) }, &requests);

    for (free, stopped) in free.iter().zip(&stopped) {
        let stops = |length: &usize| {
            let text = tokenizer.decode(&free.tokens[..*length]).unwrap();
            strings.iter().any(|string| text.contains(string))
        };
        let (length, end) =
            (1..=80).find(stops).map_or((80, FinishReason::Length), |length| (length, FinishReason::StopString));
        assert_eq!((&stopped.tokens[..], stopped.finish_reason), (&free.tokens[..length], end));
    }
    assert!(
        [FinishReason::StopString, FinishReason::Length]
            .iter()
            .all(|end| stopped.iter().any(|completion| completion.finish_reason == *end))
    );
}

#[test]
fn a_request_that_cannot_be_served_is_refused() {
    let policy = Case::named("tiny").policy(Precision::F32, 1);
    let mut generator = policy.generator(options(PLAIN)).unwrap();
    for prompt in [vec![], vec![320], vec![5; 513]] {
        assert_refused(
            generator.add_request(Request { id: 0, prompt, max_new_tokens: 4, draws: Draws::Keyed(0) }),
            &[],
        );
    }
    assert!(generator.is_idle());
}

#[test]
fn a_group_as_large_as_the_batch_does_not_wait_for_the_last_of_the_group_before() {
    let policy = Case::named("tiny").policy(Precision::F32, 1);
    let requests = (0..32).map(|index| (if index < 16 { [5, 6] } else { [7, 8] }, if index == 0 { 30 } else { 2 }));
    let mut generator = policy.generator(options(PLAIN)).unwrap();
    for (id, (prompt, max_new_tokens)) in requests.enumerate() {
        let request = Request { id, prompt: prompt.to_vec(), max_new_tokens, draws: Draws::Keyed(id as u64) };
        generator.add_request(request).unwrap();
    }
    let mut finished = Vec::new();
    while !generator.is_idle() {
        finished.extend(generator.step().unwrap().into_iter().map(|completion| completion.id));
    }
    assert_eq!((finished.len(), finished.last()), (32, Some(&0)));
}
