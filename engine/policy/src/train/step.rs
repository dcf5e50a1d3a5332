//! One training step: [`Policy::forward`] and [`Policy::backward`] for each micro-batch, and then [`AdamW::step`].
//!
//! The loss is the caller's. It gets each trained token's log-prob, and gives back the loss's derivative with
//! respect to it, so any
//! objective on log-probs runs on these passes.

use candle_core::{DType, Tensor};
use rollout_kernels::ops::{AdamState, AdamState8Bit, AdamStep, Moment8Bit, Packing};

use super::packing::{Packed, Sequence};
use crate::error::{Error, Result};
use crate::model::activation_cache::CachedRows;
use crate::model::activations::Save;
use crate::model::decoder::{Decoder, DecoderOutput, SavedPass};
use crate::model::layers::{Context, Dropout, Sequences};
use crate::policy::Policy;

/// A forward pass that waits for its backward pass.
pub struct ForwardPass {
    log_probs: Vec<Vec<f32>>,
    rows: usize,
    /// Absent when no token is trained.
    saved: Option<Saved>,
}

impl ForwardPass {
    /// For each sequence, those of its trained tokens.
    pub fn log_probs(&self) -> &[Vec<f32>] {
        &self.log_probs
    }

    /// Whether it took generation's activations, in place of computing them.
    pub fn used_activation_cache(&self) -> bool {
        self.saved.as_ref().is_some_and(|saved| saved.decoder.activations.cached.is_some())
    }

    /// How many distinct tokens it covers.
    pub fn rows(&self) -> usize {
        self.rows
    }
}

/// What the backward pass needs.
struct Saved {
    decoder: SavedPass,
    dropout: Option<Dropout>,
    head: HeadInputs,
    /// For each trained token, the derivative of its log-prob with respect to the hidden state that predicts it.
    /// The backward pass has only to weigh these, so a frozen head's logits are neither saved nor computed twice.
    dlogp_dh: Vec<Tensor>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Training,
    /// No backward pass follows.
    Inference,
}

impl Policy {
    /// Computes `log_softmax(logits / temperature)` at every trained token.
    ///
    /// If generation has cached the activations of these tokens, as it does on a CPU, no decoder block runs again.
    /// The cache ends with the next update of the weights.
    pub fn forward(&self, sequences: &[Sequence], temperature: f32) -> Result<ForwardPass> {
        let dropout = Some(self.dropout).filter(|dropout| dropout.probability > 0.0);
        self.run_forward(Context { dropout, ..self.context() }, sequences, temperature, Mode::Training)
    }

    /// The log-probs under the weights that [`Self::freeze_reference`] froze, with no dropout and for no backward pass.
    pub fn reference_log_probs(&self, sequences: &[Sequence], temperature: f32) -> Result<Vec<Vec<f32>>> {
        Ok(self.run_forward(self.reference_context(), sequences, temperature, Mode::Inference)?.log_probs)
    }

    fn run_forward(
        &self,
        context: Context,
        sequences: &[Sequence],
        temperature: f32,
        mode: Mode,
    ) -> Result<ForwardPass> {
        for sequence in sequences {
            self.check_tokens(sequence.tokens)?;
            sequence.check_mask()?;
        }
        let packed = Packed::new(sequences);
        let rows = packed.ids.len();
        if rows == 0 {
            return Ok(ForwardPass { log_probs: vec![Vec::new(); sequences.len()], rows, saved: None });
        }
        let (log_probs, saved) = self.kernels.run(|| self.forward_packed(context, packed, temperature, mode))?;
        let mut log_probs = log_probs.into_iter();
        let of_sequence = |sequence: &Sequence| log_probs.by_ref().take(sequence.trained_tokens()).collect();
        Ok(ForwardPass { log_probs: sequences.iter().map(of_sequence).collect(), rows, saved })
    }

