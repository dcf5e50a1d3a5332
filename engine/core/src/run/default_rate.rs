//! GRPO's learning rate where none is given. AdamW's steps have one size whatever the weights', so a rate that suits
//! SmolLM2, whose weights are near 0.2, wrecks most other models, whose weights are near 0.02.

use std::path::Path;

use crate::Result;
use crate::config::Settings;
use crate::events::{Event, Subscribers};
use crate::setup::checks::Setup;
use crate::storage::records::saved_settings;

/// Midway between those two root mean squares, on a log scale.
const LARGE_WEIGHTS: f32 = 0.06;

/// For a run that has made no step. It downloads the weights if need be.
pub(super) fn choose(setup: &mut Setup, subscribers: &mut Subscribers) -> Result<()> {
    let has_small_weights = setup.model.weight_size(subscribers)? < LARGE_WEIGHTS;
    if has_small_weights {
        lower(&mut setup.settings);
        if setup.settings.training.max_steps > 0 {
            let rate = setup.settings.optimizer.learning_rate;
            subscribers.emit(&Event::Note(&format!("`learning_rate` is {rate:e}, the default for this model")));
        }
    }
    Ok(())
}

/// The run in `folder` goes on with the default that it began with.
pub(super) fn keep(settings: &mut Settings, folder: &Path) -> Result<()> {
    if saved_settings(folder)?.optimizer.learning_rate == lowered(settings) {
        lower(settings);
    }
    Ok(())
}

fn lowered(settings: &Settings) -> f64 {
    if settings.policy.use_peft { 5e-5 } else { 2e-6 }
}

/// Supervised steps keep theirs, as their gradients are far less noisy.
fn lower(settings: &mut Settings) {
    if let Some(sft) = &mut settings.sft {
        sft.learning_rate.get_or_insert(settings.optimizer.learning_rate);
    }
    settings.optimizer.learning_rate = lowered(settings);
}
