//! Chooses where the tasks come from, and splits them into training and held-out tasks.

use std::fmt;
use std::path::Path;

use super::held_out::HeldOutPicker;
use super::repeats::TrainedOn;
use super::source::TaskSource;
use super::training::TrainingTasks;
use crate::config::{Settings, hub_name};
use crate::data::{ExampleReader, PackedTask, PromptSource, Replies, files, named_columns, read_tasks};
use crate::env::source::EnvironmentSource;
use crate::plugins::{LoadedPlugin, Plugins};
use crate::types::{Prompt, Split, Task};
use crate::{Error, Remedy, Result};

#[derive(Default)]
pub(crate) struct TaskSplit {
    pub training: TrainingTasks,
    pub held_out: Vec<Task>,
    /// What was chosen, for the start of the run.
    pub description: SplitDescription,
}

/// How many tasks there are and where they come from, for the user.
#[derive(Default)]
pub(crate) struct SplitDescription {
    training: Option<String>,
    held_out: String,
}

impl fmt::Display for SplitDescription {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.training {
            Some(training) => write!(formatter, "{training}; {}", self.held_out),
            None => formatter.write_str(&self.held_out),
        }
    }
}

impl TaskSplit {
    /// What the model has been `trained` on before is never held out.
    pub fn choose(
        settings: &Settings,
        plugins: &Plugins,
        environment: Option<&EnvironmentSource>,
        trained: &TrainedOn,
    ) -> Result<Self> {
        let named = named_columns(&settings.eval, plugins);
        let file_tasks = |path, split| file_tasks(path, split, settings, &named, environment);
        if let Some(name) = settings.dataset.data.as_deref().and_then(hub_name)
            && settings.dataset.data == settings.eval.eval_data
            && settings.dataset.data_split == settings.eval.eval_split
        {
            return Err(Error::bad_setting(format!(
                "`data_split` and `eval_split` are the same split of {name}. Unset `eval_data` to hold out a share of it"
            )).with_settings(["data_split", "eval_split"]));
        }
        let of_rows = |rows, origin| (vec![rows], Vec::new(), origin);
        let seeded = || {
            let origin = "training episodes are made from seeds".to_owned();
            (vec![TaskSource::Seeded(Split::Train)], vec![TaskSource::Seeded(Split::Eval)], origin)
        };
        let brings_tasks = |name| plugins.get(name).map_or(Ok(0), |plugin| plugin.task_count(Split::Train));
        let mut of_examples = if environment.is_none() { tasks_of_examples(settings, plugins, &named)? } else { None };
        let eval_file = match (&settings.eval.eval_data, &settings.sft) {
            (eval_data, Some(sft)) if of_examples.is_some() => {
                let reader = ExampleReader { dataset: &settings.dataset, sft, named: &named };
                let source = eval_data.as_ref().or(sft.eval_data.as_ref());
                source.map(|source| example_tasks(&reader, source, &settings.eval.eval_split)).transpose()?
            }
            _ => None,
        };
        let (mut sources, eval_sources, origin) =
            match (&settings.dataset.data, environment.filter(|_| settings.dataset.tasks.is_empty())) {
                (Some(path), _) => of_rows(
                    TaskSource::Rows(file_tasks(path, &settings.dataset.data_split)?),
                    path.display().to_string(),
                ),
                (None, _) if let Some((rows, origin)) = of_examples.take() => of_rows(TaskSource::Rows(rows), origin),
                (None, _) if let Some(tasks) = &settings.native.tasks => {
                    of_rows(TaskSource::of_tasks(tasks), "the program".to_owned())
                }
                (None, Some(EnvironmentSource::Remote(remote))) if !remote.tasks().is_empty() => {
                    of_rows(TaskSource::of_tasks(remote.tasks()), "the server".to_owned())
                }
                (None, Some(EnvironmentSource::Remote(_) | EnvironmentSource::Native(_))) => seeded(),
                (None, Some(EnvironmentSource::Plugin(name))) if brings_tasks(name)? == 0 => seeded(),
                (None, played) => {
                    let names = match played {
                        Some(EnvironmentSource::Plugin(name)) => vec![name.as_str()],
                        _ => task_plugins(settings, plugins)?,
                    };
                    let sources = |split| TaskSource::of_plugins(plugins, &names, split);
                    let own_held_out = settings.eval.eval_data.is_none() && settings.eval.eval_tasks > 0;
                    let eval_sources = if own_held_out { sources(Split::Eval)? } else { Vec::new() };
                    let plural = if names.len() == 1 { "" } else { "s" };
                    (sources(Split::Train)?, eval_sources, format!("the plugin{plural} {}", names.join(", ")))
                }
            };
        let task_key = sources[0].task_key(environment)?;
        let mut picker = HeldOutPicker::new(settings, task_key, trained);
        let held_out = match (&settings.eval.eval_data, &mut sources[..]) {
            (_, sources) if let Some(rows) = eval_file => picker.of_file(rows, sources)?,
            (Some(path), sources) => picker.of_file(file_tasks(path, &settings.eval.eval_split)?, sources)?,
            (None, [TaskSource::Rows(rows)]) => picker.share_of(rows)?,
            (None, sources) => picker.of_plugins(&eval_sources, sources)?,
        };
        let count = sources.iter().map(TaskSource::count).fold(0, u64::saturating_add);
        let training = match sources[..] {
            [TaskSource::Seeded(_)] => origin,
            _ => format!("{count} training tasks from {origin}"),
        };
        let playing = match environment {
            Some(EnvironmentSource::Plugin(name)) => format!("playing the environment {name}: "),
            Some(EnvironmentSource::Native(native)) => format!("playing the environment {}: ", native.name),
            Some(EnvironmentSource::Remote(_)) => "playing the OpenEnv server: ".to_owned(),
            None => String::new(),
        };
        let description =
            SplitDescription { training: Some(format!("{playing}{training}")), held_out: picker.describe(&held_out) };
        let training = TrainingTasks::new(sources, task_key, picker.into_reserved(), settings);
        Ok(Self { training, held_out, description })
    }

