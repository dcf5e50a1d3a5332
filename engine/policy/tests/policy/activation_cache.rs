//! Generation's activations, taken up by the training pass.

use rollout_policy::{
    AdamSettings, AdamW, Checkpointing, GenerationOptions, Isa, Method, PassOptions, Policy, PolicyOptions, Precision,
    Sequence,
};

use crate::generation::{PLAIN, options, serve};
use crate::support::*;

type Episode = (Vec<u32>, Vec<bool>);

/// Two prompts with a common start, three replies to each, and a second turn on every reply.
fn play(policy: &Policy, cache_bytes: usize) -> Vec<Episode> {
    let prompts: [Vec<u32>; 2] = [(1..40).collect(), (1..20).chain(40..47).collect()];
    let mut episodes: Vec<Episode> =
        prompts.iter().flat_map(|prompt| vec![(prompt.clone(), vec![false; prompt.len()]); 3]).collect();
    for _ in 0..2 {
        let options = GenerationOptions { max_sequences: 4, max_tokens_per_sequence: 128, ..options(PLAIN) };
        let requests = Vec::from_iter(episodes.iter().enumerate().map(|(index, (ids, _))| (&ids[..], 1 + 7 * index)));
        let (replies, _) = serve(policy.generator_within(options, cache_bytes).unwrap(), &requests);
        for ((ids, mask), reply) in episodes.iter_mut().zip(replies) {
            ids.extend(reply.tokens);
            mask.resize(ids.len(), true);
            ids.extend([5, 6, 7]);
            mask.resize(ids.len(), false);
        }
    }
    episodes
}

/// Whether the pass used the cache, and its log-probs.
fn learn(policy: &mut Policy, episodes: &[Episode]) -> (bool, Vec<Vec<f32>>) {
    let sequences = Vec::from_iter(episodes.iter().map(|(tokens, mask)| Sequence { tokens, mask }));
    // Small enough that prefixes carry over between passes.
    let options = PassOptions { temperature: 0.8, micro_batch_tokens: 48 };
    let report =
        policy.forward_backward(&sequences, options, |_, row| noise("loss").take(row.len()).collect()).unwrap();
    (report.used_activation_cache, report.log_probs)
}

fn update(policy: &mut Policy) {
    let settings =
        AdamSettings { beta1: 0.9, beta2: 0.99, epsilon: 1e-8, weight_decay: 0.0, max_grad_norm: 0.0, in_8bit: false };
    assert!(AdamW::new(policy, settings).unwrap().step(policy, 0.01, 1.0).unwrap().applied);
}

#[test]
fn a_cached_pass_has_the_bits_of_a_computed_one() {
    for (name, isa) in ["ragged", "subset", "qwen3", "olmo2", "gemma3", "qwen3.5"]
        .into_iter()
        .flat_map(|name| Isa::available().into_iter().map(move |isa| (name, isa)))
    {
        let case = crate::methods::case_of(name);
        // The smallest cache evicts sequences, which are then computed twice.
        for (precision, is_full, cache_bytes) in [
            (Precision::Bf16, false, usize::MAX),
            (Precision::Bf16, false, 0),
            (Precision::Bf16, true, 0),
            (Precision::F32, false, 0),
        ] {
            let [computed, cached] = [false, true].map(|keeps| {
                let options = PolicyOptions { isa, threads: 1 + usize::from(keeps), ..case.options(precision) };
                let mut policy = match is_full {
                    true => case.load(&PolicyOptions { method: Method::Full, ..options }),
                    false => case.adapted(case.load(&options)),
                };
                if keeps {
                    // A batch that fills the cache gets its minimal level.
                    policy.begin_caching_activations(if cache_bytes == 0 {
                        policy.activation_cache_capacity()[2]
                    } else {
                        1
                    });
                }
                let episodes = play(&policy, cache_bytes);
                let (used_activation_cache, log_probs) = learn(&mut policy, &episodes);
                assert_eq!(used_activation_cache, keeps);
                (episodes, log_probs, policy.gradients().unwrap())
            });
            assert!(computed == cached, "{name} {isa:?} {precision:?} {is_full}");
        }
    }
}

#[test]
fn nothing_is_reused_that_could_differ() {
    let case = Case::named("tiny");
    let begun = |options: PolicyOptions| {
        let mut policy = case.adapted(case.load(&options));
        policy.begin_caching_activations(1);
        let episodes = play(&policy, usize::MAX);
        (policy, episodes)
    };
    let usual = || case.options(Precision::Bf16);
    for options in
        [PolicyOptions { lora_dropout: 0.1, ..usual() }, PolicyOptions { checkpointing: Checkpointing::On, ..usual() }]
    {
        let (mut policy, episodes) = begun(options);
        assert!(!learn(&mut policy, &episodes).0);
    }

    let (mut policy, episodes) = begun(usual());
    let mut other = episodes.clone();
    other[3].0[2] += 1;
    assert!(!learn(&mut policy, &other).0 && learn(&mut policy, &episodes).0);
    update(&mut policy);
    assert!(!learn(&mut policy, &episodes).0);
}

#[test]
fn a_batch_that_is_expected_to_be_too_large_is_only_counted() {
    let mut policy = Case::named("tiny").policy(Precision::Bf16, 2);
    policy.begin_caching_activations(usize::MAX);
    let episodes = play(&policy, usize::MAX);
    assert!(!learn(&mut policy, &episodes).0);
    update(&mut policy);
    let counted = policy.generated_tokens();
    let tokens = episodes.iter().map(|(ids, _)| ids.len());
    assert!((tokens.clone().max().unwrap()..2 * tokens.sum::<usize>()).contains(&counted), "{counted}");
}
