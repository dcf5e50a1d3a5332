//! The ranks of a job, and what they exchange. Messages go as CBOR, which unlike JSON can hold a NaN.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use rollout_policy::Policy;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::communicator::Communicator;
use crate::config::Placement;
use crate::events::Stopper;
use crate::{Error, Result};

const LEADER: usize = 0;
/// MPI's own waiting would keep a core busy.
const POLL_EVERY: Duration = Duration::from_micros(500);

/// The processes of a job. The default is this process alone.
#[derive(Clone, Default)]
pub struct ProcessGroup {
    communicator: Option<Arc<dyn Communicator>>,
    /// The ranks whose reply to the last command rank 0 has yet to read.
    unanswered: Arc<Mutex<BTreeSet<usize>>>,
}

/// What rank 0 has the others do next. `train::follower` answers each.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) enum Command {
    Load,
    ReplacePlugins,
    Collect,
    Accumulate,
    ReduceGradient,
    BroadcastParameters,
    /// Take the present weights as the KL term's reference.
    FreezeReference,
    Exit,
}

#[derive(Deserialize, Serialize)]
enum Reply<T> {
    Done(T),
    InputError(String),
    EngineError(String),
}

impl ProcessGroup {
    pub fn new(communicator: Arc<dyn Communicator>) -> Self {
        Self { communicator: Some(communicator), ..Self::default() }
    }

    /// Lets the other ranks end. Rank 0 calls it once its work has succeeded or was stopped.
    pub fn shut_down(&self) -> Result<()> {
        self.command(Command::Exit)
    }

    pub(crate) fn size(&self) -> usize {
        self.communicator.as_ref().map_or(1, |communicator| communicator.size())
    }

    pub(crate) fn placement(&self) -> Placement {
        let Some(communicator) = &self.communicator else { return Placement::default() };
        Placement {
            rank: communicator.rank(),
            ranks: communicator.size(),
            local_rank: communicator.local_rank(),
            local_ranks: communicator.local_size(),
        }
    }

    /// The rank that samples the group in this slot of a step, and learns from it. Groups go to the ranks in turn.
    pub(crate) fn owner(&self, slot: usize) -> usize {
        slot % self.size()
    }
}

/// Rank 0's side.
impl ProcessGroup {
    pub(crate) fn command(&self, command: Command) -> Result<()> {
        // A stop, or the failure of one rank, leaves replies unread, and a rank may be waiting to get rid of its own.
        let unread = std::mem::take(&mut *self.unanswered());
        for rank in unread {
            self.await_bytes(rank, None)?;
        }
        if matches!(command, Command::Load | Command::ReplacePlugins | Command::Collect | Command::Accumulate) {
            self.unanswered().extend(self.followers());
        }
        self.broadcast(&command)
    }

    pub(crate) fn broadcast(&self, message: &impl Serialize) -> Result<()> {
        self.followers().try_for_each(|rank| self.send(rank, message))
    }

    /// Sends each other rank the command and its part, and gives rank 0's own part.
    pub(crate) fn scatter<T: Serialize>(&self, command: Command, part_of: impl Fn(usize) -> T) -> Result<T> {
        self.command(command)?;
        for rank in self.followers() {
            self.send(rank, &part_of(rank))?;
        }
        Ok(part_of(LEADER))
    }

    /// Sends the other ranks these bytes as they are.
    pub(crate) fn broadcast_bytes(&self, bytes: &[u8]) {
        self.followers().for_each(|rank| self.communicator().send(rank, bytes));
    }

