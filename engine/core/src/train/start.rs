//! From the settings to a run that is ready for its next step: a new one, a resumed one or a branch.

use std::fs;
use std::path::{Path, PathBuf};

use super::checkpoint::{Checkpoint, State};
use super::claim::Claim;
use super::events::{Event, Subscribers};
use super::folder::{LogPosition, RunFolder};
use super::handle::{Run, Stopper};
use super::ranks::Team;
use super::resume::{self, Identity};
use super::run::Active;
use super::setup::{Aim, Loaded, Setup};
use super::summary::Summary;
use crate::scoring::Split;
use crate::swap::{Swapper, Version, Watcher};
use crate::{Config, Error, Result, tracking, upload};

pub(super) struct Start {
    pub config: Config,
    pub fresh: bool,
    pub branch_from: Option<PathBuf>,
    pub team: Team,
    pub swapper: Swapper,
    pub stopper: Stopper,
    pub subscribers: Subscribers,
}

/// What the folder holds of a run that is to be carried on.
#[derive(Default)]
struct Earlier {
    summary: Option<Summary>,
    checkpoint: Option<Checkpoint>,
    damaged: Vec<PathBuf>,
}

/// Nothing in the folder changes until nothing can refuse this run.
pub(super) fn start(
    Start { config, fresh, branch_from, team, swapper, stopper, mut subscribers }: Start,
) -> Result<Run> {
    let out = config.settings.output_dir.clone();
    let mut claim = Claim::check(&config.settings, fresh, branch_from.as_deref())?;
    let resumes = claim.holds_run() && !fresh;
    let earlier =
        if resumes { Earlier::read(&out, branch_from.as_deref(), &mut subscribers)? } else { Earlier::default() };
    let branch = branch_from.as_deref().filter(|_| earlier.checkpoint.is_none());
    let branch = branch.map(|path| resume::branch_point(path, &mut subscribers)).transpose()?;

    let pinned = earlier.checkpoint.as_ref().map(|checkpoint| resume::task_plugins(&out, checkpoint)).transpose()?;
    let setup = Setup::check(team.place(config), Aim::Training { task_plugins: pinned.as_deref() }, &mut subscribers)?;
    tracking::check_keys(&setup.settings)?;
    match upload::check_access(&setup.settings) {
        // An outage of the hub must not keep a run from resuming.
        Err(outage) if !outage.is_input() && earlier.checkpoint.is_some() => subscribers.warn(&[outage.to_string()]),
        checked => checked?,
    }
    let origin = earlier.checkpoint.as_ref().or(branch.as_ref());
    // A run that never made a step has nothing to spoil.
    if resumes && (earlier.checkpoint.is_some() || earlier.summary.as_ref().is_none_or(|summary| summary.steps > 0)) {
        resume::check_settings(&out, &setup.settings, false)?;
    }
    if let Some(branch) = &branch {
        resume::check_settings(&branch.path, &setup.settings, true)?;
    }
    let finished = earlier.summary.as_ref().filter(|summary| summary.is_finished());
    check_steps(setup.settings.max_steps, finished, origin, branch.is_some(), &out)?;
    claim.lock()?;
    let identity = Identity::of(&setup, &setup.model.fetch_weights(&mut subscribers)?)?;
    origin.map_or(Ok(()), |origin| identity.check(origin, branch.is_some()))?;
    if let Some(summary) = finished.filter(|summary| summary.steps == setup.settings.max_steps) {
        let note =
            format!("{} is finished already. A larger --steps extends it, and --fresh starts over", out.display());
        subscribers.tell(&Event::Note(&note));
        upload::upload_run(&setup.settings, &out, &mut subscribers);
        return Ok(Run::ended(summary.clone()));
    }

    let made_up = setup.made_up_groups()?;
    let mut state = match &earlier.checkpoint {
        Some(checkpoint) => checkpoint.state().clone(),
        None => first_state(&setup, identity, branch.as_ref().zip(branch_from.as_deref()))?,
    };
    // Steps that no checkpoint holds are done again, as the same run in the trackers.
    if let Some(summary) = earlier.summary.as_ref().filter(|summary| summary.steps > 0) {
        state.summary.run_id.clone_from(&summary.run_id);
    }
    let Loaded { mut trainer, held_out, plugins, reloader } = setup.load(team, &mut subscribers)?;
    if let Some(origin) = origin {
        trainer.restore(origin)?;
        subscribers.tell(&Event::Note(&format!("going on from {}", origin.path.display())));
    } else if resumes {
        subscribers.tell(&Event::Note(&format!("{} has no checkpoint, so its run starts again", out.display())));
    }
    trainer.stopper = stopper;

    if fresh && let Some(aside) = claim.move_aside()? {
        subscribers.tell(&Event::Note(&format!("moved the earlier run to {}", aside.display())));
    }
    for path in &earlier.damaged {
        let aside = path.with_added_extension("damaged");
        drop(fs::remove_dir_all(&aside));
        fs::rename(path, &aside).map_err(Error::writing(&aside))?;
    }
    let folder = RunFolder::open(claim, &trainer.settings, &plugins, &state.logs)?;
    let watcher = Watcher::start(reloader, made_up, swapper)?;
    Active::new((trainer, held_out, plugins), (state, earlier.checkpoint), watcher, folder, subscribers)
        .map(Run::active)
}

