//! WASI with nothing behind it, so that stock toolchains' components link.

use std::{cell::Cell, time::Duration};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use wasmtime_wasi::{HostMonotonicClock, HostWallClock, WasiCtx};

/// Bounds the time that one request for random bytes keeps the host busy, since nothing interrupts it.
const MAX_RANDOM_BYTES: u64 = 1 << 20;

/// No files, network, arguments or environment; empty input and discarded output; and nothing that differs between
/// two calls with the same `seed`.
pub(crate) fn context(seed: u64) -> WasiCtx {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    WasiCtx::builder()
        .allow_tcp(false)
        .allow_udp(false)
        .allow_ip_name_lookup(false)
        .wall_clock(VirtualClock::default())
        .monotonic_clock(VirtualClock::default())
        .max_random_size(MAX_RANDOM_BYTES)
        .insecure_random_seed(random.random())
        .insecure_random(Xoshiro256PlusPlus::from_rng(&mut random))
        .secure_random(random)
        .build()
}

/// Starts at zero and moves one step each time it is read, so that a guest which waits for it to move goes on.
#[derive(Default)]
struct VirtualClock {
    nanoseconds: Cell<u64>,
}

const STEP_NANOSECONDS: u64 = 1_000;

impl HostMonotonicClock for VirtualClock {
    fn resolution(&self) -> u64 {
        STEP_NANOSECONDS
    }

    fn now(&self) -> u64 {
        self.nanoseconds.replace(self.nanoseconds.get() + STEP_NANOSECONDS)
    }
}

impl HostWallClock for VirtualClock {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(STEP_NANOSECONDS)
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(HostMonotonicClock::now(self))
    }
}
