//! Keeps the open sessions within what the user allows and the server holds.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::wire::{Setback, unavailable};
use crate::config::OpenEnvSettings;

pub(super) struct Capacity {
    state: Mutex<State>,
    freed: Condvar,
    timeout: Duration,
}

struct State {
    limit: usize,
    seated: usize,
    /// Those seated whom the server has let in.
    playing: usize,
    last_played: Instant,
}

pub(super) struct Seat<'a> {
    capacity: &'a Capacity,
    is_playing: bool,
}

impl Capacity {
    pub fn new(settings: &OpenEnvSettings) -> Self {
        let state = State { limit: settings.max_sessions, seated: 0, playing: 0, last_played: Instant::now() };
        Self { state: Mutex::new(state), freed: Condvar::new(), timeout: settings.capacity_timeout }
    }

    /// Calls `open` until the server has room. The time limit runs only while other clients hold every session.
    pub fn admit<T>(&self, mut open: impl FnMut() -> Result<T, Setback>) -> Result<(T, Seat<'_>), Setback> {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(10));
        loop {
            let mut seat = self.seat();
            match open() {
                Ok(opened) => {
                    self.state().playing += 1;
                    seat.is_playing = true;
                    return Ok((opened, seat));
                }
                Err(Setback::Full(most)) => {
                    let mut state = self.state();
                    state.limit = most.map_or(state.limit, |most| most.clamp(1, state.limit));
                    if state.playing == 0 && began.max(state.last_played).elapsed() > self.timeout {
                        let cause = format!("the server was full for {:?} (`openenv.capacity_timeout`)", self.timeout);
                        return Err(unavailable(cause).into());
                    }
                }
                Err(setback) => return Err(setback),
            }
            drop(seat);
            thread::sleep(pause);
            pause = Duration::from_secs(1).min(pause * 2);
        }
    }

    fn seat(&self) -> Seat<'_> {
        let free = self.freed.wait_while(self.state(), |state| state.seated >= state.limit);
        free.unwrap_or_else(PoisonError::into_inner).seated += 1;
        Seat { capacity: self, is_playing: false }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut state = self.capacity.state();
        state.seated -= 1;
        if self.is_playing {
            state.playing -= 1;
            state.last_played = Instant::now();
        }
        self.capacity.freed.notify_one();
    }
}