impl Earlier {
    fn read(out: &Path, branch_from: Option<&Path>, subscribers: &mut Subscribers) -> Result<Self> {
        let summary = RunFolder::read_summary(out)?;
        let branched_from = summary.as_ref().and_then(|summary| summary.branched_from.as_deref());
        if summary.is_some() && branch_from.is_some_and(|from| Some(&*absolute(from)) != branched_from) {
            let out = out.display();
            return Err(Error::Input(format!(
                "{out} already holds a run. Leave out --from to resume that, or give the branch a new folder with --out"
            )));
        }
        let (checkpoint, damaged) = resume::newest_checkpoint(out, subscribers)?;
        let is_finished = summary.as_ref().is_some_and(Summary::is_finished);
        if checkpoint.is_none() && !is_finished && RunFolder::holds_result(out) {
            return Err(Error::Input(format!(
                "{} has trained weights, and no checkpoint to resume from. Pass --fresh to move it aside",
                out.display()
            )));
        }
        Ok(Self { summary, checkpoint, damaged })
    }
}

fn absolute(path: &Path) -> String {
    std::path::absolute(path)
        .unwrap_or_else(|_| path.to_owned())
        .components()
        .collect::<PathBuf>()
        .to_string_lossy()
        .into_owned()
}

pub(super) fn check_steps(
    wanted: u64,
    finished: Option<&Summary>,
    origin: Option<&Checkpoint>,
    is_branch: bool,
    out: &Path,
) -> Result<()> {
    let done = finished.map(|summary| summary.steps).or(origin.map(Checkpoint::step)).unwrap_or(0);
    let refusal = if is_branch && wanted <= done {
        format!("the branch starts after step {done}, so `max_steps` must be above that. Pass a larger --steps")
    } else if wanted < done {
        format!("{} has made {done} steps, more than `max_steps`. Raise that, or pass --fresh", out.display())
    } else if finished.is_some() && wanted > done && origin.is_none() {
        format!(
            "{} has no checkpoint to extend. Start a new run with --set adapter={0}, and another --out",
            out.display()
        )
    } else {
        return Ok(());
    };
    Err(Error::Input(refusal))
}

fn first_state(setup: &Setup, identity: Identity, branch: Option<(&Checkpoint, &Path)>) -> Result<State> {
    let (plugins, mut task_plugins) = (Version::all(&setup.plugins), Vec::new());
    for (plugin, version) in setup.plugins.iter().zip(&plugins).filter(|_| setup.settings.data.is_none()) {
        task_plugins.extend((plugin.task_count(Split::Train)? > 0).then(|| version.clone()));
    }
    let mut summary = Summary::new(setup.settings.model.clone());
    if let Some((checkpoint, given)) = branch {
        (summary.steps, summary.eval.before_step) = (checkpoint.step(), checkpoint.step());
        summary.branched_from = Some(absolute(given));
    }
    Ok(State {
        summary,
        identity,
        tokens: branch.map_or(0.0, |(checkpoint, _)| checkpoint.state().tokens),
        last_rewards: Vec::new(),
        logs: LogPosition::default(),
        before_plugins: plugins.clone(),
        plugins,
        task_plugins,
    })
}
