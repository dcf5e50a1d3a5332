//! The replies that the last evaluation is compared with. Checkpoints keep them, so that a changed reward can score
//! them again.

use std::path::Path;

use crate::Result;
use crate::eval::held_out::EvalGroups;
use crate::eval::saved::{load_eval_groups, save_eval_groups};
use crate::storage::checkpoint::Checkpoint;
use crate::storage::layout::{AFTER_SFT, BEFORE};

/// Each is `None` until it is made, and if no task is held out.
#[derive(Default)]
pub(super) struct Baselines {
    pub before: Option<EvalGroups>,
    pub after_sft: Option<EvalGroups>,
}

impl Baselines {
    pub fn load(checkpoint: &Checkpoint) -> Result<Self> {
        Ok(Self { before: load_eval_groups(checkpoint, BEFORE)?, after_sft: load_eval_groups(checkpoint, AFTER_SFT)? })
    }

    pub fn save(&self, checkpoint: &Path) -> Result<()> {
        for (groups, name) in [(&self.before, BEFORE), (&self.after_sft, AFTER_SFT)] {
            if let Some(groups) = groups {
                save_eval_groups(groups, &checkpoint.join(name))?;
            }
        }
        Ok(())
    }
}
