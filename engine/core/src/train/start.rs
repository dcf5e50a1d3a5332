//! From the settings to a run that is ready for its next step: a new one, a resumed one or a branch.

use std::path::{Path, PathBuf};

use super::checkpoint::{self, Checkpoint, State};
use super::claim::Found;
use super::events::{Event, Subscribers};
use super::folder::{LogPosition, RunFolder};
use super::handle::{Run, Stopper};
use super::identity::Identity;
use super::inputs::Inputs;
use super::preflight::{Preflight, absolute};
use super::ranks::Team;
use super::run::Active;
use super::setup::{Loaded, Setup};
use super::summary::{FORMAT_VERSION, Summary};
use crate::config::Settings;
use crate::scoring::Split;
use crate::swap::{Swapper, Version, Watcher};
use crate::{Config, Result, tracking, upload};

pub(super) struct Start {
    pub config: Config,
    pub fresh: bool,
    pub branch_from: Option<PathBuf>,
    pub team: Team,
    pub swapper: Swapper,
    pub stopper: Stopper,
    pub subscribers: Subscribers,
}

/// Nothing in the folder changes until nothing can refuse this run.
pub(super) fn start(
    Start { config, fresh, branch_from, team, swapper, stopper, mut subscribers }: Start,
) -> Result<Run> {
    let out = config.settings.output_dir.clone();
    let mut preflight = Preflight::check(team.place(config), fresh, branch_from.as_deref(), &mut subscribers)?;
    preflight.claim.lock()?;
    preflight.check_weights(&mut subscribers)?;
    let Preflight { claim, earlier, branch, setup, identity, trained_before } = preflight;
    if let Some(summary) = earlier.finished_at(setup.settings.max_steps) {
        let note =
            format!("{} is finished already. A larger --steps extends it, and --fresh starts over", out.display());
        subscribers.tell(&Event::Note(&note));
        return send_again(&setup.settings, summary.clone(), &mut subscribers).map(Run::ended);
    }

    let made_up = setup.made_up_groups()?;
    let inputs = Inputs::new(&setup, identity.clone(), trained_before);
    let mut state = match &earlier.checkpoint {
        Some(checkpoint) => State { identity, ..checkpoint.state().clone() },
        None => first_state(&setup, identity, branch.as_ref().zip(branch_from.as_deref()))?,
    };
    state.summary.format_version = FORMAT_VERSION;
    // Steps that no checkpoint holds are done again, as the same run in the trackers.
    if let Some(summary) = earlier.summary.as_ref().filter(|summary| summary.steps > 0) {
        state.summary.run_id.clone_from(&summary.run_id);
    }
    let Loaded { mut trainer, held_out, plugins, reloader } = setup.load(team, &mut subscribers)?;
    if let Some(origin) = earlier.checkpoint.as_ref().or(branch.as_ref()) {
        trainer.restore(origin)?;
        subscribers.tell(&Event::Note(&format!("going on from {}", origin.path.display())));
    } else if claim.found == Found::RunToResume {
        subscribers.tell(&Event::Note(&format!("{} has no checkpoint, so its run starts again", out.display())));
    }
    trainer.stopper = stopper;

    if claim.found == Found::RunToMove {
        let aside = claim.move_aside()?;
        subscribers.tell(&Event::Note(&format!("moved the earlier run to {}", aside.display())));
    }
    earlier.damaged.iter().try_for_each(|path| checkpoint::set_aside(path))?;
    let folder = RunFolder::open(claim, &trainer.settings, &inputs, &plugins, &state.logs)?;
    let watcher = Watcher::start(reloader, made_up, swapper)?;
    Active::new((trainer, held_out, plugins), (state, earlier.checkpoint), watcher, folder, subscribers)
        .map(Run::active)
}

/// Gives the trackers and the hub what they may lack of a finished run.
fn send_again(settings: &Settings, mut summary: Summary, subscribers: &mut Subscribers) -> Result<Summary> {
    let out = &settings.output_dir;
    tracking::catch_up(settings, out, &summary.run_id, summary.steps, subscribers);
    if settings.push_to_hub {
        let outcome = upload::upload_run(settings, out, &[], subscribers);
        if summary.count_upload(&outcome) {
            RunFolder::write_summary_in(out, &summary)?;
        }
        outcome?;
    }
    Ok(summary)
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
        payments: branch.and_then(|(checkpoint, _)| checkpoint.state().payments),
    })
}
