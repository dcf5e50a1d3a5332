//! One training step: [`Policy::forward_backward`] for each batch of sequences, and then [`AdamW::step`].
//!
//! The loss is the caller's. It gets each trained token's log-prob, and gives back the loss's derivative with respect
//! to it, so any objective on log-probs runs on these passes.
//!
//! The sequences are taken as a prefix tree, and each of its rows is computed once. A large tree is cut into
//! micro-batches. Their forward passes go down the tree and keep the keys and values that later ones read. Their
//! backward passes come back up, each when all that read it have added to the gradient of those keys and values.
//! A recurrent layer's states carry over in the same way.

use std::ops::Range;
use std::time::{Duration, Instant};

use candle_core::{DType, Tensor};
use rollout_kernels::ops::{AdamState, AdamState8Bit, AdamStep, Moment8Bit, Packing};
use rollout_kernels::random;

use super::tree::{MicroBatch, PrefixTree, Sequence};
use crate::error::{Error, Result};
use crate::model::activation_cache::CachedRows;
use crate::model::activations::Save;
use crate::model::decoder::{Decoder, DecoderOutput, SavedPass};
use crate::model::layers::{Context, Dropout, Sequences};
use crate::model::past::Past;
use crate::policy::Policy;

#[derive(Clone, Copy, Debug)]
pub struct PassOptions {
    /// A log-prob is `log_softmax(logits / temperature)`.
    pub temperature: f32,
    /// The most rows in one pass. See [`Policy::micro_batch_tokens`].
    pub micro_batch_tokens: usize,
}

/// What [`Policy::forward_backward`] did.
#[derive(Clone, Debug, Default)]
pub struct PassReport {
    /// For each sequence, those of its trained tokens.
    pub log_probs: Vec<Vec<f32>>,
    /// How many rows each micro-batch had.
    pub micro_batches: Vec<usize>,
    /// Whether it took generation's activations, in place of computing them.
    pub used_activation_cache: bool,
    pub backward_time: Duration,
}

/// A micro-batch between its forward and its backward pass.
struct Saved {
    decoder: SavedPass,
    dropout: Option<Dropout>,
    /// Among those of the tree.
    targets: Range<usize>,
    head: HeadInputs,
    /// For each target, the derivative of its log-prob with respect to the hidden state that predicts it.
    /// The backward pass has only to weigh these, so a frozen head's logits are neither saved nor computed twice.
    dlogp_dh: Vec<Tensor>,
}

/// Where a forward pass gets the activations for its backward pass.
enum Source {
    Cache(CachedRows),
    /// With [`Save::Nothing`], no backward pass follows.
    Compute(Save),
}

/// The passes over one tree, in progress.
struct Walk {
    tree: PrefixTree,
    temperature: f32,
    past: Past,
    /// Of the tree's targets so far.
    log_probs: Vec<f32>,
}

impl Walk {
    fn log_probs_of(&self, sequence: usize) -> Vec<f32> {
        self.tree.targets_of[sequence].iter().map(|&target| self.log_probs[target]).collect()
    }

    fn all_log_probs(&self) -> Vec<Vec<f32>> {
        (0..self.tree.targets_of.len()).map(|sequence| self.log_probs_of(sequence)).collect()
    }

    /// Whether the last micro-batch on the path is read by none that come after `batch`.
    fn is_last_finished_after(&self, batch: &MicroBatch) -> bool {
        self.past.last_position().is_some_and(|position| position >= batch.next_position)
    }
}

