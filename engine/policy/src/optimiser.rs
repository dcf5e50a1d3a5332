//! AdamW with global-norm clipping, as PyTorch computes it, or with 8-bit moments as bitsandbytes does.

use std::path::Path;

use candle_core::Tensor;
use rollout_kernels::ops::{AdamState, AdamState8Bit, AdamStep, Moment8Bit};

use crate::error::{Error, Result};
use crate::policy::Policy;
use crate::state_file::{self, StateFile};

/// The version of the saved state, whose moments are in the layout of the trained parameters' flat buffer.
/// Version 1 has no `bits`, and 32-bit moments.
const FORMAT_VERSION: f64 = 2.0;

#[derive(Clone, Copy, Debug)]
pub struct AdamSettings {
    pub beta1: f64,
    pub beta2: f64,
    pub epsilon: f64,
    pub weight_decay: f64,
    /// 0 turns clipping off.
    pub max_grad_norm: f64,
    /// Whether each moment takes one byte for each parameter, and not four.
    pub in_8bit: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Update {
    /// Before clipping.
    pub grad_norm: f64,
    /// False when the gradient was not finite. It is then dropped, and nothing else changes.
    pub applied: bool,
}

/// The first moment and the second.
enum Moments {
    In32Bit([Tensor; 2]),
    In8Bit([Moment8Bit; 2]),
}

impl Moments {
    fn bits(&self) -> f64 {
        match self {
            Self::In32Bit(_) => 32.0,
            Self::In8Bit(_) => 8.0,
        }
    }

    /// By their names in the saved state.
    fn buffers(&self) -> Vec<(&'static str, &Tensor)> {
        match self {
            Self::In32Bit([first, second]) => vec![("first_moment", first), ("second_moment", second)],
            Self::In8Bit([first, second]) => vec![
                ("first_moment", &first.codes),
                ("first_absmax", &first.absmax),
                ("second_moment", &second.codes),
                ("second_absmax", &second.absmax),
            ],
        }
    }
}

pub struct AdamW {
    settings: AdamSettings,
    updates: f64,
    moments: Moments,
}

impl AdamW {
    pub fn new(policy: &Policy, settings: AdamSettings) -> Result<Self> {
        let parameters = &policy.trained.parameters;
        let moments = if settings.in_8bit {
            let zeros = || Moment8Bit::zeros(parameters.elem_count(), parameters.device());
            Moments::In8Bit([zeros()?, zeros()?])
        } else {
            Moments::In32Bit([parameters.zeros_like()?, parameters.zeros_like()?])
        };
        Ok(Self { settings, updates: 0.0, moments })
    }

    /// Divides, clips and applies the policy's gradient, then clears it.
    pub fn step(&mut self, policy: &mut Policy, learning_rate: f64, divisor: f64) -> Result<Update> {
        policy.recorder().end();
        let parameters = &policy.trained.parameters;
        let gradient = &policy.trained.gradient;
        let optimiser = &policy.kernels.optimiser;
        let grad_norm = optimiser.sum_of_squares(gradient)?.sqrt() / divisor;
        // In f32, since the second moment holds squares.
        let applied = (grad_norm as f32).powi(2).is_finite();
        if applied {
            self.updates += 1.0;
            let AdamSettings { beta1, beta2, epsilon, weight_decay, max_grad_norm, .. } = self.settings;
            let clip = if max_grad_norm > 0.0 { (max_grad_norm / (grad_norm + 1e-6)).min(1.0) } else { 1.0 };
            let step = AdamStep {
                gradient_scale: (clip / divisor) as f32,
                first_rate: (1.0 - beta1) as f32,
                second_rate: (1.0 - beta2) as f32,
                decay: (1.0 - learning_rate * weight_decay) as f32,
                decayed: policy.decayed_parameters(),
                step_size: (learning_rate / (1.0 - beta1.powf(self.updates))) as f32,
                second_correction: (1.0 - beta2.powf(self.updates)).powf(-0.5) as f32,
                epsilon: epsilon as f32,
            };
            match &self.moments {
                Moments::In32Bit([first_moment, second_moment]) => {
                    optimiser.update(&AdamState { parameters, first_moment, second_moment }, gradient, &step)?
                }
                Moments::In8Bit([first_moment, second_moment]) => optimiser.update_8bit(
                    &AdamState8Bit { parameters, first_moment, second_moment },
                    gradient,
                    &step,
                )?,
            }
            policy.prepare_weights()?;
        }
        policy.trained.clear_gradient()?;
        policy.finish_work()?;
        Ok(Update { grad_norm, applied })
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let numbers = [("format_version", FORMAT_VERSION), ("bits", self.moments.bits()), ("updates", self.updates)];
        state_file::write(path, &numbers, &self.moments.buffers(), ("optimiser", "adamw"))
    }

    /// Takes up the state that [`Self::save`] wrote for the same trained parameters, in as many bits.
    pub fn restore(&mut self, path: &Path) -> Result<()> {
        let file = StateFile::open(path)?;
        let name = path.display();
        let saved_bits = match file.number("format_version")? {
            1.0 => 32.0,
            FORMAT_VERSION => file.number("bits")?,
            version => return Err(Error::Input(format!("{name} has format version {version}. Upgrade the engine"))),
        };
        let bits = self.moments.bits();
        if saved_bits != bits {
            let optim = if saved_bits == 8.0 { "adamw_8bit" } else { "adamw_torch" };
            return Err(Error::Input(format!(
                "{name} holds {saved_bits}-bit optimiser state, and this run keeps {bits}-bit state. \
                 Set `optim` to \"{optim}\" to resume from it"
            )));
        }
        let updates = file.number("updates")?;
        file.fill(&self.moments.buffers())?;
        self.updates = updates;
        Ok(())
    }
}
