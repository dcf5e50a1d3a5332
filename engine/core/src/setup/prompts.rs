//! Checks the prompts before any weight is fetched.

use rayon::prelude::*;
use rollout_sandbox::printable;

use crate::config::{LongPrompts, Settings};
use crate::data::PackedTask;
use crate::data::chat::{has_tool_history, tools_of};
use crate::model::loading::Model;
use crate::tasks::training::TrainingTasks;
use crate::types::{Task, TokenizedPrompt};
use crate::{Error, Result};

/// How many long prompts a message names.
const NAMED: usize = 20;
/// A bad row ends the check within this many more.
const BATCH: usize = 4096;

pub(super) struct CheckedPrompts {
    pub training: TrainingTasks,
    pub held_out: Vec<TokenizedPrompt>,
    /// In tokens, among the training tasks that were checked.
    pub longest_prompt: usize,
    /// What was dropped, cut or left out.
    pub warnings: Vec<String>,
}

/// Checks every row of a file, and the first step's tasks of a plugin.
pub(super) fn check_prompts(
    mut training: TrainingTasks,
    mut held_out: Vec<Task>,
    model: &Model,
    settings: &Settings,
) -> Result<CheckedPrompts> {
    let limit = model.prompt_limit();
    let rows = training.rows().count();
    let held_out_rows = Vec::from_iter(held_out.iter().map(PackedTask::new));
    let tasks: Vec<&PackedTask> = training.rows().chain(&held_out_rows).collect();
    let lengths = if model.in_environment { vec![0; tasks.len()] } else { lengths(&tasks, model, settings)? };
    let mut warnings = unshown_in(&tasks, model)?;
    let long: Vec<(&PackedTask, usize)> =
        tasks.into_iter().zip(lengths.iter().copied()).filter(|it| it.1 > limit).collect();

    if let Some(&(first, length)) = long.first() {
        let list = format!("{} of {} prompts have more than {limit} tokens", long.len(), lengths.len());
        let named = name(&long, model);
        match settings.dataset.long_prompts {
            LongPrompts::Drop if limit > 0 => {
                warnings.push(format!("{list}, and are dropped: {named}"));
                let mut fits = lengths.iter().map(|length| *length <= limit);
                if !training.retain_rows(|| fits.next() == Some(true)) {
                    return Err(Error::bad_data(format!("no task is left to train on: {list}: {named}")));
                }
                held_out.retain(|_| fits.next() == Some(true));
            }
            LongPrompts::Truncate if limit > 0 => {
                warnings.push(format!("{list}, and are truncated to their last {limit}: {named}"));
                model.allow_truncating(long.iter().map(|(task, _)| task.id().to_owned()).collect());
            }
            _ => {
                let all = if long.len() > 1 { format!(". {list}: {named}") } else { String::new() };
                let fix = if limit > 0 { r#", or set `long_prompts` to "drop" or "truncate""# } else { "" };
                return Err(Error::bad_data(format!(
                    "{}{fix}{all}",
                    model.too_long(&first.unpack_without_data(), length)
                ))
                .with_settings(["max_prompt_length", "long_prompts"]));
            }
        }
    }
    let kept =
        lengths[..rows].iter().filter(|length| **length <= limit || settings.dataset.long_prompts != LongPrompts::Drop);
    let first_step = model.tokenize_all(training.for_step(0)?)?;
    let longest = kept.map(|length| limit.min(*length)).chain(first_step.iter().map(|prompt| prompt.ids.len())).max();
    Ok(CheckedPrompts {
        training,
        held_out: model.tokenize_all(held_out)?,
        longest_prompt: longest.unwrap_or(0),
        warnings,
    })
}

/// In tokens. The error is that of the first bad task.
fn lengths(tasks: &[&PackedTask], model: &Model, settings: &Settings) -> Result<Vec<usize>> {
    let pool = thread_pool(settings)?;
    let length = |task: &&PackedTask| Ok(model.tokenize_whole(task.unpack_without_data())?.ids.len());
    let batch = |tasks: &[&PackedTask]| pool.install(|| tasks.par_iter().map(length).collect::<Vec<Result<usize>>>());
    tasks.chunks(BATCH).flat_map(batch).collect()
}

pub(super) fn thread_pool(settings: &Settings) -> Result<rayon::ThreadPool> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(settings.hardware.threads).build();
    pool.map_err(|error| Error::Engine(format!("cannot start threads: {error}")))
}

/// transformers drops these in silence. The first task with tools, and the first with their history, stand for all.
fn unshown_in(tasks: &[&PackedTask], model: &Model) -> Result<Vec<String>> {
    let (mut with_tools, mut with_history) = (None, None);
    for task in tasks.iter().filter(|_| !model.in_environment).map(|task| task.unpack_without_data()) {
        with_history = with_history.or_else(|| has_tool_history(&task.prompt).then(|| task.clone()));
        with_tools = with_tools.or((!tools_of(&task).is_empty()).then_some(task));
    }
    let history = with_history.and_then(|task| {
        let problem = model.unshown_tool_history(&task.prompt, tools_of(&task))?;
        Some(format!("task {}: {problem}", printable(&task.id)))
    });
    Ok(unshown_tools(with_tools, model)?.into_iter().chain(history).collect())
}

pub(super) fn unshown_tools(first_with_tools: Option<Task>, model: &Model) -> Result<Option<String>> {
    let Some(task) = first_with_tools else { return Ok(None) };
    Ok(model.ignores_tools(&task)?.then(|| {
        format!(
            "the model is not shown the `tools` of {}: that takes a list of messages, and a chat template that uses \
             tools",
            printable(&task.id)
        )
    }))
}

fn name(long: &[(&PackedTask, usize)], model: &Model) -> String {
    let describe =
        |(task, length): &(&PackedTask, usize)| format!("{} ({})", printable(task.id()), model.length_text(*length));
    let named = long.iter().take(NAMED).map(describe);
    let more = (long.len() > NAMED).then(|| format!("and {} more", long.len() - NAMED));
    named.chain(more).collect::<Vec<_>>().join(", ")
}
