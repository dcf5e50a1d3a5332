//! Scores rollouts on worker threads while the caller goes on generating.

use std::sync::{
    Arc, OnceLock,
    mpsc::{Receiver, Sender, channel},
};

use rayon::ThreadPool;
use rollout_sandbox::Semaphore;

use crate::Result;
use crate::config::MAX_WAITING_GUESTS;
use crate::plugins::{LoadedPlugin, NativeReward, PluginError, Plugins, groupwise, worker_pool};
use crate::types::{Outcome, Rollout, Task};

/// The threads that run guests. A guest never holds one of the caller's.
#[derive(Clone, Debug)]
pub struct Scorer {
    workers: Arc<Workers>,
}

#[derive(Debug)]
struct Workers {
    plain: ThreadPool,
    /// For plugins with the `models` grant, which mostly wait. Many at once fill the models' batches.
    waiting: OnceLock<Option<ThreadPool>>,
    /// In both pools together no more guests compute than `plain` has threads.
    permits: Arc<Semaphore>,
}

impl Workers {
    fn pool_for(&self, plugin: &LoadedPlugin) -> &ThreadPool {
        let start = || worker_pool(MAX_WAITING_GUESTS.max(self.plain.current_num_threads())).ok();
        let waiting = plugin.settings().models.then(|| self.waiting.get_or_init(start).as_ref());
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

    /// Whatever else calls guests takes a permit of this, so that no more of them compute than there are threads.
    pub fn semaphore(&self) -> &Arc<Semaphore> {
        &self.workers.permits
    }

    /// Opens a group of `size` rollouts of one task. All of it is scored by the versions in `plugins`.
    pub fn group(&self, plugins: &Plugins, task: impl Into<Arc<Task>>, size: usize) -> PendingGroup {
        let (sender, receiver) = channel();
        PendingGroup {
            workers: Arc::clone(&self.workers),
            plugins: plugins.shared_rewards().cloned().collect(),
            native: Arc::clone(plugins.native()),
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
pub struct PendingGroup {
    workers: Arc<Workers>,
    plugins: Vec<Arc<LoadedPlugin>>,
    native: Arc<[NativeReward]>,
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
    /// False for one that is there only for groupwise plugins to compare with.
    is_scored: bool,
}

struct Scored {
    rollout: usize,
    plugin: usize,
    outcome: Outcome,
}

impl PendingGroup {
    /// Hands over the group's rollout number `index`, in any order, and returns at once.
    /// Groupwise plugins start with the last one to come.
    ///
    /// # Panics
    /// If `index` is outside the group or was already submitted.
    pub fn submit(&mut self, index: usize, rollout: Rollout) {
        self.submit_for(index, Arc::clone(&self.task), rollout);
    }

    /// As [`Self::submit`], for an episode whose opening has replaced the task's prompt.
    pub fn submit_for(&mut self, index: usize, task: Arc<Task>, rollout: Rollout) {
        self.add(index, Member { task, rollout, is_scored: true });
    }

    /// As [`Self::submit_for`], but only groupwise plugins see the rollout, and [`Self::wait`] leaves it out.
    pub fn submit_peer(&mut self, index: usize, task: Arc<Task>, rollout: Rollout) {
        self.add(index, Member { task, rollout, is_scored: false });
    }

    fn add(&mut self, index: usize, member: Member) {
        assert!(self.members[index].is_none(), "rollout {index} was submitted twice");
        if member.is_scored {
            (0..self.native.len()).for_each(|position| self.start_native_call(position, index, member.clone()));
        }
        let alone = member.is_scored.then(|| vec![(index, member.clone())]);
        self.members[index] = Some(member);
        self.missing -= 1;
        for (position, plugin) in self.plugins.iter().enumerate() {
            if !plugin.info().is_groupwise() {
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

    /// Blocks until every call has ended, and gives `outcomes[rollout][plugin]`.
    ///
    /// # Panics
    /// If a rollout was never submitted.
    pub fn wait(self) -> Vec<Vec<Outcome>> {
        assert_eq!(self.missing, 0, "every rollout of a group must be submitted before waiting for it");
        drop(self.sender);
        let mut scored: Vec<Scored> = self.receiver.iter().collect();
        scored.sort_by_key(|call| (call.rollout, call.plugin));
        let mut outcomes = scored.into_iter().map(|call| call.outcome);
        let rewards = self.plugins.len() + self.native.len();
        self.members
            .iter()
            .flatten()
            .filter(|member| member.is_scored)
            .map(|_| outcomes.by_ref().take(rewards).collect())
            .collect()
    }

    /// It takes no permit: a closure that uses rayon may run a guest's job while it waits, and that job needs one.
    fn start_native_call(&self, position: usize, index: usize, Member { task, rollout, .. }: Member) {
        let native = Arc::clone(&self.native);
        let sender = self.sender.clone();
        let plugin = self.plugins.len() + position;
        self.workers.plain.spawn_fifo(move || {
            let _ = sender.send(Scored { rollout: index, plugin, outcome: native[position].evaluate(&task, &rollout) });
        });
    }

    /// The `members` have one task, and each comes with its index.
    fn start_call(&self, plugin: usize, members: Vec<(usize, Member)>) {
        let loaded = Arc::clone(&self.plugins[plugin]);
        let sender = self.sender.clone();
        let permits = Arc::clone(&self.workers.permits);
        self.workers.pool_for(&loaded).spawn_fifo(move || {
            let rollouts = Vec::from_iter(members.iter().map(|(_, member)| member.rollout.clone()));
            let outcomes = permits.run_guest(|| groupwise::evaluate(&loaded, &members[0].1.task, &rollouts));
            for (&(rollout, _), outcome) in members.iter().zip(outcomes).filter(|((_, member), _)| member.is_scored) {
                // Nobody listens once the group has been dropped, and that is no fault.
                let _ = sender.send(Scored { rollout, plugin, outcome });
            }
        });
    }
}