    /// The tasks that a run would hold out, and none to train on.
    pub fn for_evaluation(
        settings: &Settings,
        plugins: &Plugins,
        environment: Option<&EnvironmentSource>,
        trained: &TrainedOn,
    ) -> Result<Self> {
        let (held_out, description) = match &settings.eval.eval_data {
            Some(path) => {
                let named = named_columns(&settings.eval, plugins);
                let rows =
                    TaskSource::Rows(file_tasks(path, &settings.eval.eval_split, settings, &named, environment)?);
                let mut picker = HeldOutPicker::new(settings, rows.task_key(environment)?, trained);
                let held_out = picker.pick(&[rows])?;
                let description = picker.describe(&held_out);
                (held_out, description)
            }
            None => {
                let split = Self::choose(settings, plugins, environment, trained)?;
                (split.held_out, split.description.held_out)
            }
        };
        if held_out.is_empty() {
            let (which, remedy) = if trained.is_empty() {
                ("", Remedy::Other("raise `eval_tasks` or `eval_share`".into()))
            } else {
                (" that the model was not given to train on", Remedy::IncludeTrainedTasks)
            };
            let other_rows = match settings.eval.eval_data {
                Some(_) => Remedy::Other("evaluate another file".into()),
                None => Remedy::GiveEvalData,
            };
            return Err(Error::bad_data(format!("no task is held out{which}")).with_remedies([other_rows, remedy]));
        }
        let description = SplitDescription { training: None, held_out: description };
        Ok(Self { training: TrainingTasks::default(), held_out, description })
    }
}

