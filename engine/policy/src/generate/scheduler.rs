//! Decides which sequences run, and which rows and parts of the cache they share. It touches no tensor.

use std::collections::VecDeque;
use std::mem::take;

use rollout_kernels::ops::Span;

use super::branch::{Branch, Continuation, Member};
use super::cache::{CacheAllocator, Copies, Held};
use super::request::{Completion, Request};
use crate::text::common_prefix;

/// A sequence waits a pass for another's prefix when that spares it this many tokens, or all of its prompt.
const WORTH_WAITING: usize = 16;

/// The work of one forward pass.
#[derive(Default)]
pub(super) struct Batch {
    /// To make first.
    pub copies: Copies,
    /// States to copy afterwards, for waiting sequences to start from.
    pub snapshots: Vec<(u32, u32)>,
    pub ids: Vec<u32>,
    pub spans: Vec<Span>,
    /// For each span, its branch among the running ones, in ascending order.
    pub owners: Vec<usize>,
}

/// What a finished sequence has left in the cache, or a snapshot of a prompt that waiting sequences share.
struct Retired {
    /// A snapshot has none.
    id: Option<usize>,
    tokens: Vec<u32>,
    held: Held,
}

impl Retired {
    fn is_wanted_by(&self, waiting: &VecDeque<Branch>) -> bool {
        waiting.iter().any(|branch| match self.id {
            Some(id) => branch.members.iter().any(|member| member.id == id),
            None => branch.context().starts_with(&self.tokens),
        })
    }
}

/// Which finished sequences may lose their blocks.
#[derive(Clone, Copy, PartialEq)]
enum Evict {
    /// Those that no waiting request extends.
    Unwanted,
    Any,
}

pub(super) struct Scheduler {
    waiting: VecDeque<Branch>,
    pub running: Vec<Branch>,
    /// Kept until the next admission: the rest of their group may still want their prompt.
    retired: Vec<Retired>,
    /// Whether they stay beyond that, for the next turn of their episode.
    pub retains_finished: bool,
    /// Those that the pass being planned will make.
    new_snapshots: Vec<Retired>,
    cache: CacheAllocator,
    max_sequences: usize,
    /// The most sequences in one branch.
    max_members: usize,
}

