//! The training pass: from sequences to log-probs, and from their gradient to the trained parameters'.

use std::sync::Arc;

use candle_core::{DType, Tensor};
use rollout_kernels::ops::Packing;

use crate::decoder::{Activations, Dropout, Keep, Network};
use crate::error::{Error, Result};
use crate::full::Flat;
use crate::layers::head_name;
use crate::packing::{Packed, Sequence};
use crate::policy::Policy;
use crate::tape::Replay;

/// A forward pass that waits for its backward pass.
pub struct ForwardPass {
    log_probs: Vec<Vec<f32>>,
    rows: usize,
    /// Absent when no token is trained.
    kept: Option<Kept>,
}

struct Kept {
    activations: Activations,
    dropout: Option<Dropout>,
    head: Head,
    /// For each trained token, the derivative of its log-prob by its predictor's hidden state.
    /// The backward pass has only to weigh these, so a frozen head's logits are neither kept nor computed twice.
    slopes: Vec<Tensor>,
}

/// The head's inputs, which it takes a chunk at a time.
struct Head {
    hidden: Tensor,
    predictors: Tensor,
    targets: Tensor,
    temperature: f32,
    chunk_rows: usize,
    replay: Option<Arc<Replay>>,
}

/// Some trained tokens, from `first` on.
struct Chunk {
    first: usize,
    hidden: Tensor,
    log_probs: Tensor,
    by_logits: Tensor,
}

impl Head {
    fn chunks<'a>(&'a self, network: &'a Network) -> impl Iterator<Item = Result<Chunk>> + 'a {
        let count = self.targets.elem_count();
        (0..count).step_by(self.chunk_rows).map(move |first| {
            let part = |all: &Tensor| all.narrow(0, first, self.chunk_rows.min(count - first));
            let hidden = self.hidden.index_select(&part(&self.predictors)?, 0)?;
            let taped = match &self.replay {
                Some(replay) => replay.logits(network.kernels, &part(&self.predictors)?.to_vec1()?)?,
                None => None,
            };
            let logits = taped.map_or_else(|| network.kernels.linear.logits(&hidden, network.decoder.head()), Ok)?;
            let (log_probs, by_logits) =
                network.kernels.log_softmax.target_log_probs(&logits, &part(&self.targets)?, self.temperature)?;
            Ok(Chunk { first, hidden, log_probs, by_logits })
        })
    }

    fn add_gradient(&self, network: &Network, full: Flat, weights: &Tensor) -> Result<()> {
        self.chunks(network).try_for_each(|chunk| {
            let Chunk { first, hidden, by_logits, .. } = chunk?;
            let weighted = hidden.to_dtype(DType::F32)?.broadcast_mul(&weights.narrow(0, first, hidden.dim(0)?)?)?;
            full.add_product(head_name(network.architecture), &by_logits, &weighted.to_dtype(hidden.dtype())?)
        })
    }
}

impl ForwardPass {
    /// For each sequence, those of its trained tokens.
    pub fn log_probs(&self) -> &[Vec<f32>] {
        &self.log_probs
    }

    /// Whether it took generation's activations, in place of computing them.
    pub fn used_activation_cache(&self) -> bool {
        self.kept.as_ref().is_some_and(|kept| kept.head.replay.is_some())
    }

    /// How many distinct tokens it covers.
    pub fn rows(&self) -> usize {
        self.rows
    }
}

impl Policy {
    /// Computes `log_softmax(logits / temperature)` at every trained token.
    pub fn forward(&self, sequences: &[Sequence], temperature: f32) -> Result<ForwardPass> {
        let dropout = Some(self.dropout).filter(|dropout| dropout.probability > 0.0);
        self.pass(&Network { dropout, ..self.network() }, sequences, temperature, true)
    }

