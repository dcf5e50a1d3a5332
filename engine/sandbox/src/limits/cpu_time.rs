//! Clocks that stand still while the machine is busy with something else, or the process is stopped.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// Times work that several threads, or a GPU, may share.
pub struct Stopwatch {
    started: Instant,
    process_time: Duration,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { started: Instant::now(), process_time: read(ClockId::ProcessCPUTime) }
    }

    /// The time that has passed, but no more than the process has spent computing.
    pub fn elapsed(&self) -> Duration {
        self.started.elapsed().min(read(ClockId::ProcessCPUTime).saturating_sub(self.process_time))
    }
}

/// How long this thread has computed.
pub(crate) fn thread_time() -> Duration {
    read(ClockId::ThreadCPUTime)
}

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().expect("CPU time is never negative")
}
