//! Adds the gradient of a step's loss to the policy's, one micro-batch at a time. The update divides the sum.

use std::mem::take;
use std::ops::Range;
use std::time::{Duration, Instant};

use rollout_policy::{Policy, Result, Sequence, micro_batches, random};
use serde::{Deserialize, Serialize};

use super::episode::{Episode, Group, Piece};
use crate::config::{RatioLevel, Settings};
use crate::grpo::loss::{Objective, Term, Token};

/// For each piece, those of its sampled tokens.
type LogProbs = Vec<Vec<f64>>;

fn widen(log_probs: &[Vec<f32>]) -> LogProbs {
    log_probs.iter().map(|piece| piece.iter().copied().map(f64::from).collect()).collect()
}

/// A group's episodes, and their advantages.
pub(super) type Judged<'a> = (&'a [Episode], &'a [f64]);

pub(super) fn judged<'a>(groups: &'a [Group], advantages: &'a [Vec<f64>]) -> impl Iterator<Item = Judged<'a>> {
    groups.iter().zip(advantages).map(|(group, advantages)| (&group.episodes[..], &advantages[..]))
}

/// Some of a step's episodes, as each of its updates learns from them.
pub(super) struct Lesson<'a> {
    settings: &'a Settings,
    objective: Objective<'a>,
    members: Vec<Member>,
    /// The pieces that have a gradient, each with its episode's place in `members`.
    pub pieces: Vec<(&'a Piece, usize)>,
    /// From the first update's passes, whose weights are those that sampled.
    pub old: Option<LogProbs>,
    reference: Option<LogProbs>,
    /// Those of the step's earlier lessons, which count in the first update.
    pub earlier: Passes,
}

/// An episode of the step.
struct Member {
    group: usize,
    advantage: f64,
    /// 0 if it is masked.
    tokens: usize,
    pieces: Range<usize>,
}

/// What the passes of one update measured.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Passes {
    /// One for each episode.
    pub tallies: Vec<Tally>,
    /// In the first update, for each token that was computed anew, how far the sampler's log-prob lies from the trainer's.
    pub log_prob_gaps: Vec<f64>,
    pub forward: Duration,
    pub backward: Duration,
    /// The wait for other ranks, and the sum with them.
    pub summing: Option<Duration>,
}

impl Passes {
    pub fn append(&mut self, later: Self) {
        self.tallies.extend(later.tallies);
        self.log_prob_gaps.extend(later.log_prob_gaps);
        self.forward += later.forward;
        self.backward += later.backward;
    }

    /// Of the loss and its gradient, once these are the whole step's passes.
    pub fn divisor(&self, settings: &Settings) -> f64 {
        Objective::new(settings).divisor(self.tallies.len(), self.tallies.iter().map(|tally| tally.tokens).sum())
    }
}

/// Sums over an episode's trained tokens.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Tally {
    pub tokens: f64,
    pub loss: f64,
    pub kl: f64,
    pub clipped_low: f64,
    pub clipped_high: f64,
}

impl Tally {
    fn add(&mut self, term: &Term) {
        self.loss += term.loss;
        self.kl += term.kl;
        self.clipped_low += f64::from(term.clipped_low);
        self.clipped_high += f64::from(term.clipped_high);
    }
}

impl<'a> Lesson<'a> {
    pub fn new(groups: impl IntoIterator<Item = Judged<'a>>, settings: &'a Settings) -> Self {
        let (mut members, mut pieces) = (Vec::new(), Vec::new());
        for (group, (episodes, advantages)) in groups.into_iter().enumerate() {
            for (episode, &advantage) in episodes.iter().zip(advantages) {
                let (tokens, first) = (episode.trained_tokens(settings), pieces.len());
                // With no advantage and no KL there is no gradient, so the passes are saved. The tokens still count.
                if tokens > 0 && (advantage != 0.0 || settings.beta != 0.0) {
                    let replied = episode.pieces.iter().filter(|piece| !piece.log_probs.is_empty());
                    pieces.extend(replied.map(|piece| (piece, members.len())));
                }
                members.push(Member { group, advantage, tokens, pieces: first..pieces.len() });
            }
        }
        let (objective, earlier) = (Objective::new(settings), Passes::default());
        Self { settings, objective, members, pieces, old: None, reference: None, earlier }
    }

    /// On the CPU none spans two groups, so the gradient has the same bits however the groups are put in lessons.
    fn micro_batches(&self, policy: &Policy, sequences: &[Sequence]) -> Result<Vec<Range<usize>>> {
        let (most_tokens, mut batches) = (policy.micro_batch_tokens(self.settings.micro_batch_tokens)?, Vec::new());
        let group_of = |&(_, member): &(&Piece, usize)| self.members[member].group;
        for pieces in self.pieces.chunk_by(|a, b| !policy.capabilities().batch_invariant || group_of(a) == group_of(b))
        {
            let first = batches.last().map_or(0, |last: &Range<usize>| last.end);
            let own = micro_batches(&sequences[first..first + pieces.len()], most_tokens);
            batches.extend(own.into_iter().map(|batch| first + batch.start..first + batch.end));
        }
        Ok(batches)
    }

