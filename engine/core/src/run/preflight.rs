//! All that can refuse a run before its weights are loaded. A run and a dry run share it.

use std::borrow::Cow;
use std::mem::take;
use std::path::{Path, PathBuf};

use super::resume::{self, Continuation, WAYS_ON};
use super::{default_rate, warm_start};
use crate::events::Subscribers;
use crate::model::weights::check_starting_weights;
use crate::setup::checks::{Setup, SetupFor};
use crate::storage::checkpoint::Checkpoint;
use crate::storage::identity::{Identity, sample_of};
use crate::storage::inputs::{self, Inputs};
use crate::storage::layout::result_name;
use crate::storage::lock::{Found, RunDirLock, RunOrigin};
use crate::storage::own_files::result_files;
use crate::storage::provenance::Provenance;
use crate::storage::records::read_summary;
use crate::storage::summary::Summary;
use crate::tasks::repeats::TrainedOn;
use crate::{Config, Error, Remedy, Result, tracking, upload};

pub(super) struct Preflight {
    pub lock: RunDirLock,
    pub earlier: Earlier,
    /// The checkpoint that a new branch starts from.
    pub branch: Option<Checkpoint>,
    pub setup: Setup,
    pub identity: Identity,
    /// By the runs that the weights start from.
    pub trained_before: TrainedOn,
    /// Whether the weights have yet to decide the learning rate.
    pub awaits_rate: bool,
}

/// What the folder holds of a run that is to be carried on.
#[derive(Default)]
pub(super) struct Earlier {
    pub summary: Option<Summary>,
    pub checkpoint: Option<Checkpoint>,
    pub damaged: Vec<PathBuf>,
}

impl Preflight {
    /// Changes nothing, and fetches no weights.
    pub fn check(mut config: Config, origin: &RunOrigin, subscribers: &mut Subscribers) -> Result<Self> {
        let out = config.settings.output.output_dir.clone();
        let lock = RunDirLock::check(&config.settings, origin)?;
        let branch_from = origin.branch_from.as_deref();
        let resumes = lock.found == Found::RunToResume;
        let earlier = if resumes { Earlier::read(&out, branch_from, subscribers)? } else { Earlier::default() };
        let branch = branch_from.filter(|_| earlier.checkpoint.is_none());
        let branch = branch.map(|path| resume::branch_point(path, subscribers)).transpose()?;

        let has_begun =
            earlier.checkpoint.is_some() || earlier.summary.as_ref().is_some_and(|summary| summary.steps > 0);
        let mut trained_before = TrainedOn::default();
        if has_begun {
            let record = earlier.checkpoint.as_ref().map_or(&out, |checkpoint| &checkpoint.path);
            config.settings.dataset.task_format = inputs::task_format(record)?;
            trained_before = Inputs::read(record)?.map(|inputs| inputs.trained_before).unwrap_or_default();
        } else {
            subscribers.warn(check_starting_weights(&config.settings.policy)?.as_slice());
            for provenance in Provenance::behind(&config.settings.policy)? {
                trained_before.merge(provenance.trained_on);
            }
            if let Some(parent) = &branch {
                trained_before.merge(inputs::trained_on(&parent.path)?);
            }
        }

        let pinned =
            earlier.checkpoint.as_ref().map(|checkpoint| resume::task_plugins(&out, checkpoint)).transpose()?;
        let setup_for = SetupFor::Training { task_plugins: pinned.as_deref() };
        let mut awaits_rate = !config.gives("learning_rate");
        let mut setup = Setup::check(config, setup_for, &trained_before, subscribers)?;
        let origin = earlier.checkpoint.as_ref().or(branch.as_ref());
        let made = earlier.finished().or(origin.map(|checkpoint| &checkpoint.state().summary));
        warm_start::carry_on(&mut setup.settings, made, origin)?;
        tracking::check_keys(&setup.settings)?;
        match upload::check_access(&setup.settings.hub) {
            // An outage of the hub must not keep a run from resuming.
            Err(outage) if !outage.is_input() && earlier.checkpoint.is_some() => {
                subscribers.warn(&[outage.to_string()])
            }
            checked => checked?,
        }
        // A run that is known to have made no step has nothing to spoil.
        if has_begun || (resumes && earlier.summary.is_none()) {
            if take(&mut awaits_rate) {
                default_rate::keep(&mut setup.settings, &out)?;
            }
            resume::check_settings(&out, &setup.settings, Continuation::Resume)?;
        }
        if let Some(branch) = &branch {
            resume::check_settings(&branch.path, &setup.settings, Continuation::Branch)?;
        }
        let rows = setup.training.rows().map(|row| Cow::Owned(row.unpack()));
        let mut identity = Identity::without_weights(
            rows.chain(setup.held_out.iter().map(|prompt| Cow::Borrowed(&*prompt.task))),
            setup.settings.policy.adapter.as_deref(),
            &setup.model.small_files(),
            setup.model.tokenizer.eos_ids(),
        )?;
        identity.examples = setup.examples_hash.take();
        let mut preflight = Self { lock, earlier, branch, setup, identity, trained_before, awaits_rate };
        preflight.check_steps()?;
        let has_record = preflight.origin().is_some() || preflight.earlier.finished().is_some();
        if has_record && Path::new(&preflight.setup.settings.policy.model).is_dir() {
            preflight.check_weights(subscribers)?;
        } else {
            preflight.check_identity()?;
        }
        if preflight.earlier.finished_at(preflight.setup.settings.training.last_step()).is_some() {
            let Setup { settings, rewards, .. } = &preflight.setup;
            resume::check_plugins(settings, preflight.earlier.checkpoint.as_ref(), rewards.plugins())?;
        }
        Ok(preflight)
    }

