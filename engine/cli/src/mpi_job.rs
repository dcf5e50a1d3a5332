//! This process as a rank of an MPI job.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::{Context, Result};
use mpi::Threading;
use mpi::collective::{Root, SystemOperation};
use mpi::point_to_point::{Destination, MatchedReceiveVec, Source};
use mpi::topology::{Communicator, SimpleCommunicator};
use rollout_engine::{Event, ProcessGroup};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::error::{UsageError, report_failure};
use crate::output::note;

const PANICKED: u8 = 101;

struct World {
    rank: usize,
    ranks: usize,
    local_rank: usize,
    local_ranks: usize,
}

impl rollout_engine::Communicator for World {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.ranks
    }

    fn local_rank(&self) -> usize {
        self.local_rank
    }

    fn local_size(&self) -> usize {
        self.local_ranks
    }

    fn send(&self, to: usize, bytes: &[u8]) {
        SimpleCommunicator::world().process_at_rank(to as i32).send(bytes);
    }

    fn try_receive(&self, from: usize) -> Option<Vec<u8>> {
        let message = SimpleCommunicator::world().process_at_rank(from as i32).immediate_matched_probe()?;
        Some(message.matched_receive_vec().0)
    }

    fn reduce_sum(&self, values: &mut [f32]) {
        let world = SimpleCommunicator::world();
        let own = values.to_vec();
        match self.rank {
            0 => world.process_at_rank(0).reduce_into_root(&own[..], values, SystemOperation::sum()),
            _ => world.process_at_rank(0).reduce_into(&own[..], SystemOperation::sum()),
        }
    }

    fn broadcast(&self, values: &mut [f32]) {
        SimpleCommunicator::world().process_at_rank(0).broadcast_into(values);
    }
}

/// Rank 0 does `work`, and the others follow it. A rank that fails ends them all, with its exit status.
///
/// The launcher has told of `launched` ranks, in `variable`.
pub fn join(variable: &str, launched: usize, work: impl FnOnce(ProcessGroup) -> Result<()>) -> Result<()> {
    let (universe, _) = mpi::initialize_with_threading(Threading::Funneled).context("cannot start MPI")?;
    let world = universe.world();
    let rank = world.rank() as usize;
    let ranks = world.size() as usize;
    if ranks != launched {
        let problem = format!(
            "{variable} tells of {launched} ranks, but MPI sees {ranks}. Use the mpirun of the MPI that this was built \
             with, or `srun --mpi=pmix`. To run alone, unset that variable"
        );
        return Err(UsageError(problem).into());
    }
    let machine = world.split_shared(world.rank());
    let communicator =
        Arc::new(World { rank, ranks, local_rank: machine.rank() as usize, local_ranks: machine.size() as usize });
    let take_part = || match rank {
        0 => {
            let group = ProcessGroup::new(communicator);
            work(group.clone()).and_then(|()| Ok(group.shut_down()?))
        }
        _ => follow(communicator).with_context(|| format!("rank {rank}")),
    };
    // An orderly end would wait for ranks that are waiting for this one.
    match catch_unwind(AssertUnwindSafe(take_part)) {
        Ok(Ok(())) => Ok(()),
        Ok(Err(error)) => world.abort(report_failure(&error).into()),
        Err(_) => world.abort(PANICKED.into()),
    }
}

fn follow(communicator: Arc<World>) -> Result<()> {
    // A launcher signals every rank. This one must stay until rank 0 has saved, and has ended the job.
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    let rank = communicator.rank;
    Ok(rollout_engine::follow(ProcessGroup::new(communicator), move |event| {
        if let Event::Warning(warning) = event {
            note(&format!("warning: rank {rank}: {warning}"));
        }
    })?)
}
