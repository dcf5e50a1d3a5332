//! Lists tasks, and sets up the episode that a task describes.

use rollout_plugin::{Failure, Message, Result, Task};

use crate::episode::{Episode, Totals};
use crate::fiction::Level;
use crate::random::Random;
use crate::replay::Replay;
use crate::roles::{self, ROLES};
use crate::settings::{self, Config, Stage};
use crate::timeline::Timeline;
use crate::world::World;

const TRAIN_TASKS: u64 = 10_000;
const EVAL_TASKS: u64 = 500;

pub fn count(config: &Config, held_out: bool) -> Result<u64> {
    Ok(match config.replays()? {
        [] if held_out => EVAL_TASKS,
        [] => TRAIN_TASKS,
        replays => replays.iter().map(|replay| replay.starts(held_out).len() as u64).sum(),
    })
}

/// A task says where an episode starts. It holds no event.
pub fn get(config: &Config, held_out: bool, index: u64) -> Result<Task> {
    let prompt = vec![Message::user("Act in a crisis, and forecast its next event.")];
    let replays = config.replays()?;
    if replays.is_empty() {
        let split = if held_out { "eval" } else { "train" };
        return Ok(Task::new(format!("forecast-{}-{split}-{index}", config.level), prompt)
            .with_level(config.level.to_string())
            .with_column("timeline_level", config.level)
            .with_column("timeline", Level::find(config.level).map_err(Failure::config)?.pick(held_out, index)));
    }
    let mut starts = replays.iter().flat_map(|replay| replay.starts(held_out).map(move |start| (replay, start)));
    let (replay, start) = starts.nth(index.try_into()?).ok_or_else(|| Failure::task(format!("no task {index}")))?;
    Ok(Task::new(format!("{}-{start}", replay.id), prompt)
        .with_column("replay_id", replay.id.as_str())
        .with_column("replay_file", replay.file.as_str())
        .with_column("replay_start_index", start))
}

pub fn start(config: &Config, task: &Task, seed: u64) -> Result<Episode> {
    let level = Level::find(task.column("timeline_level")?.unwrap_or(config.level)).map_err(Failure::task)?;
    let turns = settings::check_turns(task.column("max_turns")?.unwrap_or(config.max_turns)).map_err(Failure::task)?;
    let stage = task.column("stage")?.unwrap_or(config.stage);
    let mut world = World::new(stage == Stage::Sparse);
    let mut random = Random::new([seed]);

    let own_file = task.column::<String>("replay_file")?.map(|file| Replay::read(&file)).transpose()?;
    let replay = match (&own_file, task.column::<String>("replay_id")?) {
        (Some(replay), _) => Some(replay),
        (None, Some(id)) => Some(settings::find(config.all_replays()?, &id).map_err(Failure::task)?),
        (None, None) if task.column::<u64>("timeline")?.is_some() => None,
        (None, None) => config.replays().map(|replays| replays.get(random.below(replays.len().max(1))))?,
    };
    let (timeline, own_role) = if let Some(replay) = replay {
        let start = task.column("replay_start_index")?.unwrap_or_else(|| random.below(replay.last_trained()));
        (excerpt(replay, start, turns)?, replay.role.as_str())
    } else {
        let number = task.column("timeline")?.unwrap_or_else(|| level.pick(false, seed));
        let mut random = Random::new([number, 2]);
        world.scatter(&mut random);
        (Timeline::generated(level, number, turns), ROLES[random.below(ROLES.len())].id)
    };
    let role = task.column::<String>("role")?.or_else(|| config.role.clone());
    let role = roles::find(role.as_deref().unwrap_or(own_role)).map_err(Failure::task)?;
    world.apply(timeline.latest());
    Ok(Episode { timeline, world, role, stage, history: level.history, seed, played: 0, totals: Totals::default() })
}

/// An episode that starts among the training events ends before the held-out ones.
fn excerpt(replay: &Replay, start: usize, turns: usize) -> Result<Timeline> {
    let last = replay.events.len() - 1;
    if start >= last {
        let id = &replay.id;
        let most = last - 1;
        return Err(Failure::task(format!("`replay_start_index` is {start}, but replay {id:?} allows 0 to {most}")));
    }
    let limit = if start < replay.last_trained() { replay.last_trained() } else { last };
    Ok(Timeline::replayed(&replay.events[..=limit.min(start + turns)], start))
}
