//! Ended sequences that stay in the cache for their next turn.

use rollout_policy::{Completion, Draws, GenerationOptions, Generator, Precision, Request};

use crate::generation::{PLAIN, options};
use crate::support::*;

pub const EPISODES: usize = 6;
const TURNS: usize = 4;

/// Each episode goes on as soon as its reply ends. Returns the replies, the final lengths' sum, and the work done.
pub fn play(mut generator: Generator, keep: bool, forget: bool) -> (Vec<Vec<Completion>>, usize, usize) {
    if keep {
        generator.retain_finished();
    }
    let request = |id: usize, turn: usize, prompt: &[u32]| Request {
        id,
        prompt: prompt.to_vec(),
        max_new_tokens: 3 + (id * 5 + turn * 7) % 17,
        draws: Draws::Keyed((id * TURNS + turn) as u64),
    };
    let mut contexts = Vec::from_iter((0..EPISODES).map(|id| vec![10 + id as u32; 21 + id]));
    let mut replies = vec![Vec::new(); EPISODES];
    (0..EPISODES).for_each(|id| generator.add_request(request(id, 0, &contexts[id])).unwrap());
    while !generator.is_idle() {
        // The second call lets time pass, as a slow environment does.
        for completion in [generator.step().unwrap(), generator.step().unwrap()].concat() {
            let id = completion.id;
            contexts[id].extend(&completion.tokens);
            replies[id].push(completion);
            if forget {
                generator.release(id);
            }
            if replies[id].len() < TURNS {
                contexts[id].extend(40..47);
                generator.add_request(request(id, replies[id].len(), &contexts[id])).unwrap();
            }
        }
    }
    assert!(replies.iter().all(|replies| replies.len() == TURNS));
    (replies, contexts.iter().map(Vec::len).sum(), generator.computed_tokens())
}

#[test]
fn a_later_turn_computes_only_its_new_tokens() {
    let policy = Case::named("tiny").policy(Precision::F32, 1);
    let run = |keep, forget| play(policy.generator(options(PLAIN)).unwrap(), keep, forget);
    let (kept, length, computed) = run(true, false);
    // Every token once, but for each episode's last.
    assert_eq!(computed, length - EPISODES);
    for (replies, _, again) in [run(false, false), run(true, true)] {
        assert!(replies == kept);
        assert!(again > 3 * computed / 2, "{again} against {computed}");
    }
}

#[test]
fn a_cramped_cache_evicts_kept_sequences_and_changes_no_reply() {
    let policy = Case::named("tiny").policy(Precision::F32, 1);
    let options = GenerationOptions { max_tokens_per_sequence: 128, ..options(PLAIN) };
    let (roomy, _, least) = play(policy.generator(options).unwrap(), true, false);
    for (bytes, max_sequences) in [(0, 16), (0, 1), (100_000, 2), (100_000, 16), (200_000, 3), (200_000, 16)] {
        let generator = policy.generator_within(GenerationOptions { max_sequences, ..options }, bytes).unwrap();
        let (cramped, _, computed) = play(generator, true, false);
        assert!(cramped == roomy, "{bytes} bytes, {max_sequences} slots");
        assert!(computed > least, "nothing was evicted from {bytes} bytes");
    }
}
