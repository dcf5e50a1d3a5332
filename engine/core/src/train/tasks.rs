//! Where the tasks come from, which are held out, and which belong to a step.

use std::collections::BTreeSet;
use std::path::Path;
use std::slice;

use super::draws::{Purpose, key, shuffled};
use crate::config::Settings;
use crate::data::{as_text, files, hub_name, named_columns, read_tasks};
use crate::environment::Environment;
use crate::scoring::{LoadedPlugin, Plugins, Prompt, Split, Task};
use crate::{Error, Result};

/// As many tasks as a source has that makes them from seeds.
const ENDLESS: u64 = u32::MAX as u64;

/// How many tasks of plugins `eval_filter` looks through for each one that is wanted.
const TRIES: usize = 100;

pub(super) struct Tasks {
    pub training: TrainingTasks,
    pub held_out: Vec<Task>,
    /// What was chosen, for the start of the run.
    pub description: String,
}

impl Tasks {
    pub fn choose(settings: &Settings, plugins: &Plugins, environment: Option<&Environment>) -> Result<Self> {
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
        let split = |rows, origin| {
            let (rows, held_out) = hold_out(rows, settings);
            filtered(held_out.into_iter().map(Ok), settings)
                .map(|held_out| (vec![Source::Rows(rows)], held_out, origin))
        };
        let brings_tasks = |name| plugins.get(name).map_or(Ok(0), |plugin| plugin.task_count(Split::Train));
        let (sources, mut held_out, origin) = match (&settings.data, environment.filter(|_| settings.tasks.is_empty()))
        {
            (Some(path), _) => split(file_tasks(path, &settings.data_split)?, path.display().to_string())?,
            (None, _) if let Some(tasks) = &settings.native.tasks => split(tasks.to_vec(), "the program".to_owned())?,
            (None, Some(Environment::Remote(remote))) if !remote.tasks().is_empty() => {
                split(remote.tasks().to_vec(), "the server".to_owned())?
            }
            (None, Some(Environment::Remote(_))) => seeded(settings)?,
            (None, Some(Environment::Plugin(name))) if brings_tasks(name)? == 0 => seeded(settings)?,
            (None, played) => {
                let names = match played {
                    Some(Environment::Plugin(name)) => vec![name.as_str()],
                    _ => task_plugins(settings, plugins)?,
                };
                let sources = |split| Source::of_plugins(plugins, &names, split);
                let own_held_out = settings.eval_data.is_none() && settings.eval_tasks > 0;
                let held_out = if own_held_out { pick(&sources(Split::Eval)?, settings)? } else { vec![] };
                let plural = if names.len() == 1 { "" } else { "s" };
                (sources(Split::Train)?, held_out, format!("the plugin{plural} {}", names.join(", ")))
            }
        };
        if let Some(path) = &settings.eval_data {
            held_out = pick(&[Source::Rows(file_tasks(path, &settings.eval_split)?)], settings)?;
        }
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
        let description = format!("{playing}{training}; {}", describe_held_out(&held_out, settings));
        Ok(Self { training: TrainingTasks { sources }, held_out, description })
    }

    /// The tasks that a run would hold out, and none to train on.
    pub fn for_evaluation(settings: &Settings, plugins: &Plugins, environment: Option<&Environment>) -> Result<Self> {
        let held_out = match &settings.eval_data {
            Some(path) => {
                let named = named_columns(settings, plugins);
                let rows = file_tasks(path, &settings.eval_split, settings, &named, environment.is_none())?;
                pick(&[Source::Rows(rows)], settings)?
            }
            None => Self::choose(settings, plugins, environment)?.held_out,
        };
        if held_out.is_empty() {
            return Err(Error::Input(
                "no task is held out. Evaluate a whole file with --file, or raise `eval_tasks` or `eval_share`".into(),
            ));
        }
        let description = describe_held_out(&held_out, settings);
        Ok(Self { training: TrainingTasks { sources: Vec::new() }, held_out, description })
    }
}

fn describe_held_out(tasks: &[Task], settings: &Settings) -> String {
    let origin = settings.eval_data.as_ref().map(|path| format!(" from {}", path.display())).unwrap_or_default();
    let filter = if settings.eval_filter.is_empty() { "" } else { " that pass `eval_filter`" };
    format!("{} held-out tasks{origin}{filter}", tasks.len())
}

