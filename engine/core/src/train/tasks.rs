//! Where the tasks come from, and which belong to a step.

use std::collections::HashSet;
use std::path::Path;

use super::draws::{Purpose, key, shuffled};
use super::held_out::Chooser;
use super::repeats::{Sameness, TrainedOn};
use crate::config::Settings;
use crate::data::{files, hub_name, named_columns, read_tasks};
use crate::environment::Environment;
use crate::scoring::{LoadedPlugin, Plugins, Prompt, Split, Task};
use crate::{Error, Result};

/// As many tasks as a source has that makes them from seeds.
const ENDLESS: u64 = u32::MAX as u64;

/// How many of a plugin's tasks are looked at to learn what they are like.
pub(super) const PROBED: u64 = 16;
/// How often a plugin is asked for another task, when the one that it gave is held out.
const REDRAWS: u64 = 1000;

pub(super) struct Tasks {
    pub training: TrainingTasks,
    pub held_out: Vec<Task>,
    /// What was chosen, for the start of the run.
    pub description: String,
}

impl Tasks {
    /// What the model has been `trained` on before is never held out.
    pub fn choose(
        settings: &Settings,
        plugins: &Plugins,
        environment: Option<&Environment>,
        trained: &TrainedOn,
    ) -> Result<Self> {
        let named = named_columns(settings, plugins);
        let file_tasks = |path, split| file_tasks(path, split, settings, &named, environment.is_none());
        if let Some(name) = settings.data.as_deref().and_then(hub_name)
            && settings.data == settings.eval_data
            && settings.data_split == settings.eval_split
        {
            return Err(Error::Input(format!(
                "`data_split` and `eval_split` are the same split of {name}. Unset `eval_data` to hold out a share of it"
            )));
        }
        let of_rows = |rows, origin| (vec![Source::Rows(rows)], Vec::new(), origin);
        let seeded = || {
            let origin = "empty seeded training tasks".to_owned();
            (vec![Source::Seeded(Split::Train)], vec![Source::Seeded(Split::Eval)], origin)
        };
        let brings_tasks = |name| plugins.get(name).map_or(Ok(0), |plugin| plugin.task_count(Split::Train));
        let (mut sources, eval_sources, origin) =
            match (&settings.data, environment.filter(|_| settings.tasks.is_empty())) {
                (Some(path), _) => of_rows(file_tasks(path, &settings.data_split)?, path.display().to_string()),
                (None, _) if let Some(tasks) = &settings.native.tasks => {
                    of_rows(tasks.to_vec(), "the program".to_owned())
                }
                (None, Some(Environment::Remote(remote))) if !remote.tasks().is_empty() => {
                    of_rows(remote.tasks().to_vec(), "the server".to_owned())
                }
                (None, Some(Environment::Remote(_))) => seeded(),
                (None, Some(Environment::Plugin(name))) if brings_tasks(name)? == 0 => seeded(),
                (None, played) => {
                    let names = match played {
                        Some(Environment::Plugin(name)) => vec![name.as_str()],
                        _ => task_plugins(settings, plugins)?,
                    };
                    let sources = |split| Source::of_plugins(plugins, &names, split);
                    let own_held_out = settings.eval_data.is_none() && settings.eval_tasks > 0;
                    let eval_sources = if own_held_out { sources(Split::Eval)? } else { Vec::new() };
                    let plural = if names.len() == 1 { "" } else { "s" };
                    (sources(Split::Train)?, eval_sources, format!("the plugin{plural} {}", names.join(", ")))
                }
            };
        let sameness = sources[0].sameness(environment)?;
        let mut chooser = Chooser::new(settings, sameness, trained);
        let held_out = match (&settings.eval_data, &mut sources[..]) {
            (Some(path), sources) => chooser.of_file(file_tasks(path, &settings.eval_split)?, sources)?,
            (None, [Source::Rows(rows)]) => chooser.share_of(rows)?,
            (None, sources) => chooser.of_plugins(&eval_sources, sources)?,
        };
        let count = sources.iter().map(Source::count).fold(0, u64::saturating_add);
        let training = match sources[..] {
            [Source::Seeded(_)] => origin,
            _ => format!("{count} training tasks from {origin}"),
        };
        let playing = match environment {
            Some(Environment::Plugin(name)) => format!("playing the environment {name}: "),
            Some(Environment::Remote(_)) => "playing the OpenEnv server: ".to_owned(),
            None => String::new(),
        };
        let description = format!("{playing}{training}; {}", chooser.describe(&held_out));
        let training = TrainingTasks { sources, sameness, held_out: chooser.into_reserved() };
        Ok(Self { training, held_out, description })
    }

