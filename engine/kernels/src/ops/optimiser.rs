//! The AdamW update, on flat f32 buffers.

use candle_core::{DType, Tensor};

use super::Reference;
use crate::Result;

/// The buffers that an update changes in place.
pub struct AdamState<'a> {
    pub parameters: &'a Tensor,
    pub first_moment: &'a Tensor,
    pub second_moment: &'a Tensor,
}

/// The constants of one update, worked out in f64 by the caller.
#[derive(Clone, Copy, Debug)]
pub struct AdamStep {
    /// The clipping factor.
    pub gradient_scale: f32,
    /// `1 - beta1`.
    pub first_rate: f32,
    /// `1 - beta2`.
    pub second_rate: f32,
    /// `1 - learning_rate · weight_decay`.
    pub decay: f32,
    /// `learning_rate / (1 - beta1^step)`.
    pub step_size: f32,
    /// `1 / sqrt(1 - beta2^step)`.
    pub second_correction: f32,
    pub epsilon: f32,
}

pub trait Optimiser: Send + Sync {
    fn sum_of_squares(&self, gradient: &Tensor) -> Result<f64>;

    fn update(&self, state: &AdamState, gradient: &Tensor, step: &AdamStep) -> Result<()>;
}

impl Optimiser for Reference {
    fn sum_of_squares(&self, gradient: &Tensor) -> Result<f64> {
        gradient.to_dtype(DType::F64)?.sqr()?.sum_all()?.to_scalar()
    }

    fn update(&self, state: &AdamState, gradient: &Tensor, step: &AdamStep) -> Result<()> {
        let towards = |from: &Tensor, to: &Tensor, rate: f32| from + ((to - from)? * f64::from(rate))?;
        let gradient = (gradient * f64::from(step.gradient_scale))?;
        let first = towards(state.first_moment, &gradient, step.first_rate)?;
        let second = towards(state.second_moment, &gradient.sqr()?, step.second_rate)?;
        let spread = second.sqrt()?.affine(step.second_correction.into(), step.epsilon.into())?;
        let change = ((&first / spread)? * f64::from(step.step_size))?;
        state.parameters.slice_set(&((state.parameters * f64::from(step.decay))? - change)?, 0, 0)?;
        state.first_moment.slice_set(&first, 0, 0)?;
        state.second_moment.slice_set(&second, 0, 0)
    }
}