    /// The same as of [`Self::freeze_reference`], with no dropout and for no backward pass.
    pub fn reference_log_probs(&self, sequences: &[Sequence], temperature: f32) -> Result<Vec<Vec<f32>>> {
        Ok(self.pass(&self.reference_network(), sequences, temperature, false)?.log_probs)
    }

    fn pass(&self, network: &Network, sequences: &[Sequence], temperature: f32, learns: bool) -> Result<ForwardPass> {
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
        let run = || self.run_packed(network, packed, temperature, learns);
        let (all, kept) = if rows == 0 { (Vec::new(), None) } else { self.kernels.run(run)? };
        let mut all = all.into_iter();
        let trained = |sequence: &Sequence| sequence.mask.iter().filter(|&&trained| trained).count();
        let log_probs = sequences.iter().map(|sequence| all.by_ref().take(trained(sequence)).collect()).collect();
        Ok(ForwardPass { log_probs, rows, kept })
    }

    fn run_packed(
        &self,
        network: &Network,
        packed: Packed,
        temperature: f32,
        learns: bool,
    ) -> Result<(Vec<f32>, Option<Kept>)> {
        let device = &self.kernels.device;
        let chunk_rows = self.head_rows()?;
        let packing = Packing::new(packed.segments);
        let rows = network.rows(&packed.ids, &packing.positions())?;
        let tape = self.recorder().tape.clone().filter(|_| learns);
        let (hidden, activations) = match tape.and_then(|tape| tape.find(&packed.ids, &packing.segments)) {
            Some(replay) => network.hidden_from_tape(rows, packing, replay)?,
            None if learns => network.hidden_for_training(rows, packing, self.what_to_keep(packed.ids.len())?)?,
            None => network.hidden_for_training(rows, packing, Keep::Nothing)?,
        };
        let predictors = Tensor::new(packed.predictors, device)?;
        let targets = Tensor::new(packed.targets, device)?;
        let head = Head { hidden, predictors, targets, temperature, chunk_rows, replay: activations.replay() };
        let mut log_probs = Vec::new();
        let mut slopes = Vec::new();
        for chunk in head.chunks(network) {
            let chunk = chunk?;
            log_probs.push(chunk.log_probs);
            if learns {
                slopes.push(self.kernels.linear.backward(&chunk.by_logits, network.decoder.head(), None)?.output);
            }
        }
        let kept = learns.then_some(Kept { activations, dropout: network.dropout, head, slopes });
        Ok((Tensor::cat(&log_probs, 0)?.to_vec1()?, kept))
    }

    /// Adds to the gradient. `d_loss` is the loss's derivative by each of the pass's log-probs.
    pub fn backward(&mut self, pass: ForwardPass, d_loss: &[Vec<f32>]) -> Result<()> {
        if !d_loss.iter().map(Vec::len).eq(pass.log_probs.iter().map(Vec::len)) {
            return Err(Error::Input("the loss's derivative must have one value for each log-prob".into()));
        }
        let Some(Kept { activations, dropout, head, slopes }) = pass.kept else { return Ok(()) };
        let network = Network { dropout, ..self.network() };
        let device = &self.kernels.device;
        let through_head = move |full: Option<Flat>| -> Result<Tensor> {
            let weights = Tensor::new(d_loss.concat(), device)?.unsqueeze(1)?;
            full.map_or(Ok(()), |full| head.add_gradient(&network, full, &weights))?;
            let weighted = Tensor::cat(&slopes, 0)?.to_dtype(DType::F32)?.broadcast_mul(&weights)?;
            let zeros = Tensor::zeros(head.hidden.shape(), DType::F32, device)?;
            Ok(zeros.index_add(&head.predictors, &weighted, 0)?.to_dtype(head.hidden.dtype())?)
        };
        self.kernels.run(|| {
            let d_hidden = through_head(self.trained.full_gradient(&self.kernels))?;
            network.hidden_backward(activations, &d_hidden, &self.trained)?;
            self.finish_work()
        })
    }
}