    /// The tasks that a run would hold out, and none to train on.
    pub fn for_evaluation(
        settings: &Settings,
        plugins: &Plugins,
        environment: Option<&Environment>,
        trained: &TrainedOn,
    ) -> Result<Self> {
        let mut chooser = Chooser::new(settings, Sameness::default(), trained);
        let held_out = match &settings.eval_data {
            Some(path) => {
                let named = named_columns(settings, plugins);
                let rows =
                    Source::Rows(file_tasks(path, &settings.eval_split, settings, &named, environment.is_none())?);
                chooser = Chooser::new(settings, rows.sameness(environment)?, trained);
                chooser.pick(&[rows])?
            }
            None => Self::choose(settings, plugins, environment, trained)?.held_out,
        };
        if held_out.is_empty() {
            let advice = if trained.is_empty() {
                ". Evaluate a whole file with --file, or raise `eval_tasks` or `eval_share`"
            } else {
                " that the model was not given to train on. Evaluate other rows with --file, or pass --include-trained"
            };
            return Err(Error::Input(format!("no task is held out{advice}")));
        }
        Ok(Self { training: TrainingTasks::default(), description: chooser.describe(&held_out), held_out })
    }
}

/// An endless sequence. It takes from each source in turn, and shuffles a source anew for each pass through it.
#[derive(Default)]
pub(super) struct TrainingTasks {
    sources: Vec<Source>,
    sameness: Sameness,
    /// The digests of the tasks that a plugin's must not repeat.
    held_out: HashSet<u64>,
}

impl TrainingTasks {
    pub fn of_rows(rows: Vec<Task>) -> Self {
        Self { sources: vec![Source::Rows(rows)], ..Self::default() }
    }

    pub fn for_step(&self, settings: &Settings, step: u64) -> Result<Vec<Task>> {
        let per_step = if self.sources.is_empty() { 0 } else { settings.prompts_per_step as u64 };
        (step * per_step..(step + 1) * per_step).map(|position| self.at(settings.seed, position)).collect()
    }

    /// Tasks for one round of resampling. They come from a sequence of their own, so
    /// that what one step uses up moves no other step's tasks.
    pub fn replacements(&self, settings: &Settings, step: u64, round: u64, count: usize) -> Result<Vec<Task>> {
        let seed = key(settings.seed, Purpose::Resampling, &[]);
        let first = key(seed, Purpose::TaskOrder, &[step, round]) >> 1;
        (first..first + count as u64).map(|position| self.at(seed, position)).collect()
    }

    fn at(&self, seed: u64, position: u64) -> Result<Task> {
        let sources = self.sources.len() as u64;
        let (turn, which) = (position / sources, position % sources);
        self.at_turn(seed, which, turn)
    }

    /// A task that is held out gives way to one that is drawn for this turn alone, so that no other turn moves.
    fn at_turn(&self, seed: u64, which: u64, turn: u64) -> Result<Task> {
        let source = &self.sources[which as usize];
        let mut task = source.at_turn(seed, which, turn)?;
        let Source::Plugin { name, count, .. } = source else { return Ok(task) };
        for attempt in 0..REDRAWS {
            if !self.held_out.contains(&self.sameness.digest(&task)) {
                return Ok(task);
            }
            task = source.get(key(seed, Purpose::Redraw, &[which, turn, attempt]) % count)?;
        }
        Err(Error::Input(format!(
            "nearly all training tasks of the plugin `{name}` repeat a held-out prompt. Lower `eval_tasks`"
        )))
    }

    /// How many steps the run has: `max_steps`, unless it is given in epochs.
    pub fn steps(&self, settings: &Settings) -> Result<u64> {
        let Some(epochs) = settings.num_train_epochs else { return Ok(settings.max_steps) };
        let count = self.sources.iter().map(Source::count).fold(0, u64::saturating_add);
        if count >= ENDLESS {
            return Err(Error::Input(
                "`num_train_epochs` counts passes through the tasks, but these are made from seeds and have no end. \
                 Set `max_steps` instead"
                    .into(),
            ));
        }
        // So that 1.1 epochs of 50 tasks are 55, though the product is a little more.
        let steps = (epochs * count as f64 / settings.prompts_per_step as f64 * (1.0 - 1e-12)).ceil().max(1.0);
        if steps >= ENDLESS as f64 {
            return Err(Error::Input(format!("`num_train_epochs` comes to {steps:.1e} steps. Lower it")));
        }
        Ok(steps as u64)
    }

    /// Every row of a file, or every task that the plugins will be asked for in this run.
    pub fn all(&self, settings: &Settings) -> impl Iterator<Item = Result<Task>> {
        let in_run = settings.max_steps.saturating_mul(settings.prompts_per_step as u64);
        self.sources.iter().zip(0..).flat_map(move |(source, which)| {
            let wanted = match source {
                Source::Rows(_) => source.count(),
                _ => in_run.div_ceil(self.sources.len() as u64).min(source.count()),
            };
            (0..wanted).map(move |turn| self.at_turn(settings.seed, which, turn))
        })
    }