    /// Downloads them if need be.
    pub fn check_weights(&mut self, subscribers: &mut Subscribers) -> Result<()> {
        if !self.identity.model.is_empty() {
            return Ok(());
        }
        self.identity.model = sample_of(&self.setup.model.fetch_weights(subscribers)?)?;
        self.check_identity()
    }

    fn origin(&self) -> Option<&Checkpoint> {
        self.earlier.checkpoint.as_ref().or(self.branch.as_ref())
    }

    fn check_identity(&self) -> Result<()> {
        let (source, saved) = match self.origin() {
            Some(origin) => {
                let weights = origin.path.join(result_name(&self.setup.settings.policy));
                (&origin.path, origin.state().identity.completed_from(&weights)?)
            }
            None if self.earlier.finished().is_some()
                && let Some(inputs) = Inputs::read(&self.lock.path)? =>
            {
                (&self.lock.path, inputs.identity)
            }
            None => return Ok(()),
        };
        let model_changes = self.identity.model_changes(&saved).join(", ");
        let refusal = |problem: &str| {
            Error::bad_run_folder(format!("cannot go on from {}: {problem}", source.display())).with_path(source)
        };
        match (model_changes.is_empty(), &self.branch) {
            (false, Some(_)) => Err(refusal(&format!("{model_changes}. Put that back"))),
            (false, None) => Err(refusal(&model_changes).with_remedies([Remedy::UndoChange, Remedy::StartFresh])),
            // A branch may train on other tasks.
            (true, None) if !self.identity.has_same_tasks(&saved) => {
                Err(refusal("`data`, `eval_data` or the server's list has other tasks than it was made with")
                    .with_remedies(WAYS_ON))
            }
            (true, None) if !self.identity.has_same_examples(&saved) => {
                Err(refusal("`[sft]` has other examples than it was made with").with_remedies(WAYS_ON))
            }
            (true, _) => Ok(()),
        }
    }

    fn check_steps(&self) -> Result<()> {
        let wanted = self.setup.settings.training.last_step();
        let finished = self.earlier.finished();
        let out = self.lock.path.display();
        let done = finished.map(|summary| summary.steps).or(self.origin().map(Checkpoint::step)).unwrap_or(0);
        let from_adapter = Remedy::StartFromAdapter { adapter: self.lock.path.clone() };
        let sft_steps = self.setup.settings.training.sft_steps;
        let after_sft = if sft_steps > 0 { format!(" less the {sft_steps} supervised ones") } else { String::new() };
        let (problem, remedies) = if self.branch.is_some() && wanted <= done {
            (
                format!("the branch starts after step {done}, so `max_steps` must be above that{after_sft}"),
                vec![Remedy::RaiseMaxSteps],
            )
        } else if wanted < done {
            (
                format!("{out} has made {} steps, more than `max_steps`", done - sft_steps),
                vec![Remedy::RaiseMaxSteps, Remedy::StartFresh],
            )
        } else if finished.is_some() && wanted > done && self.origin().is_none() {
            (format!("{out} has no checkpoint to extend"), vec![from_adapter])
        } else if wanted > done
            && self.earlier.damaged.is_empty()
            && let Some(last) = self.origin().filter(|last| last.step() < done)
        {
            let problem = format!(
                "{out} has made {done} steps, but its last checkpoint is of step {}, so extending it would lose the rest",
                last.step()
            );
            (problem, vec![from_adapter, Remedy::Branch { checkpoint: Some(self.lock.path.clone()) }])
        } else {
            return Ok(());
        };
        Err(Error::bad_run_folder(problem).with_setting("max_steps").with_path(&self.lock.path).with_remedies(remedies))
    }
}

impl Earlier {
    fn read(out: &Path, branch_from: Option<&Path>, subscribers: &mut Subscribers) -> Result<Self> {
        let summary = read_summary(out)?;
        let branched_from = summary.as_ref().and_then(|summary| summary.branched_from.as_deref());
        if summary.is_some() && branch_from.is_some_and(|from| Some(&*absolute(from)) != branched_from) {
            let error = Error::bad_run_folder(format!("{} already holds a run", out.display()));
            return Err(error.with_path(out).with_remedies([Remedy::Resume, Remedy::ChangeOutputDir]));
        }
        let (checkpoint, damaged) = resume::newest_checkpoint(out, subscribers)?;
        let is_finished = summary.as_ref().is_some_and(Summary::is_finished);
        if checkpoint.is_none() && !is_finished && !result_files(out).is_empty() {
            return Err(Error::bad_run_folder(format!(
                "{} has trained weights, and no checkpoint to resume from",
                out.display()
            ))
            .with_path(out)
            .with_remedies([Remedy::StartFresh]));
        }
        Ok(Self { summary, checkpoint, damaged })
    }

    fn finished(&self) -> Option<&Summary> {
        self.summary.as_ref().filter(|summary| summary.is_finished())
    }

    /// The summary, if the run has nothing left to do.
    pub fn finished_at(&self, last_step: u64) -> Option<&Summary> {
        self.finished().filter(|summary| summary.steps == last_step)
    }
}

pub(super) fn absolute(path: &Path) -> String {
    std::path::absolute(path)
        .unwrap_or_else(|_| path.to_owned())
        .components()
        .collect::<PathBuf>()
        .to_string_lossy()
        .into_owned()
}