    /// Waits for each other rank's reply to the last command.
    pub(crate) fn gather<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.followers().map(|rank| self.await_reply(rank, None)).collect()
    }

    /// Gathers a list from each rank, and merges them with rank 0's `own` so that there is one item for each slot.
    pub(crate) fn gather_in_order<T: DeserializeOwned>(
        &self,
        own: Vec<T>,
        slots: impl Iterator<Item = usize>,
        stopper: &Stopper,
    ) -> Result<Vec<T>> {
        let mut lists = vec![own.into_iter()];
        for rank in self.followers() {
            lists.push(self.await_reply::<Vec<T>>(rank, Some(stopper))?.into_iter());
        }
        let merged: Option<_> = slots.map(|slot| lists[self.owner(slot)].next()).collect();
        merged.ok_or_else(|| Error::Engine("a rank has left out some of its groups".into()))
    }

    /// Adds the other ranks' gradients to rank 0's.
    pub(crate) fn reduce_gradient(&self, policy: &mut Policy) -> Result<()> {
        if self.size() > 1 {
            self.command(Command::ReduceGradient)?;
            self.join_reduce(policy)?;
        }
        Ok(())
    }

    /// Only rank 0 updates, and then sends its trained parameters. So no rank can drift, whatever its hardware.
    pub(crate) fn broadcast_parameters(&self, policy: &Policy) -> Result<()> {
        if self.size() > 1 {
            self.command(Command::BroadcastParameters)?;
            policy.read_parameters(|values| self.communicator().broadcast(values))?;
        }
        Ok(())
    }

    fn unanswered(&self) -> MutexGuard<'_, BTreeSet<usize>> {
        self.unanswered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn followers(&self) -> impl Iterator<Item = usize> {
        1..self.size()
    }

    fn await_reply<T: DeserializeOwned>(&self, rank: usize, stopper: Option<&Stopper>) -> Result<T> {
        let bytes = self.await_bytes(rank, stopper)?;
        self.unanswered().remove(&rank);
        match decode(&bytes, rank)? {
            Reply::Done(value) => Ok(value),
            Reply::InputError(message) => Err(Error::bad_input(format!("rank {rank}: {message}"))),
            Reply::EngineError(message) => Err(Error::Engine(format!("rank {rank}: {message}"))),
        }
    }
}

/// The other ranks' side.
impl ProcessGroup {
    /// Rank 0's next command, or the part that follows one.
    pub(crate) fn receive<T: DeserializeOwned>(&self) -> Result<T> {
        decode(&self.receive_bytes()?, LEADER)
    }

    pub(crate) fn receive_bytes(&self) -> Result<Vec<u8>> {
        self.await_bytes(LEADER, None)
    }

    /// A failure goes to rank 0, which reports it.
    pub(crate) fn reply(&self, result: Result<impl Serialize>) -> Result<()> {
        let reply = match result {
            Ok(value) => Reply::Done(value),
            Err(error) if error.is_input() => Reply::InputError(error.to_string()),
            Err(error) => Reply::EngineError(error.to_string()),
        };
        self.send(LEADER, &reply)
    }

    pub(crate) fn join_reduce(&self, policy: &mut Policy) -> Result<()> {
        Ok(policy.modify_gradient(|values| self.communicator().reduce_sum(values))?)
    }

    pub(crate) fn receive_parameters(&self, policy: &mut Policy) -> Result<()> {
        Ok(policy.write_parameters(|values| self.communicator().broadcast(values))?)
    }
}

impl ProcessGroup {
    fn communicator(&self) -> &dyn Communicator {
        self.communicator.as_deref().expect("only a job of several ranks exchanges anything")
    }

    fn send(&self, to: usize, message: &impl Serialize) -> Result<()> {
        let mut bytes = Vec::new();
        let written = ciborium::into_writer(message, &mut bytes);
        written.map_err(|error| Error::Engine(format!("cannot write a message to rank {to}: {error}")))?;
        self.communicator().send(to, &bytes);
        Ok(())
    }

    fn await_bytes(&self, from: usize, stopper: Option<&Stopper>) -> Result<Vec<u8>> {
        loop {
            if let Some(bytes) = self.communicator().try_receive(from) {
                return Ok(bytes);
            }
            if stopper.is_some_and(Stopper::is_stopped) {
                return Err(Error::Stopped);
            }
            thread::sleep(POLL_EVERY);
        }
    }
}

fn decode<T: DeserializeOwned>(bytes: &[u8], from: usize) -> Result<T> {
    // The default buffer would refuse a long key in a task's data.
    ciborium::from_reader_with_buffer(bytes, &mut vec![0; bytes.len()]).map_err(|error| {
        Error::Engine(format!("cannot read a message of rank {from}: {error}. All ranks must run the same build"))
    })
}
