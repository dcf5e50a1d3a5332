//! The log-probability of chosen tokens, with its gradient from the same pass over the logits.

use candle_core::Tensor;

use super::{Reference, log_sum_exp, to_f32};
use crate::Result;

pub trait LogSoftmax: Send + Sync {
    /// Returns `log_softmax(logits / temperature)` at each row's u32 target, in f32, and as an activation
    /// the derivative of that value by the row's logits.
    fn target_log_probs(&self, logits: &Tensor, targets: &Tensor, temperature: f32) -> Result<(Tensor, Tensor)>;
}

impl LogSoftmax for Reference {
    fn target_log_probs(&self, logits: &Tensor, targets: &Tensor, temperature: f32) -> Result<(Tensor, Tensor)> {
        let scaled = (logits / f64::from(temperature))?;
        let log_probs = scaled.broadcast_sub(&log_sum_exp(&scaled)?)?;
        let targets = targets.unsqueeze(1)?;
        let ids = Tensor::arange(0, logits.dim(1)? as u32, logits.device())?.unsqueeze(0)?;
        let dlogp_dlogits = ((to_f32(&ids.broadcast_eq(&targets)?)? - log_probs.exp()?)? / f64::from(temperature))?;
        Ok((log_probs.gather(&targets, 1)?.squeeze(1)?, self.rounded(&dlogp_dlogits)?))
    }
}