impl Policy {
    /// Computes the log-prob of every trained token, and adds to the gradient. `d_loss` gets the index and the log-probs
    /// of each sequence that has any, in no set order, and returns the loss's derivative with respect to each.
    ///
    /// If generation has cached the activations of these tokens, as it does on a CPU, no decoder block runs forwards.
    /// The cache ends with the next update of the weights.
    pub fn forward_backward(
        &mut self,
        sequences: &[Sequence],
        options: PassOptions,
        mut d_loss: impl FnMut(usize, &[f32]) -> Vec<f32>,
    ) -> Result<PassReport> {
        let mut walk = self.begin_walk(sequences, options)?;
        let cached = self.activation_cache().find(&walk.tree.ids, &walk.tree.positions);
        let mut report = PassReport { used_activation_cache: cached.is_some(), ..PassReport::default() };
        let last_targets = walk.tree.targets_of.iter().enumerate();
        let mut unfinished = Vec::from_iter(last_targets.filter_map(|(index, own)| Some((*own.last()?, index))));
        unfinished.sort_unstable_by(|a, b| b.cmp(a));
        let mut d_targets = vec![0.0; walk.tree.targets.len()];
        let mut waiting: Vec<Saved> = Vec::new();

        for batch in walk.tree.micro_batches(options.micro_batch_tokens) {
            let source = match &cached {
                Some(cached) => Source::Cache(cached.select(batch.rows.clone())),
                None => Source::Compute(self.what_to_save(&batch, &waiting, options)?),
            };
            let context = Context { dropout: self.dropout_of(&batch), ..self.context() };
            waiting.push(self.kernels.run(|| self.forward(context, &mut walk, &batch, source))?);
            report.micro_batches.push(batch.rows.len());

            while let Some((_, sequence)) = unfinished.pop_if(|(last, _)| *last < batch.targets.end) {
                let targets = &walk.tree.targets_of[sequence];
                let derivatives = d_loss(sequence, &walk.log_probs_of(sequence));
                if derivatives.len() != targets.len() {
                    return Err(Error::Input("the loss's derivative must have one value for each log-prob".into()));
                }
                // A target that sequences share gets the sum.
                targets.iter().zip(derivatives).for_each(|(&target, term)| d_targets[target] += f64::from(term));
            }

            let started = Instant::now();
            while let Some(saved) = waiting.pop_if(|_| walk.is_last_finished_after(&batch)) {
                let d_own = &d_targets[saved.targets.clone()];
                self.kernels.run(|| self.backward(saved, &mut walk.past, d_own))?;
                walk.past.pop();
            }
            report.backward_time += started.elapsed();
        }
        Ok(PassReport { log_probs: walk.all_log_probs(), ..report })
    }

    /// How many distinct tokens one training pass over these sequences takes, unless the user has `chosen`.
    pub fn micro_batch_tokens(&self, chosen: Option<usize>, sequences: &[Sequence]) -> Result<usize> {
        self.limits.pass_rows(chosen, sequences.iter().map(|sequence| sequence.tokens.len()).max().unwrap_or(0))
    }

    /// The log-probs that [`Self::forward_backward`] would find, with its dropout.
    pub fn log_probs(&self, sequences: &[Sequence], options: PassOptions) -> Result<Vec<Vec<f32>>> {
        self.infer(sequences, options, |batch| Context { dropout: self.dropout_of(batch), ..self.context() })
    }

    /// The log-probs with no dropout, as for a held-out loss.
    pub fn eval_log_probs(&self, sequences: &[Sequence], options: PassOptions) -> Result<Vec<Vec<f32>>> {
        self.infer(sequences, options, |_| self.context())
    }

    /// The log-probs under the weights that [`Self::freeze_reference`] froze, with no dropout.
    pub fn reference_log_probs(&self, sequences: &[Sequence], options: PassOptions) -> Result<Vec<Vec<f32>>> {
        self.infer(sequences, options, |_| self.reference_context())
    }

