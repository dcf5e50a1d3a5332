//! Steps on two ranks, which are threads that talk through channels.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;

use super::follower::follow;
use super::tests::task;
use super::trainer::Trainer;
use crate::Error;
use crate::algo::trl_tests::assert_close;
use crate::config::Settings;
use crate::distributed::communicator::Communicator;
use crate::distributed::process_group::ProcessGroup;
use crate::events::Subscribers;
use crate::model::loading::Model;
use crate::reward::set::RewardSet;
use crate::rollout::worker::RolloutWorker;
use crate::setup::load::{RewardSource, load_on_all_ranks};
use crate::tasks::training::TrainingTasks;

/// A send waits for its receiver, as MPI's does with a long message.
struct Channels {
    rank: usize,
    outbox: SyncSender<Vec<u8>>,
    inbox: Mutex<Receiver<Vec<u8>>>,
}

impl Channels {
    fn send_values(&self, values: &[f32]) {
        self.outbox.send(values.iter().flat_map(|value| value.to_le_bytes()).collect()).unwrap();
    }

    fn receive_values(&self) -> Vec<f32> {
        let bytes = self.inbox.lock().unwrap().recv().unwrap();
        bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
    }
}

impl Communicator for Channels {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        2
    }

    fn local_rank(&self) -> usize {
        self.rank
    }

    fn local_size(&self) -> usize {
        2
    }

    fn send(&self, _: usize, bytes: &[u8]) {
        self.outbox.send(bytes.to_vec()).unwrap();
    }

    fn try_receive(&self, _: usize) -> Option<Vec<u8>> {
        self.inbox.lock().unwrap().try_recv().ok()
    }

    fn reduce_sum(&self, values: &mut [f32]) {
        match self.rank {
            0 => values.iter_mut().zip(self.receive_values()).for_each(|(own, theirs)| *own += theirs),
            _ => self.send_values(values),
        }
    }

    fn broadcast(&self, values: &mut [f32]) {
        match self.rank {
            0 => self.send_values(values),
            _ => values.copy_from_slice(&self.receive_values()),
        }
    }
}

/// Does `work` as rank 0, and then lets the other rank end.
fn on_two_ranks<T>(work: impl FnOnce(ProcessGroup) -> T) -> T {
    let (to_follower, from_leader) = sync_channel(0);
    let (to_leader, from_follower) = sync_channel(0);
    let group = |rank, outbox, inbox| ProcessGroup::new(Arc::new(Channels { rank, outbox, inbox: Mutex::new(inbox) }));
    let leader = group(0, to_follower, from_follower);
    let follower = group(1, to_leader, from_leader);
    let follower = thread::spawn(move || follow(follower, |_| ()));
    let result = work(leader.clone());
    leader.shut_down().unwrap();
    follower.join().unwrap().unwrap();
    result
}

/// Nine groups a step, so that the last chunk leaves a rank without one.
fn trainer(ranks: ProcessGroup, cache_bytes: usize) -> Trainer {
    let mut settings = Settings::with(
        "prompts_per_step = 9\nmax_completion_length = 8\ndtype = 'float32'\nthreads = 1\ndevice = 'cpu'\n\
         learning_rate = 0.1\nadam_epsilon = 1.0",
    );
    settings.policy.model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/tiny-llama").into();
    let mut model = Model::locate(&settings).unwrap();
    model.options.host_budgets.activation_cache = cache_bytes;
    let mut worker = RolloutWorker::new(model, RewardSet::random().unwrap(), ranks, &settings);
    worker.eos_ids.clear();
    let policy = load_on_all_ranks(&worker, &settings, RewardSource::Benchmark, &mut Subscribers::default()).unwrap();
    let tasks = TrainingTasks::of_rows(vec![task("one"), task("two"), task("three")], &settings);
    Trainer::new(policy, worker, tasks, &settings).unwrap()
}

/// The size of the first step's last chunk on each rank, and the weights after two steps.
fn train(ranks: ProcessGroup, cache_bytes: usize) -> (usize, Vec<f64>) {
    let mut trainer = trainer(ranks, cache_bytes);
    trainer.step(0).unwrap();
    let last_chunk = trainer.chunks.last_size();
    trainer.step(1).unwrap();
    (last_chunk, trainer.policy.parameters().unwrap().into_values().flatten().map(f64::from).collect())
}

#[test]
fn chunks_across_ranks_change_no_bit_and_two_ranks_agree_with_one() {
    let tokens_in_a_gib = trainer(ProcessGroup::default(), 1 << 30).policy.activation_cache_capacity()[2];
    let (whole_size, whole) = on_two_ranks(|ranks| train(ranks, 1 << 30));
    let (cut_size, cut) = on_two_ranks(|ranks| train(ranks, (400 << 30) / tokens_in_a_gib));
    assert_eq!((whole_size, cut_size), (5, 1));
    assert!(whole == cut);
    assert_close(&cut, &train(ProcessGroup::default(), 1 << 30).1, 1e-6);
}

#[test]
fn a_job_shuts_down_after_a_stop_that_left_a_reply_unread() {
    on_two_ranks(|ranks| {
        let mut trainer = trainer(ranks, 0);
        trainer.worker.stopper.stop();
        assert!(matches!(trainer.step(0), Err(Error::Stopped)));
    });
}

#[test]
fn another_rank_plays_its_share_of_a_benchmarks_episodes() {
    let step = |ranks| {
        let config = crate::Config::builder().with(|settings| {
            settings.model(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/tiny-llama"));
            settings.max_steps(1).prompts_per_step(2).num_generations(2).max_turns(3).max_completion_length(4);
        });
        let prompts = crate::RandomPrompts::new(&["a", "bc"], 5);
        let benchmark = crate::Benchmark::new(config.unwrap().build().unwrap(), prompts).episodes(6).ranks(ranks);
        let metrics = benchmark.run().unwrap().steps.remove(0);
        ["step_tokens", "completions/min_length", "reward"].map(|name| metrics[name])
    };
    assert_eq!(on_two_ranks(step), step(ProcessGroup::default()));
}