/// An endless sequence. It takes from each source in turn, and shuffles a source anew for each pass through it.
pub(super) struct TrainingTasks {
    sources: Vec<Source>,
}

impl TrainingTasks {
    pub fn of_rows(rows: Vec<Task>) -> Self {
        Self { sources: vec![Source::Rows(rows)] }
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
        self.sources[which as usize].at_turn(seed, which, turn)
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
            (0..wanted).map(move |turn| source.at_turn(settings.seed, which, turn))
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
        self.sources.iter().flat_map(|source| match source {
            Source::Rows(rows) => rows.as_slice(),
            _ => &[],
        })
    }
}

/// Never empty.
enum Source {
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

    fn count(&self) -> u64 {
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

    fn get(&self, index: u64) -> Result<Task> {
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

fn seeded(settings: &Settings) -> Result<(Vec<Source>, Vec<Task>, String)> {
    let held_out = if settings.eval_data.is_some() { vec![] } else { pick(&[Source::Seeded(Split::Eval)], settings)? };
    Ok((vec![Source::Seeded(Split::Train)], held_out, "empty seeded training tasks".to_owned()))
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

/// The seed has no say in what is held out, so that runs compare.
fn held_out_index(count: u64, position: u64) -> u64 {
    shuffled(key(0, Purpose::HeldOut, &[]), count, position)
}

/// Splits rows into those to train on and those to evaluate.
fn hold_out(rows: Vec<Task>, settings: &Settings) -> (Vec<Task>, Vec<Task>) {
    let share = if settings.eval_data.is_some() { 0.0 } else { settings.eval_share };
    let wanted = ((share * rows.len() as f64).round() as usize).min(settings.eval_tasks).min(rows.len() - 1);
    let count = rows.len() as u64;
    let mut rows: Vec<Option<Task>> = rows.into_iter().map(Some).collect();
    let held_out = (0..wanted as u64).filter_map(|nth| rows[held_out_index(count, nth) as usize].take()).collect();
    (rows.into_iter().flatten().collect(), held_out)
}

/// Up to `eval_tasks` different tasks, evenly from the sources.
fn pick(sources: &[Source], settings: &Settings) -> Result<Vec<Task>> {
    let tries = if matches!(sources, [Source::Rows(_)]) { usize::MAX } else { settings.eval_tasks.max(10) * TRIES };
    let turns = 0..sources.iter().map(Source::count).max().unwrap_or(0);
    let places = turns.flat_map(|turn| sources.iter().map(move |source| (source, turn)));
    let places = places.filter(|(source, turn)| *turn < source.count()).take(tries);
    filtered(places.map(|(source, turn)| source.get(held_out_index(source.count(), turn))), settings)
}

/// The first `eval_tasks` that pass `eval_filter`. It has no say in what is trained on, so it can change afterwards.
fn filtered(mut tasks: impl Iterator<Item = Result<Task>>, settings: &Settings) -> Result<Vec<Task>> {
    let (mut kept, mut passed_over) = (Vec::new(), BTreeSet::new());
    while kept.len() < settings.eval_tasks
        && let Some(task) = tasks.next().transpose()?
    {
        let mismatch = settings.eval_filter.iter().find_map(|(column, wanted)| {
            let value = if column == "level" { task.level.clone() } else { task.column(column).and_then(as_text) };
            let wanted = wanted.as_array().map_or(slice::from_ref(wanted), Vec::as_slice);
            wanted.iter().all(|one| as_text(one) != value).then_some((column, value))
        });
        match mismatch {
            None => kept.push(task),
            Some(_) if passed_over.len() == 10 => {}
            Some((column, None)) => drop(passed_over.insert(format!("no {column}"))),
            Some((column, Some(value))) => drop(passed_over.insert(format!("{column} = {value:?}"))),
        }
    }
    if kept.is_empty() && !passed_over.is_empty() {
        let found = Vec::from_iter(passed_over).join(", ");
        return Err(Error::Input(format!("no held-out task passes `eval_filter`. They have: {found}")));
    }
    Ok(kept)
}
