//! Ctrl-C and SIGTERM stop a run cleanly. A second one ends the program at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;
use std::{io, thread};

use rollout_engine::Stopper;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// Holds the number of the signal that came, or 0.
pub struct Signals(Arc<AtomicUsize>);

#[derive(Debug, thiserror::Error)]
#[error("Stopped after {steps} steps. The same command resumes the run.")]
pub struct Stopped {
    steps: u64,
    /// As a shell reports a program that the signal has ended.
    pub exit_status: u8,
}

impl Signals {
    pub fn stop(stopper: Stopper) -> io::Result<Self> {
        let number = Arc::<AtomicUsize>::default();
        let was_heard = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_shutdown(signal, 128 + signal, was_heard.clone())?;
            flag::register_usize(signal, number.clone(), signal as usize)?;
        }
        let heard = number.clone();
        thread::Builder::new().name("signals".to_owned()).spawn(move || {
            while heard.load(Ordering::Relaxed) == 0 {
                thread::sleep(Duration::from_millis(20));
            }
            stopper.stop();
            crate::output::report("stopping and saving. Press Ctrl-C again to quit without saving");
            // `timeout` and `sudo` pass one signal on twice.
            thread::sleep(Duration::from_millis(500));
            was_heard.store(true, Ordering::SeqCst);
        })?;
        Ok(Self(number))
    }

    pub fn into_error(self, steps: u64) -> Stopped {
        Stopped { steps, exit_status: 128 + self.0.load(Ordering::Relaxed) as u8 }
    }
}
