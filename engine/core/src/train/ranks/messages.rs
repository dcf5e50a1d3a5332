//! The leader's orders and the followers' replies. They go as CBOR, which unlike JSON can hold a NaN.

use std::borrow::Cow;
use std::thread;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Link;
use crate::config::TaskFormat;
use crate::train::collect::Plan;
use crate::train::episode::{Episode, Problem};
use crate::train::model::PlannedFor;
use crate::{Error, Result};

/// MPI's own waiting would keep a core busy.
const POLL_EVERY: Duration = Duration::from_micros(500);

/// Its episodes, and their advantages.
type SentGroup<'a> = (Cow<'a, [Episode]>, Cow<'a, [f64]>);

#[derive(Deserialize, Serialize)]
pub(super) enum Order<'a> {
    /// Its plugins' components follow. The reply tells the model's files apart.
    Load(Briefing),
    /// The new ones' components follow. The reply is empty.
    Adopt(Vec<PluginVersion>),
    /// The leader's trained parameters follow.
    TakeWeights {
        is_reference: bool,
    },
    /// Each problem has its index in the batch. The reply is their groups.
    Collect {
        problems: Vec<(usize, Problem)>,
        plan: Plan,
        begins_step: bool,
    },
    /// For each update come a reply with the passes, the sum, and the new weights.
    Learn {
        step: u64,
        groups: Vec<SentGroup<'a>>,
    },
    End,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Briefing {
    /// As TOML.
    pub settings: String,
    /// A benchmark has none, and ignores EOS.
    pub plugins: Option<Vec<PluginVersion>>,
    pub task_format: TaskFormat,
    pub is_frozen: bool,
    pub planned_for: Option<PlannedFor>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(super) struct PluginVersion {
    pub name: String,
    pub sha256: String,
    /// As TOML.
    pub settings: String,
}

#[derive(Deserialize, Serialize)]
pub(super) enum Reply<T> {
    Done(T),
    Failed { message: String, is_input: bool },
}

impl<T> Reply<T> {
    pub fn of(result: Result<T>) -> Self {
        result.map_or_else(|error| Self::Failed { message: error.to_string(), is_input: error.is_input() }, Self::Done)
    }

    pub fn into_result(self, rank: usize) -> Result<T> {
        match self {
            Self::Done(value) => Ok(value),
            Self::Failed { message, is_input: true } => Err(Error::Input(format!("rank {rank}: {message}"))),
            Self::Failed { message, .. } => Err(Error::Engine(format!("rank {rank}: {message}"))),
        }
    }
}

pub(super) fn send(link: &dyn Link, to: usize, message: &impl Serialize) -> Result<()> {
    let mut bytes = Vec::new();
    let written = ciborium::into_writer(message, &mut bytes);
    written.map_err(|error| Error::Engine(format!("cannot write a message to rank {to}: {error}")))?;
    link.send(to, &bytes);
    Ok(())
}

pub(super) fn await_bytes(link: &dyn Link, from: usize, gives_up: impl Fn() -> bool) -> Result<Vec<u8>> {
    loop {
        if let Some(bytes) = link.try_receive(from) {
            return Ok(bytes);
        }
        if gives_up() {
            return Err(Error::Engine("the run was stopped".into()));
        }
        thread::sleep(POLL_EVERY);
    }
}

pub(super) fn receive<T: DeserializeOwned>(link: &dyn Link, from: usize, gives_up: impl Fn() -> bool) -> Result<T> {
    let bytes = await_bytes(link, from, gives_up)?;
    // The default buffer would refuse a long key in a task's data.
    ciborium::from_reader_with_buffer(&bytes[..], &mut vec![0; bytes.len()]).map_err(|error| {
        Error::Engine(format!("cannot read a message of rank {from}: {error}. All ranks must run the same build"))
    })
}
