//! Scores rollouts on worker threads while the caller goes on generating.

use std::sync::{
    Arc, OnceLock,
    mpsc::{Receiver, Sender, channel},
};

use rayon::ThreadPool;
use rollout_sandbox::Semaphore;

use crate::Result;
use crate::config::MAX_WAITING_GUESTS;
use crate::plugins::{LoadedReward, PluginError, Plugins, worker_pool};
#[cfg(feature = "train")]
use crate::types::Prompt;
use crate::types::{Outcome, Rollout, Task};

/// The threads that call reward functions. A guest, which is a WASM plugin's code, never holds one of the caller's.
#[derive(Clone, Debug)]
pub(crate) struct Scorer {
    workers: Arc<Workers>,
}

#[derive(Debug)]
struct Workers {
    plain: ThreadPool,
    /// For plugins with the `models` or `http` grant, which mostly wait. Many at once fill the models' batches.
    waiting: OnceLock<Option<ThreadPool>>,
    /// In both pools together no more guests compute than `plain` has threads.
    permits: Arc<Semaphore>,
}

impl Workers {
    fn pool_for(&self, reward: &LoadedReward) -> &ThreadPool {
        let start = || worker_pool(MAX_WAITING_GUESTS.max(self.plain.current_num_threads())).ok();
        let may_wait = matches!(reward, LoadedReward::Plugin(plugin) if plugin.settings().may_wait());
        let waiting = may_wait.then(|| self.waiting.get_or_init(start).as_ref());
        waiting.flatten().unwrap_or(&self.plain)
    }
}

impl Scorer {
    /// Lets `threads` guests compute at once; 0 means one per core.
    pub fn new(threads: usize) -> Result<Self, PluginError> {
        let plain = worker_pool(threads)?;
        let permits = Semaphore::new(plain.current_num_threads());
        Ok(Self { workers: Arc::new(Workers { plain, waiting: OnceLock::new(), permits }) })
    }

    pub fn threads(&self) -> usize {
        self.workers.plain.current_num_threads()
    }

    /// Whatever else calls guests takes a permit of this, so that no more of them compute than there are threads.
    #[cfg(feature = "train")]
    pub fn semaphore(&self) -> &Arc<Semaphore> {
        &self.workers.permits
    }

    /// Opens a group of `size` rollouts of one task. All of it is scored by the versions in `plugins`.
    pub fn group(&self, plugins: &Plugins, task: impl Into<Arc<Task>>, size: usize) -> PendingGroup {
        let (sender, receiver) = channel();
        PendingGroup {
            workers: Arc::clone(&self.workers),
            rewards: plugins.reward_functions().collect(),
            task: task.into(),
            members: vec![None; size],
            missing: size,
            sender,
            receiver,
        }
    }
}

/// A group whose rollouts are coming in or being scored.
#[derive(Debug)]
pub(crate) struct PendingGroup {
    workers: Arc<Workers>,
    rewards: Vec<LoadedReward>,
    task: Arc<Task>,
    members: Vec<Option<Member>>,
    missing: usize,
    sender: Sender<Scored>,
    receiver: Receiver<Scored>,
}

#[derive(Clone, Debug)]
struct Member {
    task: Arc<Task>,
    rollout: Rollout,
    /// False for one that is there only for groupwise rewards to compare with.
    is_scored: bool,
}

struct Scored {
    rollout: usize,
    reward: usize,
    outcome: Outcome,
}

impl PendingGroup {
    /// Hands over the group's rollout number `index`, in any order, and returns at once.
    /// Groupwise rewards start with the last one to come.
    ///
    /// # Panics
    /// If `index` is outside the group or was already submitted.
    pub fn submit(&mut self, index: usize, rollout: Rollout) {
        self.add(index, Member { task: Arc::clone(&self.task), rollout, is_scored: true });
    }

    /// As [`Self::submit`], for an episode whose opening has replaced the task's prompt.
    #[cfg(feature = "train")]
    pub fn submit_for(&mut self, index: usize, prompt: &Prompt, rollout: Rollout) {
        self.add(index, Member { task: self.task_with(prompt), rollout, is_scored: true });
    }

