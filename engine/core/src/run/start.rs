//! From the settings to a run that is ready for its next step: a new one, a resumed one or a branch.

use std::path::Path;

use super::default_rate;
use super::event_bus::EventBus;
use super::folder::{RunFolder, restore_trainer};
use super::handle::Run;
use super::preflight::{Preflight, absolute};
use super::state::{RunParts, RunState};
use super::warm_start::restore_reference;
use crate::config::Settings;
use crate::distributed::process_group::ProcessGroup;
use crate::eval::held_out::HeldOutEvaluator;
use crate::events::{Event, Stopper, Subscribers};
use crate::plugins::swap::{Swapper, Version, Watcher};
use crate::setup::checks::{Loaded, Setup};
use crate::setup::demonstrations::Demonstrations;
use crate::storage::checkpoint::{self, Checkpoint, CheckpointState, LogPosition, WarmStart};
use crate::storage::identity::Identity;
use crate::storage::inputs::Inputs;
use crate::storage::lock::{Found, RunOrigin};
use crate::storage::summary::{FORMAT_VERSION, Summary};
use crate::tasks::repeats::TrainedOn;
use crate::train::trainer::Trainer;
use crate::types::Split;
use crate::{Config, Remedy, Result, tracking, upload};

/// All that [`crate::Training`] has been given.
pub(super) struct StartOptions {
    pub config: Config,
    pub origin: RunOrigin,
    pub ranks: ProcessGroup,
    pub swapper: Swapper,
    pub stopper: Stopper,
    pub subscribers: Subscribers,
}

/// Nothing in the folder changes until nothing can refuse this run.
pub(super) fn start(options: StartOptions) -> Result<Run> {
    let StartOptions { mut config, origin, ranks, swapper, stopper, mut subscribers } = options;
    config.settings.hardware.placement = ranks.placement();
    let mut preflight = Preflight::check(config, &origin, &mut subscribers)?;
    preflight.lock.acquire()?;
    preflight.check_weights(&mut subscribers)?;
    let Preflight { lock, earlier, branch, mut setup, identity, trained_before, awaits_rate } = preflight;
    if awaits_rate {
        default_rate::choose(&mut setup, &mut subscribers)?;
    }
    let out = lock.path.display();
    if let Some(summary) = earlier.finished_at(setup.settings.training.last_step()) {
        subscribers.emit(&Event::Note(&format!("{out} is finished already")));
        subscribers.emit(&Event::Remedies(&[Remedy::RaiseMaxSteps, Remedy::StartFresh]));
        return send_again(&setup.settings, summary.clone(), &mut subscribers).map(Run::ended);
    }

    let made_up = setup.made_up_groups()?;
    let training_rows = TrainedOn::of_rows(setup.training.rows(), &setup.settings.dataset, setup.rewards.environment());
    let task_format = setup.settings.dataset.task_format;
    let examples = match &earlier.checkpoint {
        Some(checkpoint) => Inputs::read(&checkpoint.path)?.map(|inputs| inputs.examples).unwrap_or_default(),
        None => TrainedOn::default(),
    };
    let mut inputs = Inputs { task_format, identity: identity.clone(), trained_before, training_rows, examples };
    let mut state = match &earlier.checkpoint {
        Some(checkpoint) => CheckpointState { identity, ..checkpoint.state().clone() },
        None => first_state(&setup, identity, branch.as_ref().zip(origin.branch_from.as_deref()))?,
    };
    state.summary.format_version = FORMAT_VERSION;
    // Steps that no checkpoint holds are done again, as the same run in the trackers.
    if let Some(summary) = earlier.summary.as_ref().filter(|summary| summary.steps > 0) {
        state.summary.run_id.clone_from(&summary.run_id);
    }

    // The held-out loss may still be due at the last supervised step.
    let sft_steps = setup.settings.training.sft_steps;
    let is_supervised = state.summary.steps <= sft_steps;
    let mut supervision = setup.supervision.take().filter(|_| is_supervised);
    let mut demonstrated = Vec::new();
    if is_supervised && let Some(played) = setup.demonstrations(sft_steps, &mut subscribers)? {
        let Demonstrations { kept, rejected, warnings, .. } = played;
        supervision = Some(played.supervision);
        if earlier.checkpoint.is_none() {
            state.summary.count_warnings(warnings);
            demonstrated = vec![(kept, "demonstration"), (rejected, "demonstration_left_out")];
        }
    }

    let Loaded { settings, policy, mut worker, training, held_out, reloader } = setup.load(ranks, &mut subscribers)?;
    worker.stopper = stopper;
    let mut trainer = Trainer::new(policy, worker, training, &settings)?;
    if let Some(supervision) = supervision {
        if state.summary.steps < sft_steps {
            let sft = state.summary.sft.get_or_insert_default();
            sft.examples = supervision.examples.training.len();
            sft.left_out = supervision.left_out;
            inputs.examples.merge(supervision.trained_on);
        }
        trainer.examples = Some(supervision.examples);
    }
    if let Some(checkpoint) = earlier.checkpoint.as_ref().or(branch.as_ref()) {
        restore_reference(&mut trainer, checkpoint, &settings)?;
        restore_trainer(&mut trainer, checkpoint, &settings.policy)?;
        subscribers.emit(&Event::Note(&format!("going on from {}", checkpoint.path.display())));
    } else if lock.found == Found::RunToResume {
        subscribers.emit(&Event::Note(&format!("{out} has no checkpoint, so its run starts again")));
    }

    if lock.found == Found::RunToMove {
        let aside = lock.move_aside()?;
        subscribers.emit(&Event::Note(&format!("moved the earlier run to {}", aside.display())));
    }
    earlier.damaged.iter().try_for_each(|path| checkpoint::set_aside(path))?;
    let folder = RunFolder::open(lock, &settings, &inputs, trainer.worker.rewards.plugins(), earlier.checkpoint)?;
    for (samples, phase) in demonstrated {
        folder.logs().append_samples(&samples, state.summary.steps, phase)?;
    }
    let watcher = Watcher::start(reloader, made_up, swapper)?;
    let events = EventBus::start(folder.logs(), subscribers, &settings, &state.summary);
    let evaluator = HeldOutEvaluator::new(held_out, &settings);
    RunState::new(RunParts { settings, trainer, evaluator, watcher, state, folder, events }).map(Run::active)
}

