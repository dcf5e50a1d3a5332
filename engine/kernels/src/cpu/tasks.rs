//! Shares an operation's tasks out among the threads.
//!
//! A decoding step is hundreds of operations of some microseconds each, and waking a thread takes longer than one of
//! them. So a thread that has to wait stays awake for a while, which rayon's own threads do too briefly.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rayon::{ThreadPool, Yield};

const AWAKE: Duration = Duration::from_micros(500);

/// The tasks that one thread starts with, on a cache line of their own.
#[repr(align(128))]
struct Queue {
    next: AtomicUsize,
    end: usize,
}

impl Queue {
    fn take(&self) -> Option<usize> {
        Some(self.next.fetch_add(1, Ordering::Relaxed)).filter(|&task| task < self.end)
    }
}

/// Waits for `is_over`, but not for long. Other programs' threads may run meanwhile.
fn stay_awake(mut is_over: impl FnMut() -> bool) {
    let started = Instant::now();
    while !(0..64).any(|_| is_over()) && started.elapsed() < AWAKE {
        thread::yield_now();
    }
}

/// Calls `work(scratch, task)` for each task. Tasks that follow each other mostly share a thread and its scratch.
pub fn each<S: Default>(pool: &ThreadPool, tasks: usize, work: impl Fn(&mut S, usize) + Sync) {
    let threads = pool.current_num_threads().min(tasks);
    if threads <= 1 {
        let mut scratch = S::default();
        return (0..tasks).for_each(|task| work(&mut scratch, task));
    }
    let queue = |index: usize| Queue { next: (tasks * index / threads).into(), end: tasks * (index + 1) / threads };
    let queues: Vec<_> = (0..threads).map(queue).collect();
    let helping = AtomicUsize::new(0);
    // A thread that is held up leaves the rest of its tasks to the others.
    let drain = |own: usize| {
        let mut scratch = S::default();
        for queue in queues[own..].iter().chain(&queues[..own]) {
            std::iter::from_fn(|| queue.take()).for_each(|task| work(&mut scratch, task));
        }
    };
    pool.scope(|scope| {
        let leader = pool.current_thread_index();
        let drain = &drain;
        let helping = &helping;
        for own in 1..threads {
            scope.spawn(move |_| {
                helping.fetch_add(1, Ordering::Relaxed);
                drain(own);
                await_more_work(leader);
                helping.fetch_sub(1, Ordering::Relaxed);
            });
        }
        drain(0);
        stay_awake(|| {
            std::hint::spin_loop();
            helping.load(Ordering::Relaxed) == 0
        });
    });
}

/// Leaves this thread a job that looks out for the next. The leader must not wait: that work will come from it.
fn await_more_work(leader: Option<usize>) {
    let is_helper = move || rayon::current_thread_index() != leader;
    if is_helper() {
        // The leader may yet steal it.
        rayon::spawn(move || {
            if is_helper() {
                stay_awake(|| rayon::yield_now() == Some(Yield::Executed));
            }
        });
    }
}