    /// The log-probs of all sequences in one list, and in training what the backward pass needs.
    fn forward_packed(
        &self,
        context: Context,
        packed: Packed,
        temperature: f32,
        mode: Mode,
    ) -> Result<(Vec<f32>, Option<Saved>)> {
        let decoder = &self.decoder;
        let device = &self.kernels.device;
        let chunk_rows = self.limits.logit_rows()?;
        let packing = Packing::new(packed.segments);
        let rows = decoder.rows(&packed.ids, &packing.positions(), device)?;

        let compute = |save| decoder.forward(context, &rows, Sequences::Packed(&packing), save);
        let DecoderOutput { hidden, activations } = if mode == Mode::Training {
            let cached = self.activation_cache().find(&packed.ids, &packing.segments);
            match cached {
                Some(cached) => decoder.forward_from_cache(context, cached)?,
                None => compute(self.limits.what_to_save(packed.ids.len())?)?,
            }
        } else {
            compute(Save::Nothing)?
        };

        let predictors = Tensor::new(packed.predictors, device)?;
        let targets = Tensor::new(packed.targets, device)?;
        let head = HeadInputs { hidden, predictors, targets, temperature, chunk_rows };
        let mut log_probs = Vec::new();
        let mut dlogp_dh = Vec::new();
        for chunk in head.chunks(decoder, context, activations.cached.as_ref()) {
            let chunk = chunk?;
            log_probs.push(chunk.log_probs);
            if mode == Mode::Training {
                let head_weight = decoder.head(context.weights);
                dlogp_dh.push(self.kernels.linear.backward(&chunk.dlogp_dlogits, head_weight, None)?.output);
            }
        }
        let saved =
            Saved { decoder: SavedPass { rows, packing, activations }, dropout: context.dropout, head, dlogp_dh };
        Ok((Tensor::cat(&log_probs, 0)?.to_vec1()?, (mode == Mode::Training).then_some(saved)))
    }

    /// Adds to the gradient. `d_loss` is the loss's derivative with respect to each of the pass's log-probs.
    pub fn backward(&mut self, pass: ForwardPass, d_loss: &[Vec<f32>]) -> Result<()> {
        if !d_loss.iter().map(Vec::len).eq(pass.log_probs.iter().map(Vec::len)) {
            return Err(Error::Input("the loss's derivative must have one value for each log-prob".into()));
        }
        let Some(saved) = pass.saved else { return Ok(()) };
        let context = Context { dropout: saved.dropout, ..self.context() };
        self.kernels.run(|| {
            let d_hidden = self.head_backward(context, &saved, d_loss)?;
            self.decoder.backward(context, saved.decoder, &d_hidden, &self.trained)?;
            Ok(self.kernels.synchronize()?)
        })
    }

    /// The gradient of each row's final hidden state. In full fine-tuning, this also adds to that of the head.
    fn head_backward(&self, context: Context, saved: &Saved, d_loss: &[Vec<f32>]) -> Result<Tensor> {
        let head = &saved.head;
        let device = &self.kernels.device;
        let d_loss = Tensor::new(d_loss.concat(), device)?.unsqueeze(1)?;
        if let Some(gradient) = self.trained.full_gradient(&self.kernels) {
            for chunk in head.chunks(&self.decoder, context, saved.decoder.activations.cached.as_ref()) {
                let HeadChunk { first, hidden, dlogp_dlogits, .. } = chunk?;
                let weighted =
                    hidden.to_dtype(DType::F32)?.broadcast_mul(&d_loss.narrow(0, first, hidden.dim(0)?)?)?;
                gradient.add_matmul(
                    self.decoder.head_parameter(),
                    &dlogp_dlogits,
                    &weighted.to_dtype(hidden.dtype())?,
                )?;
            }
        }
        let weighted = Tensor::cat(&saved.dlogp_dh, 0)?.to_dtype(DType::F32)?.broadcast_mul(&d_loss)?;
        // A shared prompt's last row predicts a token of each of its completions, and gets their sum.
        let zeros = Tensor::zeros(head.hidden.shape(), DType::F32, device)?;
        Ok(zeros.index_add(&head.predictors, &weighted, 0)?.to_dtype(head.hidden.dtype())?)
    }
}

/// What the head turns into log-probs. It takes a chunk at a time, since logits are as wide as the vocabulary.
struct HeadInputs {
    hidden: Tensor,
    /// For each trained token, the row of `hidden` that predicts it.
    predictors: Tensor,
    targets: Tensor,
    temperature: f32,
    chunk_rows: usize,
}

/// Some trained tokens, from `first` on.
struct HeadChunk {
    first: usize,
    hidden: Tensor,
    log_probs: Tensor,
    dlogp_dlogits: Tensor,
}