    /// As [`Self::submit_for`], but only groupwise rewards see the rollout, and [`Self::wait`] leaves it out.
    #[cfg(feature = "train")]
    pub fn submit_peer(&mut self, index: usize, prompt: &Prompt, rollout: Rollout) {
        self.add(index, Member { task: self.task_with(prompt), rollout, is_scored: false });
    }

    /// Episodes that opened alike share one copy of the columns.
    #[cfg(feature = "train")]
    fn task_with(&self, prompt: &Prompt) -> Arc<Task> {
        let of_members = self.members.iter().flatten().map(|member| &member.task);
        let shared = [&self.task].into_iter().chain(of_members).find(|task| task.prompt == *prompt);
        shared.cloned().unwrap_or_else(|| {
            let mut task = Task::clone(&self.task);
            task.prompt = prompt.clone();
            Arc::new(task)
        })
    }

    fn add(&mut self, index: usize, member: Member) {
        assert!(self.members[index].is_none(), "rollout {index} was submitted twice");
        let alone = member.is_scored.then(|| vec![(index, member.clone())]);
        self.members[index] = Some(member);
        self.missing -= 1;
        for (position, reward) in self.rewards.iter().enumerate() {
            if !reward.is_groupwise() {
                alone.iter().for_each(|alone| self.start_call(position, alone.clone()));
            } else if self.missing == 0 {
                self.by_opening().into_iter().for_each(|members| self.start_call(position, members));
            }
        }
    }

    /// A call has one task, so episodes that opened differently cannot share one.
    fn by_opening(&self) -> Vec<Vec<(usize, Member)>> {
        let mut calls: Vec<Vec<(usize, Member)>> = Vec::new();
        for (index, member) in self.members.iter().flatten().cloned().enumerate() {
            match calls.iter_mut().find(|call| call[0].1.task.prompt == member.task.prompt) {
                Some(call) => call.push((index, member)),
                None => calls.push(vec![(index, member)]),
            }
        }
        calls.retain(|call| call.iter().any(|(_, member)| member.is_scored));
        calls
    }

    /// Blocks until every call has ended, and gives `outcomes[rollout][reward]`.
    ///
    /// # Panics
    /// If a rollout was never submitted.
    pub fn wait(self) -> Vec<Vec<Outcome>> {
        assert_eq!(self.missing, 0, "every rollout of a group must be submitted before waiting for it");
        drop(self.sender);
        let mut scored: Vec<Scored> = self.receiver.iter().collect();
        scored.sort_by_key(|call| (call.rollout, call.reward));
        let mut outcomes = scored.into_iter().map(|call| call.outcome);
        let rewards = self.rewards.len();
        self.members
            .iter()
            .flatten()
            .filter(|member| member.is_scored)
            .map(|_| outcomes.by_ref().take(rewards).collect())
            .collect()
    }

    /// The `members` have one task, and each comes with its index.
    fn start_call(&self, position: usize, members: Vec<(usize, Member)>) {
        let reward = self.rewards[position].clone();
        let sender = self.sender.clone();
        let permits = Arc::clone(&self.workers.permits);
        self.workers.pool_for(&reward).spawn_fifo(move || {
            let rollouts = Vec::from_iter(members.iter().map(|(_, member)| member.rollout.clone()));
            let evaluate = || reward.evaluate(&members[0].1.task, &rollouts);
            let outcomes = match reward {
                LoadedReward::Plugin(_) => permits.run_guest(evaluate),
                // It takes no permit: code that uses rayon may run a guest's job while it waits, and that job needs
                // one.
                LoadedReward::Native(_) => evaluate(),
            };
            for (&(rollout, _), outcome) in members.iter().zip(outcomes).filter(|((_, member), _)| member.is_scored) {
                // Nobody listens once the group has been dropped, and that is no fault.
                let _ = sender.send(Scored { rollout, reward: position, outcome });
            }
        });
    }
}