    /// Asks `keep` once for each of [`Self::rows`], in order. False if that leaves none, which ends their use.
    pub fn retain_rows(&mut self, mut keep: impl FnMut() -> bool) -> bool {
        for source in &mut self.sources {
            if let Source::Rows(rows) = source {
                rows.retain(|_| keep());
            }
        }
        self.sources.iter().all(|source| source.count() > 0)
    }

    /// The tasks that came from a file. A plugin makes its own only when asked.
    pub fn rows(&self) -> impl Iterator<Item = &Task> {
        self.sources.iter().flat_map(Source::rows)
    }
}

/// One to train on is never empty.
pub(super) enum Source {
    Rows(Vec<Task>),
    /// Empty tasks, for an environment that makes its episodes from the seed alone.
    Seeded(Split),
    /// Holds its own `Plugins`, so that the tasks stay those of the version that the run began with.
    Plugin {
        plugins: Plugins,
        name: String,
        split: Split,
        count: u64,
    },
}

impl Source {
    fn of_plugins(plugins: &Plugins, names: &[&str], split: Split) -> Result<Vec<Self>> {
        let mut sources = Vec::new();
        for plugin in plugins.iter().filter(|plugin| names.contains(&plugin.name())) {
            let (name, count) = (plugin.name().to_owned(), plugin.task_count(split)?);
            if count > 0 {
                sources.push(Self::Plugin { plugins: plugins.clone(), name, split, count });
            }
        }
        Ok(sources)
    }

    fn sameness(&self, environment: Option<&Environment>) -> Result<Sameness> {
        Ok(match (environment, self) {
            (None, _) => Sameness::Prompt,
            (Some(_), Self::Rows(rows)) => Sameness::of_environment_rows(rows),
            (Some(_), _) => Sameness::of_environment_tasks(&self.sample(PROBED)?),
        })
    }

    /// At most this many of its tasks, and the same ones whatever the seed.
    pub fn sample(&self, most: u64) -> Result<Vec<Task>> {
        (0..most.min(self.count())).map(|turn| self.at_turn(0, 0, turn)).collect()
    }

    pub fn rows(&self) -> &[Task] {
        match self {
            Self::Rows(rows) => rows,
            _ => &[],
        }
    }

    pub fn count(&self) -> u64 {
        match self {
            Self::Rows(rows) => rows.len() as u64,
            Self::Seeded(_) => ENDLESS,
            Self::Plugin { count, .. } => *count,
        }
    }

    /// The task that source number `which` gives when it is asked for the `turn`th time.
    fn at_turn(&self, seed: u64, which: u64, turn: u64) -> Result<Task> {
        let order = key(seed, Purpose::TaskOrder, &[which, turn / self.count()]);
        self.get(shuffled(order, self.count(), turn % self.count()))
    }

    pub fn get(&self, index: u64) -> Result<Task> {
        match self {
            Self::Rows(rows) => Ok(rows[index as usize].clone()),
            Self::Seeded(split) => {
                let mut task = Task::new(format!("{}-{index}", split.as_str()), Prompt::Text(String::new()));
                task.data.insert("split".into(), split.as_str().into());
                Ok(task)
            }
            Self::Plugin { plugins, name, split, .. } => {
                Ok(plugins.get(name).expect("the name came from these plugins").task(*split, index)?)
            }
        }
    }
}

fn file_tasks(path: &Path, split: &str, settings: &Settings, named: &[&str], needs_prompts: bool) -> Result<Vec<Task>> {
    let mut tasks = Vec::new();
    for file in files(path, settings, split)? {
        tasks.append(&mut read_tasks(&file, settings, named, needs_prompts)?);
    }
    if tasks.is_empty() {
        let (path, column) = (path.display(), &settings.prompt_column);
        return Err(Error::Input(format!("there are no tasks in {path}. Add a row with the column {column:?}")));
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
        return Err(Error::Input(format!(
            "there are no tasks to train on: no data file was given, and no plugin ({}) brings any. \
             Pass --data FILE, or add a plugin with tasks, such as builtin:sql",
            names.join(", ")
        )));
    }
    if let Some(name) = settings.tasks.iter().find(|name| !offered.contains(&name.as_str())) {
        return Err(Error::Input(format!(
            "`tasks` names {name:?}, but no plugin of that name brings tasks. Choose from: {}",
            offered.join(", ")
        )));
    }
    offered.retain(|name| settings.tasks.is_empty() || settings.tasks.iter().any(|chosen| chosen == name));
    Ok(offered)
}