impl HeadInputs {
    fn chunks(
        &self,
        decoder: &Decoder,
        context: Context,
        cached: Option<&CachedRows>,
    ) -> impl Iterator<Item = Result<HeadChunk>> {
        let kernels = context.kernels;
        let count = self.targets.elem_count();
        (0..count).step_by(self.chunk_rows).map(move |first| {
            let len = self.chunk_rows.min(count - first);
            let predictors = self.predictors.narrow(0, first, len)?;
            let targets = self.targets.narrow(0, first, len)?;
            let hidden = self.hidden.index_select(&predictors, 0)?;
            let cached_logits = match cached {
                Some(rows) => rows.logits(kernels, &predictors.to_vec1()?)?,
                None => None,
            };
            let logits = match cached_logits {
                Some(logits) => logits,
                None => kernels.linear.logits(&hidden, decoder.head(context.weights))?,
            };
            let (log_probs, dlogp_dlogits) =
                kernels.log_softmax.target_log_probs(&logits, &targets, self.temperature)?;
            Ok(HeadChunk { first, hidden, log_probs, dlogp_dlogits })
        })
    }
}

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

/// In the layout of the trained parameters.
pub(super) enum Moments {
    In32Bit { first: Tensor, second: Tensor },
    In8Bit { first: Moment8Bit, second: Moment8Bit },
}

/// AdamW with global-norm clipping, as PyTorch computes it, or with 8-bit moments as bitsandbytes does.
pub struct AdamW {
    settings: AdamSettings,
    pub(super) updates: f64,
    pub(super) moments: Moments,
}

impl AdamW {
    pub fn new(policy: &Policy, settings: AdamSettings) -> Result<Self> {
        let parameters = &policy.trained.parameters;
        let moments = if settings.in_8bit {
            let zeros = || Moment8Bit::zeros(parameters.elem_count(), parameters.device());
            Moments::In8Bit { first: zeros()?, second: zeros()? }
        } else {
            Moments::In32Bit { first: parameters.zeros_like()?, second: parameters.zeros_like()? }
        };
        Ok(Self { settings, updates: 0.0, moments })
    }

    /// Divides the policy's summed gradient by `divisor`, which normalises the loss. Then clips, applies and clears it.
    pub fn step(&mut self, policy: &mut Policy, learning_rate: f64, divisor: f64) -> Result<Update> {
        policy.activation_cache().end();
        let grad_norm = policy.kernels.optimiser.sum_of_squares(&policy.trained.gradient)?.sqrt() / divisor;
        // In f32, since the second moment holds squares.
        let applied = (grad_norm as f32).powi(2).is_finite();
        if applied {
            let max_grad_norm = self.settings.max_grad_norm;
            let clip = if max_grad_norm > 0.0 { (max_grad_norm / (grad_norm + 1e-6)).min(1.0) } else { 1.0 };
            self.update(policy, learning_rate, clip / divisor)?;
            // The kernels read packed copies, which are made again from the f32 parameters.
            policy.prepare_weights()?;
        }
        policy.trained.clear_gradient()?;
        policy.kernels.synchronize()?;
        Ok(Update { grad_norm, applied })
    }

    fn update(&mut self, policy: &Policy, learning_rate: f64, gradient_scale: f64) -> Result<()> {
        self.updates += 1.0;
        let AdamSettings { beta1, beta2, epsilon, weight_decay, .. } = self.settings;
        let step = AdamStep {
            gradient_scale: gradient_scale as f32,
            one_minus_beta1: (1.0 - beta1) as f32,
            one_minus_beta2: (1.0 - beta2) as f32,
            decay: (1.0 - learning_rate * weight_decay) as f32,
            decayed: policy.trained.layout.decayed_len(),
            step_size: (learning_rate / (1.0 - beta1.powf(self.updates))) as f32,
            second_correction: (1.0 - beta2.powf(self.updates)).powf(-0.5) as f32,
            epsilon: epsilon as f32,
        };
        let parameters = &policy.trained.parameters;
        let gradient = &policy.trained.gradient;
        let optimiser = &policy.kernels.optimiser;
        match &self.moments {
            Moments::In32Bit { first, second } => {
                let state = AdamState { parameters, first_moment: first, second_moment: second };
                Ok(optimiser.update(&state, gradient, &step)?)
            }
            Moments::In8Bit { first, second } => {
                let state = AdamState8Bit { parameters, first_moment: first, second_moment: second };
                Ok(optimiser.update_8bit(&state, gradient, &step)?)
            }
        }
    }
}
