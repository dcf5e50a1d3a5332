//! The optimiser.

use serde::{Deserialize, Serialize};

/// AdamW and its schedule.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct OptimizerSettings {
    /// How AdamW holds its state. In 8 bits that takes about a quarter of the memory.
    pub optim: Optimizer,
    /// The peak rate. Unless it is given, it is 5e-4, or 2e-5 where `use_peft` is false. A new run takes a tenth of
    /// that for GRPO, unless the model's weights are as large as SmolLM2's.
    pub learning_rate: f64,
    /// How the rate changes over the run.
    pub lr_scheduler_type: Scheduler,
    /// The steps over which the rate rises or, below 1, their share of `max_steps`.
    pub warmup_steps: f64,
    /// The decay of AdamW's mean of the gradient.
    pub adam_beta1: f64,
    /// The decay of AdamW's mean of the squared gradient.
    pub adam_beta2: f64,
    /// What AdamW adds to its denominator.
    pub adam_epsilon: f64,
    /// AdamW's decoupled weight decay.
    pub weight_decay: f64,
    /// The gradient is clipped to this norm. 0 turns that off.
    pub max_grad_norm: f64,
}

impl Default for OptimizerSettings {
    fn default() -> Self {
        Self {
            optim: Optimizer::AdamW,
            learning_rate: 5e-4,
            lr_scheduler_type: Scheduler::Linear,
            warmup_steps: 0.0,
            adam_beta1: 0.9,
            adam_beta2: 0.999,
            adam_epsilon: 1e-8,
            weight_decay: 0.0,
            max_grad_norm: 1.0,
        }
    }
}

/// AdamW, with its state in 32 or in 8 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[non_exhaustive]
pub enum Optimizer {
    #[serde(rename = "adamw_torch", alias = "adamw", alias = "adamw_torch_fused")]
    AdamW,
    #[serde(rename = "adamw_8bit", alias = "adamw_bnb_8bit", alias = "paged_adamw_8bit")]
    AdamW8Bit,
}

/// The learning rate's schedule. `Linear` and `Cosine` fall to 0, and `Constant` has no warm-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scheduler {
    Linear,
    Cosine,
    Constant,
    ConstantWithWarmup,
}