/// Gives the trackers and the hub what they may lack of a finished run.
fn send_again(settings: &Settings, mut summary: Summary, subscribers: &mut Subscribers) -> Result<Summary> {
    let out = &settings.output.output_dir;
    tracking::catch_up(settings, out, &summary.run_id, summary.steps, subscribers);
    if settings.hub.push_to_hub {
        let uploaded = upload::upload_run(settings, out, &[], subscribers);
        if summary.count_upload(&uploaded) {
            summary.write(out)?;
        }
        uploaded?;
    }
    Ok(summary)
}

fn first_state(setup: &Setup, identity: Identity, branch: Option<(&Checkpoint, &Path)>) -> Result<CheckpointState> {
    let plugins = Version::all(setup.rewards.plugins());
    let mut task_plugins = Vec::new();
    if setup.settings.dataset.data.is_none() {
        for (plugin, version) in setup.rewards.plugins().iter().zip(&plugins) {
            if plugin.task_count(Split::Train)? > 0 {
                task_plugins.push(version.clone());
            }
        }
    }
    let mut state = CheckpointState {
        summary: Summary::new(setup.settings.policy.model.clone()),
        identity,
        tokens: 0.0,
        last_rewards: Vec::new(),
        logs: LogPosition::default(),
        before_plugins: plugins.clone(),
        plugins,
        task_plugins,
        after_sft_plugins: Vec::new(),
        warm_start: None,
        payments: None,
    };
    if let Some((checkpoint, path_as_given)) = branch {
        state.summary.steps = checkpoint.step();
        state.summary.eval.before_step = checkpoint.step();
        state.summary.branched_from = Some(absolute(path_as_given));
        state.summary.sft.clone_from(&checkpoint.state().summary.sft);
        state.warm_start = checkpoint.warm_start().map(|it| WarmStart { path: absolute(&it.path).into(), ..it });
        state.tokens = checkpoint.state().tokens;
        state.payments = checkpoint.state().payments;
    }
    Ok(state)
}
