//! `run-inputs.json`: what a run began with, and which tasks its weights have been trained on.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::disk::{Durability, write_json};
use super::identity::Identity;
use super::layout::{CHECKPOINTS, INPUTS, SAMPLES, STATE};
use super::records::{read_lines, read_summary, saved_setting};
use crate::config::TaskFormat;
use crate::tasks::repeats::TrainedOn;
use crate::types::{JsonObject, Prompt, Task};
use crate::{Error, Result};

#[derive(Deserialize, Serialize)]
pub(crate) struct Inputs {
    pub task_format: TaskFormat,
    pub identity: Identity,
    /// By the runs that this one's weights started from.
    pub trained_before: TrainedOn,
    /// Empty where tasks are made on demand.
    pub training_rows: TrainedOn,
    /// The prompts of the supervised examples.
    #[serde(default, skip_serializing_if = "TrainedOn::is_empty")]
    pub examples: TrainedOn,
}

impl Inputs {
    /// `folder` is a run or a checkpoint. One of format 1 has none.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(INPUTS);
        if !path.exists() {
            return Ok(None);
        }
        fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).map_err(Error::reading(&path))
    }

    /// `samples` is the run or the checkpoint whose samples tell the tasks, where they were made on demand.
    pub fn into_trained_on(mut self, samples: Option<&Path>) -> Result<TrainedOn> {
        self.trained_before.merge(self.examples);
        self.trained_before.merge(match samples {
            Some(folder) if self.training_rows.is_empty() => sampled_tasks(folder)?,
            _ => self.training_rows,
        });
        Ok(self.trained_before)
    }

    pub fn write(&self, run: &Path) -> Result<()> {
        write_json(&run.join(INPUTS), self, Durability::Synced)
    }
}

/// The one that a run, or a checkpoint's run, began with.
pub(crate) fn task_format(folder: &Path) -> Result<TaskFormat> {
    match Inputs::read(folder)? {
        Some(inputs) => Ok(inputs.task_format),
        None => task_format_of_summary(folder),
    }
}

/// [`task_format`] and [`trained_on`], from one reading of the file.
pub(crate) fn task_format_and_trained_on(folder: &Path) -> Result<(TaskFormat, TrainedOn)> {
    match Inputs::read(folder)? {
        Some(inputs) => Ok((inputs.task_format, inputs.into_trained_on(Some(folder))?)),
        None => Ok((task_format_of_summary(folder)?, sampled_tasks(folder)?)),
    }
}

fn task_format_of_summary(folder: &Path) -> Result<TaskFormat> {
    let is_later = read_summary(folder)?.is_some_and(|summary| summary.format_version > 1);
    Ok(if is_later { TaskFormat::V2 } else { TaskFormat::V1 })
}

/// All that the weights of a run or a checkpoint may have learnt from.
pub(crate) fn trained_on(folder: &Path) -> Result<TrainedOn> {
    Inputs::read(folder)?.map_or_else(|| sampled_tasks(folder), |inputs| inputs.into_trained_on(Some(folder)))
}

fn sampled_tasks(folder: &Path) -> Result<TrainedOn> {
    #[derive(Deserialize)]
    struct Line {
        phase: String,
        prompt: Prompt,
        task: Columns,
    }
    #[derive(Deserialize)]
    struct Columns {
        id: String,
        level: Option<String>,
        data: JsonObject,
    }
    let folder = std::path::absolute(folder).map_err(Error::reading(folder))?;
    let run = folder.parent().filter(|parent| parent.ends_with(CHECKPOINTS) && folder.join(STATE).exists());
    let run = run.and_then(Path::parent).unwrap_or(&folder);
    let prompt_column = saved_setting(run, "prompt_column");
    let prompt_column = prompt_column.as_ref().and_then(toml::Value::as_str).unwrap_or("prompt");
    let mut trained = TrainedOn::default();
    read_lines(&run.join(SAMPLES), |Line { phase, prompt, task: Columns { id, level, data } }| {
        if phase == "train" {
            let mut task = Task::new(id, prompt).with_data(data);
            task.level = level;
            trained.add_sampled(task, prompt_column);
        }
    })?;
    Ok(trained)
}
