//! The training pass: from sequences to log-probs, and from their gradient to the adapter's.

use candle_core::{DType, Tensor};
use rollout_kernels::ops::Packing;

use crate::decoder::Activations;
use crate::error::{Error, Result};
use crate::packing::{Packed, Sequence};
use crate::policy::Policy;

/// A forward pass that waits for its backward pass.
pub struct Pass {
    log_probs: Vec<Vec<f32>>,
    rows: usize,
    /// Absent when no token is trained.
    kept: Option<Kept>,
}

struct Kept {
    activations: Activations,
    predictors: Tensor,
    /// For each trained token, the derivative of its log-prob by its predictor's hidden state.
    /// The backward pass has only to weigh these, so no logits are kept or computed twice.
    slopes: Tensor,
}

impl Pass {
    /// For each sequence, those of its trained tokens.
    pub fn log_probs(&self) -> &[Vec<f32>] {
        &self.log_probs
    }

    /// How many distinct tokens were computed.
    pub fn rows(&self) -> usize {
        self.rows
    }
}

impl Policy {
    /// Computes `log_softmax(logits / temperature)` at every trained token.
    pub fn forward(&self, sequences: &[Sequence], temperature: f32) -> Result<Pass> {
        for Sequence { tokens, mask } in sequences {
            self.check_tokens(tokens)?;
            if mask.len() != tokens.len() || mask.first() == Some(&true) {
                return Err(Error::Input(
                    "a mask must be as long as its sequence, and leave out the first token".into(),
                ));
            }
        }
        let packed = Packed::new(sequences);
        let rows = packed.ids.len();
        let (all, kept) =
            if rows == 0 { (Vec::new(), None) } else { self.kernels.run(|| self.run_packed(packed, temperature))? };
        let mut all = all.into_iter();
        let trained = |sequence: &Sequence| sequence.mask.iter().filter(|&&trained| trained).count();
        let log_probs = sequences.iter().map(|sequence| all.by_ref().take(trained(sequence)).collect()).collect();
        Ok(Pass { log_probs, rows, kept })
    }

    fn run_packed(&self, packed: Packed, temperature: f32) -> Result<(Vec<f32>, Option<Kept>)> {
        let (kernels, head, count) = (&self.kernels, self.decoder.head(), packed.targets.len());
        let head_rows = self.head_rows()?;
        let packing = Packing::new(packed.segments);
        let (predictors, targets) =
            (Tensor::new(packed.predictors, &kernels.device)?, Tensor::new(packed.targets, &kernels.device)?);
        let (hidden, activations) = self.hidden_for_training(self.rows(&packed.ids, &packing.positions())?, packing)?;
        let (mut log_probs, mut slopes) = (Vec::new(), Vec::new());
        for first in (0..count).step_by(head_rows) {
            let chunk = |all: &Tensor| all.narrow(0, first, head_rows.min(count - first));
            let logits = kernels.linear.logits(&hidden.index_select(&chunk(&predictors)?, 0)?, head)?;
            let (picked, by_logits) = kernels.log_softmax.pick(&logits, &chunk(&targets)?, temperature)?;
            log_probs.push(picked);
            slopes.push(kernels.linear.backward(&by_logits, head, None)?.output);
        }
        Ok((
            Tensor::cat(&log_probs, 0)?.to_vec1()?,
            Some(Kept { activations, predictors, slopes: Tensor::cat(&slopes, 0)? }),
        ))
    }

    /// Adds to the adapter's gradient. `d_loss` is the loss's derivative by each of the pass's log-probs.
    pub fn backward(&mut self, pass: Pass, d_loss: &[Vec<f32>]) -> Result<()> {
        if !d_loss.iter().map(Vec::len).eq(pass.log_probs.iter().map(Vec::len)) {
            return Err(Error::Input("the loss's derivative must have one value for each log-prob".into()));
        }
        let Some(Kept { activations, predictors, slopes }) = pass.kept else { return Ok(()) };
        self.kernels.run(|| {
            let weights = Tensor::new(d_loss.concat(), &self.kernels.device)?.unsqueeze(1)?;
            let weighted = slopes.to_dtype(DType::F32)?.broadcast_mul(&weights)?;
            let zeros = Tensor::zeros((pass.rows, self.architecture.hidden), DType::F32, &self.kernels.device)?;
            let d_hidden = zeros.index_add(&predictors, &weighted, 0)?.to_dtype(self.kernels.activations)?;
            self.hidden_backward(activations, &d_hidden)?;
            self.finish_work()
        })
    }
}
