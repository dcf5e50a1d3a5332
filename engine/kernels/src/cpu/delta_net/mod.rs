//! Gated DeltaNet. A task takes one key head and its value heads through all of it, so it owns their columns of every
//! row and their parts of every state.

mod head;
mod rule;
mod vectors;

use candle_core::{Device, Tensor};

use self::head::{Head, Layer, Pool, WeightGradients};
use super::Cpu;
use super::rowwise::add_to;
use super::simd::{Lanes, with_lanes};
use super::storage::{Shared, read, write, written};
use crate::Result;
use crate::ops::{DeltaBackward, DeltaGradient, DeltaInput, DeltaNet, DeltaWeights, RmsNorm, Run, Runs, States};

/// Lends the input as slices.
fn with_layer<T>(input: DeltaInput, work: impl FnOnce(&Layer) -> Result<T>) -> Result<T> {
    let DeltaWeights { conv, a_log, dt_bias, norm } = input.weights;
    work(&Layer {
        heads: input.heads,
        projected: &read(input.projected)?,
        conv: &read(conv)?,
        a_log: &read(a_log)?,
        dt_bias: &read(dt_bias)?,
        norm: &read(&norm.weight)?,
        epsilon: norm.epsilon,
    })
}

/// Checks the states against the input and the runs, and lends them.
fn with_pool(input: DeltaInput, runs: &Runs, states: States, work: impl FnOnce(&Pool) -> Result<()>) -> Result<()> {
    let len = input.heads.state_len();
    let (slots, layers) = states.check(len)?;
    runs.check(input.rows()?, slots)?;
    write(states.pool, |pool| {
        work(&Pool { values: Shared::new(pool), first: states.layer * len, stride: layers * len })
    })
}

/// # Safety
/// No other thread may have this key head of these runs.
#[inline(always)]
unsafe fn forward_task<V: Lanes>(head: &Head, runs: &[Run], states: &Pool, output: &Shared) {
    for run in runs {
        // SAFETY: the caller's promise.
        unsafe { head.write_output::<V>(&head.forward::<V>(run, states, false), output) };
    }
}

/// # Safety
/// No other thread may have this key head.
#[inline(always)]
unsafe fn backward_task<V: Lanes>(
    head: &Head,
    runs: &[Run],
    [states, d_states]: [&Pool; 2],
    dy: &[f32],
    d_projected: &Shared,
) -> WeightGradients {
    let mut computed = Vec::new();
    for run in runs {
        // SAFETY: the caller's promise.
        computed.push(unsafe { head.forward::<V>(run, states, true) });
    }
    let mut d_weights = WeightGradients::zeros(head.layer.heads);
    while let Some(run) = computed.pop() {
        // SAFETY: the caller's promise.
        unsafe { head.backward::<V>(&run, dy, d_states, d_projected, &mut d_weights) };
    }
    d_weights
}

impl DeltaNet for Cpu {
    fn forward(&self, input: DeltaInput, runs: &Runs, states: States) -> Result<Tensor> {
        let heads = input.heads;
        let shape = (input.rows()?, heads.value_width());
        let mut output = Vec::new();
        with_pool(input, runs, states, |states| {
            with_layer(input, |layer| {
                let trees = runs.trees();
                let fill = |output: &Shared| {
                    self.each(heads.key * trees.len(), |(), task| {
                        let head = Head { layer, index: task / trees.len() };
                        // SAFETY: each key head of each tree has one task, and the runs were checked.
                        unsafe { with_lanes!(self.isa, forward_task(&head, trees[task % trees.len()], states, output)) }
                    });
                };
                // SAFETY: the runs cover all rows, and the key heads all columns.
                output = unsafe { written(shape.0 * shape.1, fill) };
                Ok(())
            })
        })?;
        Tensor::from_vec(output, shape, &Device::Cpu)
    }

    fn backward(&self, input: DeltaInput, from: DeltaBackward) -> Result<DeltaGradient> {
        let DeltaBackward { runs, states, dy, d_states, trains_weights } = from;
        let heads = input.heads;
        let dy: &[f32] = &read(dy)?;
        let mut d_projected = Vec::new();
        let mut of_heads = Vec::new();
        let mut work = |layer: &Layer, pools: [&Pool; 2]| {
            let fill = |d_projected: &Shared| {
                of_heads = self.map(heads.key, |(), index| {
                    let head = Head { layer, index };
                    // SAFETY: each key head has one task, and the runs were checked.
                    unsafe { with_lanes!(self.isa, backward_task(&head, &runs.runs, pools, dy, d_projected)) }
                });
            };
            // SAFETY: the runs cover all rows, and the key heads all columns.
            d_projected = unsafe { written(layer.projected.len(), fill) };
            Ok(())
        };
        with_pool(input, runs, states, |states| {
            with_pool(input, runs, d_states, |d_states| with_layer(input, |layer| work(layer, [states, d_states])))
        })?;

        let projected = Tensor::from_vec(d_projected, input.projected.shape(), &Device::Cpu)?;
        if !trains_weights {
            return Ok(DeltaGradient { projected, weights: None });
        }
        let sum = |like: &Tensor, part: fn(&WeightGradients) -> &[f32]| {
            let mut sum = vec![0.0; like.elem_count()];
            of_heads.iter().for_each(|head| add_to(&mut sum, part(head)));
            Tensor::from_vec(sum, like.shape(), &Device::Cpu)
        };
        let DeltaWeights { conv, a_log, dt_bias, norm } = input.weights;
        let weights = DeltaWeights {
            conv: sum(conv, |head| &head.conv)?,
            a_log: sum(a_log, |head| &head.a_log)?,
            dt_bias: sum(dt_bias, |head| &head.dt_bias)?,
            norm: RmsNorm { weight: sum(&norm.weight, |head| &head.norm)?, epsilon: norm.epsilon },
        };
        Ok(DeltaGradient { projected, weights: Some(weights) })
    }

    fn copy_state(&self, pool: &Tensor, from: u32, to: u32) -> Result<()> {
        let (_, layers, len) = pool.dims3()?;
        write(pool, |pool| {
            let slots = [from, to].map(|slot| slot as usize * layers * len..(slot as usize + 1) * layers * len);
            let [from, to] = pool.get_disjoint_mut(slots).map_err(crate::Error::wrap)?;
            self.each_row(to, len, |layer, state| state.copy_from_slice(&from[layer * len..][..len]));
            Ok(())
        })
    }
}
