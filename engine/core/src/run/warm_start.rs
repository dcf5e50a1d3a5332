//! Going on from a run that has supervised steps. They are its first, so their number is fixed once GRPO has begun.

use super::folder::load_weights;
use crate::config::Settings;
use crate::storage::checkpoint::{Checkpoint, Unusable, WarmStart};
use crate::storage::summary::Summary;
use crate::train::trainer::Trainer;
use crate::{Error, Remedy, Result};

/// Refuses supervised steps that do not agree with those that were `made`. Settings with no `[sft]` take those over.
pub(super) fn carry_on(settings: &mut Settings, made: Option<&Summary>, origin: Option<&Checkpoint>) -> Result<()> {
    let Some(made) = made else { return Ok(()) };
    let done = made.sft_steps();
    let planned = made.sft.as_ref().map_or(0, |sft| sft.max_steps);
    if settings.sft.is_none() {
        settings.training.sft_steps = done;
    }
    let wanted = settings.training.sft_steps;
    // The last checkpoint of a finished run may be damaged.
    let saved = origin.map_or(done, |checkpoint| checkpoint.step().min(done));
    let problem = match &settings.sft {
        None if saved < planned => {
            format!("it has made {saved} of {planned} supervised steps, and there is no `[sft]` now")
        }
        Some(_) if wanted < done => format!("it has made {done} supervised steps, and `[sft]` now comes to {wanted}"),
        Some(_) if wanted > done && made.steps > done => {
            format!("GRPO began there after {done} supervised steps, and `[sft]` now comes to {wanted}")
        }
        Some(_) if settings.training.max_steps == 0 && made.steps > done => {
            format!("GRPO has followed its {done} supervised steps")
        }
        _ => return Ok(()),
    };
    let source = origin.map_or(&settings.output.output_dir, |checkpoint| &checkpoint.path);
    let from_adapter = Remedy::StartFromAdapter { adapter: source.clone() };
    Err(Error::bad_run_folder(format!("cannot go on from {}: {problem}", source.display()))
        .with_setting("sft.steps")
        .with_path(source)
        .with_remedies([Remedy::UndoChange, from_adapter, Remedy::StartFresh]))
}

/// Gives the KL term the warm start as its reference, if `origin` is past it. That overwrites the policy's weights.
pub(super) fn restore_reference(trainer: &mut Trainer, origin: &Checkpoint, settings: &Settings) -> Result<()> {
    let Some(WarmStart { path, run_id }) = origin.warm_start().filter(|_| settings.loss.beta > 0.0) else {
        return Ok(());
    };
    let lost = |cause: &str| {
        let problem = format!("the reference of `beta` is the warm start in {}, which {cause}", path.display());
        Error::bad_run_folder(format!("{problem}. Put it back")).with_path(&path)
    };
    let warm_start = Checkpoint::open(&path).map_err(|fault| match fault {
        Unusable::Newer(error) => error,
        Unusable::Damaged(cause) => lost(&format!("is not whole ({cause})")),
    })?;
    if warm_start.state().summary.run_id != run_id {
        return Err(lost("another run has replaced"));
    }
    load_weights(trainer, &warm_start, &settings.policy)?;
    trainer.learner.freeze_reference(&mut trainer.policy)
}