fn file_tasks(
    path: &Path,
    split: &str,
    settings: &Settings,
    named: &[&str],
    environment: Option<&EnvironmentSource>,
) -> Result<Vec<PackedTask>> {
    let prompts = if environment.is_some() { PromptSource::Environment } else { PromptSource::Rows };
    let mut tasks = Vec::new();
    for file in files(path, &settings.dataset, split)? {
        tasks.append(&mut read_tasks(&file, &settings.dataset, named, prompts)?);
    }
    if tasks.is_empty() {
        let path = path.display();
        let column = &settings.dataset.prompt_column;
        return Err(Error::bad_data(format!("there are no tasks in {path}. Add a row with the column {column:?}")));
    }
    Ok(tasks)
}

/// The rows of `sft.data` and its name, where they are the tasks too: if there are no others, or if they have a column
/// that a plugin with tasks of its own reads.
fn tasks_of_examples(
    settings: &Settings,
    plugins: &Plugins,
    named: &[&str],
) -> Result<Option<(Vec<PackedTask>, String)>> {
    let has_tasks =
        settings.dataset.data.is_some() || settings.native.tasks.is_some() || !settings.dataset.tasks.is_empty();
    let Some(sft) = settings.sft.as_ref().filter(|_| !has_tasks) else { return Ok(None) };
    let Some(source) = &sft.data else { return Ok(None) };
    let mut with_tasks = Vec::new();
    for plugin in plugins.iter() {
        if plugin.task_count(Split::Train)? > 0 {
            with_tasks.push(plugin);
        }
    }
    // Every example has an `answer`, which is its last reply.
    let read = with_tasks.iter().flat_map(|plugin| &plugin.info().columns).filter(|name| *name != "answer");
    let read = Vec::from_iter(read);
    if !with_tasks.is_empty() && read.is_empty() {
        return Ok(None);
    }
    let rows = example_tasks(&ExampleReader { dataset: &settings.dataset, sft, named }, source, &sft.data_split)?;
    let first = rows[0].unpack();
    let are_tasks = with_tasks.is_empty() || read.iter().any(|name| first.column(name).is_some());
    Ok(are_tasks.then(|| (rows, source.display().to_string())))
}

/// At least one.
fn example_tasks(reader: &ExampleReader, source: &Path, split: &str) -> Result<Vec<PackedTask>> {
    let mut tasks = Vec::new();
    reader.read(source, split, Replies::Optional, &mut |example| {
        if example.task.prompt != Prompt::Text(String::new()) {
            tasks.push(PackedTask::new(&example.task));
        }
        Ok(())
    })?;
    if tasks.is_empty() {
        return Err(Error::bad_data(format!("{} has no example with a prompt", source.display())).with_path(source));
    }
    Ok(tasks)
}

/// The names of the plugins to take training tasks from: at least one.
fn task_plugins<'a>(settings: &Settings, plugins: &'a Plugins) -> Result<Vec<&'a str>> {
    let mut offered = Vec::new();
    for plugin in plugins.iter() {
        if plugin.task_count(Split::Train)? > 0 {
            offered.push(plugin.name());
        }
    }
    if offered.is_empty() {
        let names: Vec<&str> = plugins.iter().map(LoadedPlugin::name).collect();
        let tried =
            if names.is_empty() { String::new() } else { format!(", and no plugin ({}) brings any", names.join(", ")) };
        return Err(Error::bad_data(format!("there are no tasks to train on: no data file was given{tried}"))
            .with_remedies([Remedy::GiveData, Remedy::Other("add a plugin with tasks, such as builtin:sql".into())]));
    }
    if let Some(name) = settings.dataset.tasks.iter().find(|name| !offered.contains(&name.as_str())) {
        return Err(Error::bad_setting(format!(
            "`tasks` names {name:?}, but no plugin of that name brings tasks. Choose from: {}",
            offered.join(", ")
        ))
        .with_setting("tasks"));
    }
    offered
        .retain(|name| settings.dataset.tasks.is_empty() || settings.dataset.tasks.iter().any(|chosen| chosen == name));
    Ok(offered)
}
