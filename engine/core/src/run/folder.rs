//! Writes the run folder: its settings, checkpoints, summary and result. `storage` knows the formats.

use std::fs;
use std::path::{Path, PathBuf};

use super::baselines::Baselines;
use super::logs::RunLogs;
use crate::config::{PolicySettings, Settings};
use crate::plugins::Plugins;
use crate::storage::checkpoint::{self, Checkpoint, CheckpointState};
use crate::storage::disk::{Durability, files_below, write_file, write_folder};
use crate::storage::inputs::Inputs;
use crate::storage::layout::{CONFIG, CONFIG_HEADER, INPUTS, OPTIMIZER, SHARD_INDEX, result_name};
use crate::storage::lock::{Found, RunDirLock};
use crate::storage::own_files::{list_result_files, result_files};
use crate::storage::provenance::Provenance;
use crate::storage::summary::{FORMAT_VERSION, Summary};
use crate::train::trainer::Trainer;
use crate::{Error, Result};

pub(super) struct RunFolder {
    lock: RunDirLock,
    logs: RunLogs,
    newest_checkpoint: Option<Checkpoint>,
}

impl RunFolder {
    /// Records what the run begins with. One that resumes goes on from its `checkpoint`.
    pub fn open(
        lock: RunDirLock,
        settings: &Settings,
        inputs: &Inputs,
        plugins: &Plugins,
        checkpoint: Option<Checkpoint>,
    ) -> Result<Self> {
        let result = if lock.found == Found::RunToResume { result_files(&lock.path) } else { Vec::new() };
        let mut settings = settings.with_absolute_paths();
        for plugin in plugins.iter() {
            settings.plugins.entry(plugin.name().to_owned()).or_default();
        }
        let text = format!("{CONFIG_HEADER} Run folder format {FORMAT_VERSION}.\n{}", settings.to_toml()?);
        write_file(&lock.path.join(CONFIG), text.as_bytes(), Durability::Synced)?;
        list_result_files(&lock.path, &result)?;
        inputs.write(&lock.path)?;
        let position = checkpoint.as_ref().map(|checkpoint| checkpoint.state().logs.clone()).unwrap_or_default();
        let logs = RunLogs::open(&lock.path, &position, &plugins.records())?;
        Ok(Self { lock, logs, newest_checkpoint: checkpoint })
    }

    /// The subscriber that writes this folder's logs.
    pub fn logs(&self) -> RunLogs {
        self.logs.clone()
    }

    pub fn newest_checkpoint(&self) -> Option<&Checkpoint> {
        self.newest_checkpoint.as_ref()
    }

    /// Gives the new checkpoint's path. If this step has its checkpoint already, only the state is written again.
    pub fn save_checkpoint(
        &mut self,
        state: &mut CheckpointState,
        trainer: &Trainer,
        baselines: &Baselines,
        settings: &Settings,
    ) -> Result<Option<PathBuf>> {
        self.logs.sync(&mut state.logs)?;
        let step = state.summary.steps;
        if let Some(checkpoint) = self.newest_checkpoint.as_mut().filter(|checkpoint| checkpoint.step() == step) {
            return checkpoint.update(state.clone()).map(|()| None);
        }
        let checkpoint = Checkpoint::write(self.path(), state.clone(), |partial| {
            let weights = partial.join(result_name(&settings.policy));
            trainer.worker.model.save(&trainer.policy, &weights, &state.summary.model)?;
            // Reading all the samples for each checkpoint would slow a long run.
            Provenance::of_run(self.path(), &settings.policy, step, None)?.write(&weights)?;
            trainer.learner.optimizer.save(&partial.join(OPTIMIZER))?;
            for name in [CONFIG, INPUTS] {
                fs::copy(self.path().join(name), partial.join(name)).map_err(Error::writing(&partial.join(name)))?;
            }
            baselines.save(partial)
        })?;
        Ok(Some(self.newest_checkpoint.insert(checkpoint).path.clone()))
    }

    /// Keeps the newest `limit`, the best and the warm start.
    pub fn prune_checkpoints(&self, limit: usize, summary: &Summary) -> Result<()> {
        checkpoint::prune(self.path(), limit, &summary.kept_steps())
    }

    pub fn write_summary(&self, summary: &Summary) -> Result<()> {
        summary.write(self.path())
    }

    /// The adapter, or after full fine-tuning the model.
    pub fn write_result(&self, trainer: &Trainer, settings: &Settings, summary: &Summary) -> Result<PathBuf> {
        let result = result_name(&settings.policy);
        let path = self.path().join(result);
        write_folder(&path, SHARD_INDEX, |partial| {
            trainer.worker.model.save(&trainer.policy, partial, &summary.model)?;
            Provenance::of_run(self.path(), &settings.policy, summary.steps, Some(self.path()))?.write(partial)?;
            let names = files_below(partial).map_err(Error::writing(partial))?;
            list_result_files(self.path(), &Vec::from_iter(names.iter().map(|name| format!("{result}/{name}"))))
        })?;
        Ok(path)
    }

    fn path(&self) -> &Path {
        &self.lock.path
    }
}

/// Gives the trainer a checkpoint's weights and optimiser. The KL term's reference stays as it is.
pub(super) fn restore_trainer(trainer: &mut Trainer, checkpoint: &Checkpoint, settings: &PolicySettings) -> Result<()> {
    load_weights(trainer, checkpoint, settings)?;
    trainer.num_tokens = checkpoint.state().tokens;
    Ok(trainer.learner.optimizer.restore(&checkpoint.path.join(OPTIMIZER))?)
}

/// On every rank.
pub(super) fn load_weights(trainer: &mut Trainer, checkpoint: &Checkpoint, settings: &PolicySettings) -> Result<()> {
    let weights = checkpoint.path.join(result_name(settings));
    if settings.use_peft {
        trainer.policy.load_adapter(&weights)?;
    } else {
        trainer.policy.load_model(&weights)?;
    }
    trainer.worker.ranks.broadcast_parameters(&trainer.policy)
}
