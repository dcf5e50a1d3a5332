//! The GPU path from end to end, with the kernels' own source under emulation.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rollout_emulator::Emulator;
use rollout_policy::{Completion, Error, FinishReason, GenerationOptions, GpuOptions, Policy, Precision, Sequence};

use crate::generation::{GREEDY, PLAIN, options, serve};
use crate::gradients::errors_of;
use crate::support::*;
use crate::trees::{greedy_among_sampled, random_tree};

pub fn policy_on(emulator: &Arc<Emulator>, case: &Case, precision: Precision, graph: bool) -> Policy {
    case.adapted(case.fresh_policy_on(
        Some(GpuOptions { driver: emulator.clone(), memory_share: 0.9, graph }),
        precision,
        1,
    ))
}

#[test]
fn gradients_are_as_close_to_peft_as_pytorchs_bf16() {
    for name in ["tiny", "qwen3"] {
        let case = Case::named(name);
        let mut policy = policy_on(&Arc::default(), &case, Precision::Bf16, true);
        assert_eq!(policy.take_warnings(), [""; 0]);
        let ours = errors_of(name, policy);
        let theirs = case.bf16_errors;
        assert!(ours.mean_log_prob < theirs.mean_log_prob && ours.whole_gradient < theirs.whole_gradient, "{theirs:?}");
    }
}

#[test]
fn in_f32_the_references_match_peft_and_transformers() {
    let case = Case::named("qwen3");
    let mut policy = policy_on(&Arc::default(), &case, Precision::F32, true);
    assert!(matches!(&policy.take_warnings()[..], [only] if only.contains("reference")));
    let requests = Vec::from_iter(case.greedy.iter().map(|greedy| (&greedy.prompt[..], greedy.tokens.len())));
    let (completions, _) = serve(policy.generator(options(GREEDY)).unwrap(), &requests);
    assert!(completions.iter().map(|ours| &ours.tokens).eq(case.greedy.iter().map(|theirs| &theirs.tokens)));
    let errors = errors_of("qwen3", policy);
    assert!(errors.worst_log_prob < 1e-3 && errors.worst_gradient < 1e-3);
}

#[test]
fn a_graph_samples_what_single_launches_do_and_what_the_trainer_computes() {
    let case = Case::named("qwen3");
    let emulator = Arc::<Emulator>::default();
    // Its completions cross into a second block. Some end within a burst, and waiting ones take their slots.
    let prompt = &case.batch[0].tokens[..27];
    let eos = Vec::from_iter((0..320).step_by(12));
    let sample = |graph: bool, max_sequences: usize| -> (Policy, Vec<Completion>) {
        let policy = policy_on(&emulator, &case, Precision::Bf16, graph);
        let options = GenerationOptions { eos: &eos, max_sequences, max_tokens_per_sequence: 38, ..options(PLAIN) };
        let (completions, _) = serve(policy.generator(options).unwrap(), &[(prompt, 11); 18]);
        (policy, completions)
    };
    let (policy, plain) = sample(false, 5);
    // That of the check at the start.
    assert_eq!(emulator.replays.load(Relaxed), 1);
    assert!(
        plain.iter().any(|one| one.finish_reason == FinishReason::Length)
            && plain.iter().any(|one| one.tokens.len() < 8)
    );
    // Most rows of this graph are idle, and more become so.
    assert_eq!(sample(true, 17).1, plain);
    assert!(emulator.replays.load(Relaxed) >= 2 + 11);

    for completion in &plain[..4] {
        let tokens = [prompt, &completion.tokens].concat();
        let mask = Vec::from_iter((0..tokens.len()).map(|position| position >= prompt.len()));
        let trained = policy.log_probs(&[Sequence { tokens: &tokens, mask: &mask }], uncut(1.0)).unwrap();
        assert!(worst(gaps(&completion.log_probs, &trained[0])) < case.bf16_errors.worst_log_prob);
    }
}

#[test]
fn a_faulty_kernel_gets_a_loud_warning_and_no_graph() {
    let case = Case::named("qwen3");
    let emulator = Arc::new(Emulator { broken: Some("decode_64"), ..Emulator::default() });
    let mut policy = policy_on(&emulator, &case, Precision::Bf16, true);
    assert!(matches!(&policy.take_warnings()[..], [only] if only.contains("paged attention KERNEL IS FAULTY")));
    let (completions, _) = serve(policy.generator(options(GREEDY)).unwrap(), &[(&case.greedy[0].prompt, 3)]);
    assert!(completions[0].log_probs.iter().all(|log_prob| log_prob.is_finite()));
    assert_eq!(emulator.replays.load(Relaxed), 0);
}

#[test]
fn out_of_memory_means_a_smaller_cut_and_then_a_message() {
    let case = Case::named("qwen3");
    let emulator = Arc::<Emulator>::default();
    let sequences = sequences(&case.batch);
    let accumulate = |policy: &mut Policy| {
        let micro_batch_tokens = policy.micro_batch_tokens(Some(1000))?;
        case.accumulate_in(policy, &case.batch, micro_batch_tokens).map(drop)
    };
    let mut roomy = policy_on(&emulator, &case, Precision::Bf16, true);
    let mut cramped = policy_on(&emulator, &case, Precision::Bf16, true);
    roomy.retry_on_oom(accumulate).unwrap();
    assert_eq!(roomy.take_warnings(), [""; 0]);

    // What a failed try had added must not stay.
    accumulate(&mut cramped).unwrap();
    let longest = sequences.iter().map(|sequence| sequence.tokens.len()).max().unwrap();
    // The longest sequence's fused projection, of 256 in bf16.
    emulator.largest_allocation.store(longest * 512, Relaxed);
    cramped.retry_on_oom(accumulate).unwrap();
    assert!(cramped.take_warnings()[0].contains("ran out of memory"));
    let error = worst_relative_error(&cramped.gradients().unwrap(), &roomy.gradients().unwrap());
    assert!(error < case.bf16_errors.worst_gradient, "{error}");

    emulator.largest_allocation.store(512, Relaxed);
    let error = cramped.retry_on_oom(accumulate).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory) && error.to_string().contains("`max_completion_length`"));
}

#[test]
fn a_random_tree_has_the_cpus_gradient_however_it_is_cut() {
    let case = Case::named("qwen3");
    let emulator = Arc::<Emulator>::default();
    for (seed, budget) in [(1, usize::MAX), (2, 70), (5, 24)] {
        let rows = random_tree(seed);
        let mut cpu = case.policy(Precision::F32, 1);
        let log_probs = case.accumulate(&mut cpu, &rows, 1.0);
        let mut gpu = policy_on(&emulator, &case, Precision::Bf16, true);
        let report = case.accumulate_in(&mut gpu, &rows, budget).unwrap();
        assert_eq!(gpu.take_warnings(), [""; 0]);
        assert!(worst(gaps(&report.log_probs.concat(), &log_probs)) < case.bf16_errors.worst_log_prob, "seed {seed}");
        let error = worst_relative_error(&gpu.gradients().unwrap(), &cpu.gradients().unwrap());
        assert!(error < case.bf16_errors.worst_gradient, "seed {seed}: {error}");
    }
}

#[test]
fn a_greedy_request_may_share_a_graph_with_sampled_ones() {
    greedy_among_sampled(&policy_on(&Arc::default(), &Case::named("qwen3"), Precision::Bf16, true));
}
