//! Whether a launcher has started this process as one of several ranks.

use std::env;

use anyhow::Result;
use rollout_engine::ProcessGroup;

/// Those of Open MPI, of MPICH and its kin, and of `srun`. A batch script's own `SLURM_NTASKS` starts no ranks.
const SIZE_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];

/// Does `work` with the other ranks, if there are any. They never get to it themselves.
pub fn lead(work: impl FnOnce(ProcessGroup) -> Result<()>) -> Result<()> {
    let launched = SIZE_VARIABLES.into_iter().find_map(|name| Some((name, env::var(name).ok()?.parse().ok()?)));
    match launched {
        None | Some((_, 0usize | 1)) => work(ProcessGroup::default()),
        #[cfg(feature = "mpi")]
        Some((name, ranks)) => crate::mpi_job::join(name, ranks, work),
        #[cfg(not(feature = "mpi"))]
        Some((name, ranks)) => Err(crate::error::UsageError(format!(
            "this is one of {ranks} ranks, as {name} says, but this build has no MPI. Build it with `--features mpi`, \
             or start one process without that variable"
        ))
        .into()),
    }
}