    /// The place of a piece's group in the step, and its own in that group, whichever rank has it.
    fn place_of(&self, piece: usize) -> [usize; 2] {
        let group = self.members[self.pieces[piece].1].group;
        let first = self.pieces.partition_point(|&(_, member)| self.members[member].group < group);
        [self.settings.placement.place_of(group), piece - first]
    }

    /// The passes of one update. It may be called again after an error.
    pub fn accumulate(&mut self, policy: &mut Policy, dropout_key: u64) -> Result<Passes> {
        let sequences: Vec<Sequence> = self.pieces.iter().map(|(piece, _)| piece.sequence()).collect();
        let batches = self.micro_batches(policy, &sequences)?;
        let temperature = self.settings.temperature as f32;
        let places = Vec::from_iter((0..sequences.len()).map(|piece| self.place_of(piece)));
        let forward = |policy: &mut Policy, batch: &Range<usize>| {
            let [group, piece] = places[batch.start];
            policy.set_dropout_key(random::key(&[dropout_key, group as u64, piece as u64]));
            policy.forward(&sequences[batch.clone()], temperature)
        };
        let started = Instant::now();

        if self.settings.beta != 0.0 && self.reference.is_none() {
            let of_batch = |batch: &Range<usize>| policy.reference_log_probs(&sequences[batch.clone()], temperature);
            self.reference = Some(widen(&batches.iter().map(of_batch).collect::<Result<Vec<_>>>()?.concat()));
        }
        let mut now: LogProbs = vec![Vec::new(); sequences.len()];
        for batch in batches.iter().filter(|batch| self.is_needed_early(batch)) {
            now[batch.clone()].clone_from_slice(&widen(forward(policy, batch)?.log_probs()));
        }

        let tally = |member: &Member| Tally { tokens: member.tokens as f64, ..Tally::default() };
        let mut passes = Passes { tallies: self.members.iter().map(tally).collect(), ..Passes::default() };
        for batch in batches {
            let pass = forward(policy, &batch)?;
            now[batch.clone()].clone_from_slice(&widen(pass.log_probs()));
            // A replayed pass has the sampler's own logits, so it could show no fault.
            if self.old.is_none() && !pass.used_activation_cache() {
                let sampled = self.pieces[batch.clone()].iter().flat_map(|(piece, _)| &piece.log_probs);
                let pairs = now[batch.clone()].iter().flatten().zip(sampled);
                passes.log_prob_gaps.extend(pairs.map(|(now, &sampled)| (now - f64::from(sampled)).abs()));
            }
            let mut d_loss = Vec::new();
            for piece in batch {
                let terms = self.terms(piece, &now);
                terms.iter().for_each(|term| passes.tallies[self.pieces[piece].1].add(term));
                d_loss.push(terms.iter().map(|term| term.gradient as f32).collect());
            }
            let started = Instant::now();
            policy.backward(pass, &d_loss)?;
            passes.backward += started.elapsed();
        }
        passes.forward = started.elapsed() - passes.backward;

        self.old.get_or_insert(now);
        self.earlier.append(passes);
        Ok(take(&mut self.earlier))
    }

    /// The terms of one piece's tokens.
    pub fn terms(&self, piece: usize, now: &[Vec<f64>]) -> Vec<Term> {
        let (old, reference) = (self.old.as_deref().unwrap_or(now), self.reference.as_deref().unwrap_or(now));
        let tokens = |piece: usize| {
            let all = now[piece].iter().zip(&old[piece]).zip(&reference[piece]);
            all.map(|((&now, &old), &reference)| Token { now, old, reference })
        };
        let member = &self.members[self.pieces[piece].1];
        let whole = self.objective.whole(member.advantage, member.tokens, member.pieces.clone().flat_map(tokens));
        tokens(piece).map(|token| self.objective.term(token, whole)).collect()
    }

    /// Whether an earlier micro-batch needs this one's log-probs, for the ratio of an episode that lies in both.
    /// In the first update that ratio is 1, and only a KL term has a use for the rest of the episode.
    fn is_needed_early(&self, batch: &Range<usize>) -> bool {
        self.settings.importance_sampling_level == RatioLevel::Sequence
            && (self.old.is_some() || self.reference.is_some())
            && self.members[self.pieces[batch.start].1].pieces.start < batch.start
    }
}