impl Scheduler {
    /// The cache must hold the longest sequence.
    pub fn new(cache: CacheAllocator, max_sequences: usize, max_members: usize) -> Self {
        Self {
            waiting: VecDeque::new(),
            running: Vec::new(),
            retired: Vec::new(),
            retains_finished: false,
            new_snapshots: Vec::new(),
            cache,
            max_sequences,
            max_members: max_members.min(max_sequences),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    /// Equal requests that follow each other are admitted together, so that they decode together. A large group waits in
    /// parts, or it would leave most slots empty until the group before it had ended.
    pub fn add_request(&mut self, request: Request) {
        let branch = Branch::new(request);
        let max_members = self.max_members.min(self.max_sequences / 4);
        match self.waiting.back_mut() {
            Some(last) if may_join(last, &branch, max_members) => last.members.extend(branch.members),
            _ => self.waiting.push_back(branch),
        }
    }

    /// Admits waiting sequences, and returns the pass of at most `max_rows` that goes on filling their contexts.
    /// Call it until it returns nothing: a sequence joins another's prefix only once that is computed.
    pub fn next_prefill(&mut self, max_rows: usize) -> Option<Batch> {
        let mut batch = Batch::default();
        let mut computed = self.running.len();
        // A prompt that the last pass left unfinished.
        if self.is_last_unfinished() {
            computed -= 1;
            self.prefill_last(&mut batch, max_rows);
        }
        let mut sequences: usize = self.running.iter().map(|branch| branch.members.len()).sum();
        let mut next = 0;
        while let Some(branch) = self.waiting.get(next)
            && sequences + branch.members.len() <= self.max_sequences
            && batch.ids.len() < max_rows
            && !self.is_last_unfinished()
        {
            let members = branch.members.len();
            if let Some(twin) = self.running.iter().position(|twin| may_join(twin, branch, self.max_members)) {
                let branch = self.waiting.remove(next)?;
                self.release_earlier_turns(&branch.members);
                self.running[twin].members.extend(branch.members);
                sequences += members;
                continue;
            }
            let context = branch.context();
            let (ready, in_this_pass) = self.running.split_at(computed);
            let ready = ready.iter().map(|donor| (donor.context(), &donor.held));
            let donors = ready.chain(self.retired.iter().map(|donor| (&donor.tokens[..], &donor.held)));
            let overlaps = donors.map(|(tokens, held)| (self.cache.sharable(tokens, context), held));
            let nothing = Held::default();
            let (shared, donor) = overlaps.max_by_key(|&(shared, _)| shared).unwrap_or((0, &nothing));
            let promised =
                in_this_pass.iter().map(|donor| self.cache.sharable(donor.context(), context)).max().unwrap_or(0);
            if promised > shared && promised >= context.len().min(shared + WORTH_WAITING) {
                // Those passed over keep their claim to a slot.
                sequences += members;
                next += 1;
                continue;
            }
            // A spare block for each running sequence, or this one would soon be evicted again.
            let len = branch.tokens.len();
            let spare: usize = self.running.iter().map(|branch| branch.members.len()).sum();
            if !self.cache.has_room(len, shared, spare) {
                // While others run, waiting for their blocks is cheaper than computing an awaited prefix again.
                if self.evict(if self.running.is_empty() { Evict::Any } else { Evict::Unwanted }) {
                    continue;
                }
                break;
            }
            let held = self.cache.share(donor, shared);
            let mut branch = Branch { cached: shared, held, last_activation: None, ..self.waiting.remove(next)? };
            assert!(self.cache.reserve(&mut branch.held, shared..len, &mut batch.copies));
            // Their blocks are safe to hand out: a pass makes its copies in order, before it writes.
            self.release_earlier_turns(&branch.members);
            self.running.push(branch);
            self.prefill_last(&mut batch, max_rows);
            sequences += members;
        }
        self.retired.append(&mut self.new_snapshots);
        (self.running.len() > computed).then_some(batch)
    }

    fn is_last_unfinished(&self) -> bool {
        self.running.last().is_some_and(|last| last.cached < last.context().len())
    }

    /// Adds as much of the youngest branch's context to the batch as is missing and fits. A recurrent model
    /// stops where a waiting sequence parts from it, and keeps its state there.
    fn prefill_last(&mut self, batch: &mut Batch, max_rows: usize) {
        let owner = self.running.len() - 1;
        let branch = &mut self.running[owner];
        let first_row = batch.ids.len();
        let context = branch.context();
        let others = self.waiting.iter().take(if self.cache.has_states() { usize::MAX } else { 0 });
        let forks = others.map(|other| common_prefix(other.context(), context));
        let fork = forks.filter(|&fork| fork >= context.len().min(branch.cached + WORTH_WAITING)).min();
        batch.ids.extend(context[branch.cached..fork.unwrap_or(context.len())].iter().take(max_rows - first_row));
        if batch.ids.len() == first_row {
            return;
        }
        batch.spans.push(branch.take_span(first_row, batch.ids.len() - first_row));
        batch.owners.push(owner);
        if fork == Some(branch.cached)
            && let Some(held) = self.cache.snapshot(&branch.held, branch.cached, &mut batch.snapshots)
        {
            self.new_snapshots.push(Retired { id: None, tokens: branch.tokens[..branch.cached].to_vec(), held });
        }
    }

    /// The pass that reads each running branch's last token, and how many such steps, up to `most`, have room.
    /// When the cache is full, the youngest go back to wait, and are computed again later.
    pub fn next_decode(&mut self, most: usize) -> (Batch, usize) {
        let is_over = |retired: &mut Retired| match retired.id {
            Some(_) => !self.retains_finished,
            None => !retired.is_wanted_by(&self.waiting),
        };
        for mut retired in self.retired.extract_if(.., is_over) {
            self.cache.release(&mut retired.held);
        }
        // A state that ran on past the end of a turn could not serve the next.
        let most = if self.cache.has_states() && self.retains_finished { 1 } else { most };
        let steps = self.running.iter().map(Branch::tokens_left).fold(most, usize::min);
        let mut batch = Batch::default();
        while let Some(branch) = self.running.get_mut(batch.ids.len()) {
            if self.cache.reserve(&mut branch.held, branch.cached..branch.cached + steps, &mut batch.copies) {
                batch.spans.push(branch.take_span(batch.ids.len(), 1));
                batch.owners.push(batch.ids.len());
                batch.ids.extend(branch.tokens.last());
            } else if !self.evict(Evict::Any)
                && let Some(mut youngest) = self.running.pop()
            {
                self.cache.release(&mut youngest.held);
                self.waiting.push_front(youngest);
            }
        }
        (batch, steps)
    }

    /// Puts a branch's members back after a round of decoding, in one branch for each way that they went on. Returns
    /// the completions of those that finished.
    pub fn part(&mut self, mut branch: Branch, mut continuations: Vec<Continuation>) -> Vec<Completion> {
        let mut completions = Vec::new();
        while let Some(first) = continuations.first() {
            let new_tokens = first.new_tokens.clone();
            let same = Vec::from_iter(continuations.extract_if(.., |other| other.new_tokens == new_tokens));
            let mut tokens = if continuations.is_empty() { take(&mut branch.tokens) } else { branch.tokens.clone() };
            tokens.extend(new_tokens);
            // Decoding has cached all but the last token, however many steps it took.
            let cached = tokens.len() - 1;
            let mut members = Vec::new();
            for Continuation { member, finish_reason, .. } in same {
                let Some(finish_reason) = finish_reason else {
                    members.push(member);
                    continue;
                };
                if self.retains_finished || !self.cache.has_states() {
                    let held = self.cache.share(&branch.held, cached);
                    self.retired.push(Retired { id: Some(member.id), tokens: tokens[..cached].to_vec(), held });
                }
                completions.push(member.complete(&tokens, finish_reason));
            }
            if !members.is_empty() {
                let held = self.cache.share(&branch.held, cached);
                let Branch { prompt, last_activation, .. } = branch;
                self.running.push(Branch { tokens, members, prompt, cached, held, last_activation });
            }
        }
        self.cache.release(&mut branch.held);
        completions
    }

    pub fn release(&mut self, id: usize) {
        self.release_where(|retired| retired.id == Some(id));
    }

    fn release_earlier_turns(&mut self, members: &[Member]) {
        if self.retains_finished {
            self.release_where(|retired| members.iter().any(|member| Some(member.id) == retired.id));
        }
    }

    /// Releases an ended sequence, if there is one: the newest, whose next turn is furthest off.
    /// One that a waiting request extends goes last.
    fn evict(&mut self, which: Evict) -> bool {
        let spare =
            |ended: &Retired| (self.retains_finished || ended.id.is_none()) && !ended.is_wanted_by(&self.waiting);
        let newest = self.retired.len().checked_sub(1).filter(|_| which == Evict::Any);
        let Some(index) = self.retired.iter().rposition(spare).or(newest) else { return false };
        self.cache.release(&mut self.retired.remove(index).held);
        true
    }

    fn release_where(&mut self, chosen: impl Fn(&Retired) -> bool) {
        for mut retired in self.retired.extract_if(.., |retired| chosen(retired)) {
            self.cache.release(&mut retired.held);
        }
    }
}

fn may_join(branch: &Branch, other: &Branch, max_members: usize) -> bool {
    branch.members.len() + other.members.len() <= max_members && branch.tokens == other.tokens
}
