//! WASI 0.2 with next to nothing behind it, so that stock toolchains' components link.

mod clock;
mod filesystem;
mod http;
mod output;

use std::{
    mem,
    path::{Path, PathBuf},
};

pub(crate) use clock::VirtualClock;
pub(crate) use output::Output;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use wasmtime::component::{Component, Linker};
use wasmtime_wasi::{FsPerms, ResourceTable, WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView};

use crate::{
    Failure, FailureKind,
    host::Host,
    host::files::folder_lost,
    host::log::{Log, Stream},
    limits::MAX_HANDLES,
    limits::watchdog::Sleep,
};

/// Bounds the time that one request for random bytes keeps the host busy, since nothing interrupts it.
const MAX_RANDOM_BYTES: u64 = 1 << 20;

pub(crate) struct Wasi {
    context: WasiCtx,
    handles: ResourceTable,
    clock: VirtualClock,
    opened: filesystem::Opened,
}

impl Wasi {
    pub fn new(seed: u64, log: &Log, folder: Option<&Path>, packages: &[PathBuf]) -> Result<Self, Failure> {
        let clock = VirtualClock::default();
        let mut builder = isolated(seed, &clock);
        builder.stdout(to_log(log, Stream::Stdout)).stderr(to_log(log, Stream::Stderr));
        if let Some(folder) = folder {
            builder.preopened_dir(folder, ".", FsPerms::ReadOnly).map_err(folder_lost)?;
        }
        for (index, folder) in packages.iter().enumerate() {
            builder.preopened_dir(folder, format!("/packages/{index}"), FsPerms::ReadOnly).map_err(|error| {
                Failure::new(FailureKind::Unavailable, format!("cannot open {}: {error}", folder.display()))
            })?;
        }
        let mut handles = ResourceTable::new();
        handles.set_max_capacity(MAX_HANDLES);
        Ok(Self { context: builder.build(), handles, clock, opened: filesystem::Opened::default() })
    }

    pub fn sleep(&self) -> &Sleep {
        self.clock.sleep()
    }

    pub fn max_handles(&self) -> usize {
        self.handles.max_capacity()
    }

    pub fn reseed(&mut self, seed: u64) {
        mem::swap(self.context.random(), seeded(seed).build().random());
    }
}

/// No network, arguments, environment or input, and nothing that differs between two calls with the same `seed`.
pub(crate) fn isolated(seed: u64, clock: &VirtualClock) -> WasiCtxBuilder {
    let mut builder = seeded(seed);
    builder.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).allow_blocking_current_thread(true);
    builder.wall_clock(clock.clone());
    builder
}

fn to_log(log: &Log, stream: Stream) -> Output {
    let log = log.clone();
    Output::new(move |bytes| {
        log.print(stream, bytes);
        Ok(())
    })
}

fn seeded(seed: u64) -> WasiCtxBuilder {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut builder = WasiCtx::builder();
    builder
        .max_random_size(MAX_RANDOM_BYTES)
        .insecure_random_seed(random.random())
        .insecure_random(Xoshiro256PlusPlus::from_rng(&mut random))
        .secure_random(random);
    builder
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi.context, table: &mut self.wasi.handles }
    }
}

/// wasmtime's WASI, with our own functions in place of those that could block or tell the real time.
pub(crate) fn add_to_linker(linker: &mut Linker<Host>, component: &Component) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    linker.allow_shadowing(true);
    clock::add_to_linker(linker)?;
    filesystem::add_to_linker(linker)?;
    http::add_to_linker(linker, component)
}