    fn infer<'a>(
        &self,
        sequences: &[Sequence],
        options: PassOptions,
        context_of: impl Fn(&MicroBatch) -> Context<'a>,
    ) -> Result<Vec<Vec<f32>>> {
        let mut walk = self.begin_walk(sequences, options)?;
        for batch in walk.tree.micro_batches(options.micro_batch_tokens) {
            let context = context_of(&batch);
            self.kernels.run(|| self.forward(context, &mut walk, &batch, Source::Compute(Save::Nothing)))?;
            while walk.is_last_finished_after(&batch) {
                walk.past.pop();
            }
        }
        Ok(walk.all_log_probs())
    }

    fn begin_walk(&self, sequences: &[Sequence], options: PassOptions) -> Result<Walk> {
        for sequence in sequences {
            self.check_tokens(sequence.tokens)?;
            sequence.check_mask()?;
        }
        let tree = PrefixTree::new(sequences);
        Ok(Walk { tree, temperature: options.temperature, past: Past::default(), log_probs: Vec::new() })
    }

    fn dropout_of(&self, batch: &MicroBatch) -> Option<Dropout> {
        let key = random::key(&[self.dropout.key, batch.rows.start as u64]);
        (self.dropout.probability > 0.0).then_some(Dropout { key, ..self.dropout })
    }

    fn what_to_save(&self, batch: &MicroBatch, waiting: &[Saved], options: PassOptions) -> Result<Save> {
        let whole = waiting.iter().map(|saved| &saved.decoder).filter(|pass| pass.activations.save == Save::All);
        // One that will wait leaves room for those that read it.
        let later_rows = if batch.carried_rows.is_empty() { 0 } else { options.micro_batch_tokens };
        self.limits
            .what_to_save(batch.rows.len().saturating_add(later_rows), whole.map(|pass| pass.packing.rows()).sum())
    }

    /// Adds the micro-batch's log-probs to those of the walk, and its keys and values to the past.
    fn forward(&self, context: Context, walk: &mut Walk, batch: &MicroBatch, source: Source) -> Result<Saved> {
        let Walk { tree, past, .. } = walk;
        let decoder = &self.decoder;
        let packing = Packing::new(tree.positions[batch.rows.clone()].to_vec());
        let rows = decoder.rows(&self.kernels, &tree.ids[batch.rows.clone()], packing.positions())?;

        past.push(&packing, batch.carried_rows.clone(), batch.forks.clone());
        let DecoderOutput { hidden, activations } = match source {
            Source::Cache(cached) => decoder.forward_from_cache(context, cached, past)?,
            Source::Compute(save) => {
                decoder.forward(context, &rows, Sequences::Packed { packing: &packing, past }, save)?
            }
        };

        let targets = &tree.targets[batch.targets.clone()];
        let head = HeadInputs {
            hidden,
            predictors: targets.iter().map(|target| (target.row - batch.rows.start) as u32).collect(),
            tokens: targets.iter().map(|target| target.token).collect(),
            temperature: walk.temperature,
            chunk_rows: self.limits.logit_rows()?,
        };
        let mut log_probs = Vec::new();
        let mut dlogp_dh = Vec::new();
        for chunk in head.chunks(decoder, context, activations.cached.as_ref()) {
            let chunk = chunk?;
            log_probs.push(chunk.log_probs);
            if activations.save != Save::Nothing {
                let head_weight = decoder.head(context.weights);
                dlogp_dh.push(self.kernels.linear.backward(&chunk.dlogp_dlogits, head_weight, None)?.output);
            }
        }
        // The top of a long prompt has no target.
        if !log_probs.is_empty() {
            walk.log_probs.extend(Tensor::cat(&log_probs, 0)?.to_vec1::<f32>()?);
        }
        let decoder = SavedPass { rows, packing, activations };
        Ok(Saved { decoder, dropout: context.dropout, targets: batch.targets.clone(), head, dlogp_dh })
    }

    /// Adds to the gradient. `d_loss` is the loss's derivative with respect to each of the micro-batch's log-probs.
    fn backward(&self, saved: Saved, past: &mut Past, d_loss: &[f64]) -> Result<()> {
        let context = Context { dropout: saved.dropout, ..self.context() };
        let d_hidden = self.head_backward(context, &saved, d_loss)?;
        self.decoder.backward(context, saved.decoder, past, &d_hidden, &self.trained)?;
        Ok(self.kernels.synchronize()?)
    }

    /// The gradient of each row's final hidden state. In full fine-tuning, this also adds to that of the head.
    fn head_backward(&self, context: Context, saved: &Saved, d_loss: &[f64]) -> Result<Tensor> {
        let head = &saved.head;
        if d_loss.is_empty() {
            return Ok(head.hidden.zeros_like()?);
        }
        let device = &self.kernels.device;
        let d_loss = Tensor::from_iter(d_loss.iter().map(|&term| term as f32), device)?.unsqueeze(1)?;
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
        // A row where sequences part predicts several targets, and gets their sum.
        let d_hidden = Tensor::zeros(head.hidden.shape(), DType::F32, device)?;
        self.kernels.elementwise.index_add(&d_hidden, &head.predictors, &weighted)?;
        Ok(d_hidden.to_dtype(head.hidden.dtype())?)
    }
}

/// What the head turns into log-probs. It takes a chunk at a time, since logits are as wide as the vocabulary.
struct HeadInputs {
    hidden: Tensor,
    /// For each target, the row of `hidden` that predicts it.
    predictors: Vec<u32>,
    tokens: Vec<u32>,
    temperature: f32,
    chunk_rows: usize,
}

/// Some targets, from `first` on.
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
        let count = self.tokens.len();
        (0..count).step_by(self.chunk_rows).map(move |first| {
            let len = self.chunk_rows.min(count - first);
            let predictors = &self.predictors[first..][..len];
            let targets = Tensor::new(&self.tokens[first..][..len], &kernels.device)?;
            let hidden = self.hidden.index_select(&Tensor::new(predictors, &kernels.device)?, 0)?;
            let cached_logits = match cached {
                Some(rows) => rows.select(predictors.iter().map(|&row| row as usize)).logits(kernels)?,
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

    /// Starts afresh, as for another objective.
    pub fn reset(&mut self, policy: &Policy) -> Result<()> {
        // The old moments' memory goes first.
        let placeholder = Tensor::zeros(1, DType::F32, &policy.kernels.device)?;
        self.moments = Moments::In32Bit { first: placeholder.clone(), second: placeholder };
        *self = Self::new(policy, self.settings)?;
        Ok(())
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
