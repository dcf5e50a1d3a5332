//! The recurrent states that carry over from one micro-batch of a prefix tree to the next, and their gradient.
//!
//! A state exists only where sequences part. Each branch starts from it, and their gradients add up in it.

use candle_core::Tensor;
use rollout_kernels::Kernels;
use rollout_kernels::ops::{DeltaBackward, DeltaGradient, DeltaInput, Run, Runs, States};

use crate::error::Result;

/// The rows of a micro-batch, cut where a state is needed.
struct Plan {
    runs: Runs,
    slots: usize,
    /// For each of the first slots, the position of the rows that start from it. Earlier micro-batches left those.
    incoming: Vec<usize>,
    /// The slot of each state that later ones read.
    outgoing: Vec<u32>,
}

impl Plan {
    /// Takes the rows' positions in depth-first order, and the rows after which later micro-batches go on.
    fn new(positions: &[u32], kept_rows: &[usize]) -> Self {
        let mut parents = Vec::new();
        let mut path: Vec<usize> = Vec::new();
        let mut incoming = Vec::new();
        let mut is_kept = vec![false; positions.len()];
        for (row, &position) in positions.iter().enumerate() {
            while path.pop_if(|last| positions[*last] >= position).is_some() {}
            match path.last() {
                Some(&parent) => is_kept[parent] |= parent + 1 != row,
                None if position > 0 && !incoming.contains(&(position as usize)) => incoming.push(position as usize),
                None => {}
            }
            parents.push(path.last().copied());
            path.push(row);
        }
        kept_rows.iter().for_each(|&row| is_kept[row] = true);

        let mut slots = incoming.len();
        let mut slot_after = vec![None; positions.len()];
        let mut runs = Vec::new();
        let mut first = 0;
        for row in 0..positions.len() {
            if is_kept[row] {
                slot_after[row] = Some(slots as u32);
                slots += 1;
            } else if parents.get(row + 1) == Some(&Some(row)) {
                continue;
            }
            let from = match parents[first] {
                Some(parent) => slot_after[parent],
                None => incoming.iter().position(|&at| at == positions[first] as usize).map(|slot| slot as u32),
            };
            runs.push(Run { rows: first..row + 1, from, to: slot_after[row] });
            first = row + 1;
        }
        let outgoing = kept_rows.iter().filter_map(|&row| slot_after[row]).collect();
        Self { runs: Runs::new(runs), slots, incoming, outgoing }
    }
}

/// A state that later micro-batches read, in one layer.
struct Kept {
    state: Tensor,
    /// What they have added so far.
    gradient: Option<Tensor>,
}

/// One micro-batch on the path.
struct Piece {
    /// That of its first row.
    position: usize,
    plan: Plan,
    /// The positions at which later micro-batches go on from it.
    forks: Vec<usize>,
    /// By layer, and then by fork.
    kept: Vec<Vec<Kept>>,
}

/// A path from the tree's root. The last piece is that of the pass at work.
#[derive(Default)]
pub(crate) struct CarriedStates {
    pieces: Vec<Piece>,
}

impl CarriedStates {
    /// Begins a micro-batch. Later ones go on at the positions of `forks`, each after one of its `carried_rows`.
    pub fn push(&mut self, positions: &[u32], carried_rows: &[u32], forks: Vec<usize>) {
        let position = positions[0] as usize;
        let kept_rows = Vec::from_iter(forks.iter().map(|fork| carried_rows[fork - position - 1] as usize));
        self.pieces.push(Piece { position, plan: Plan::new(positions, &kept_rows), forks, kept: Vec::new() });
    }

    pub fn pop(&mut self) {
        self.pieces.pop();
    }

    /// The pass at work, and those before it.
    fn split(&mut self) -> (&mut Piece, &mut [Piece]) {
        self.pieces.split_last_mut().expect("a micro-batch has begun")
    }

    /// A layer's output for the pass at work. It keeps the states that later ones read.
    pub fn forward(&mut self, kernels: &Kernels, layer: usize, input: DeltaInput) -> Result<Tensor> {
        let (piece, earlier) = self.split();
        let (output, kept) = run(kernels, &piece.plan, earlier, layer, input)?;
        // A layer that checkpointing runs again has them already.
        if piece.kept.len() == layer {
            piece.kept.push(kept);
        }
        Ok(output)
    }

    /// Only keeps those states. `input` has the carried rows alone.
    pub fn carry(&mut self, kernels: &Kernels, layer: usize, input: DeltaInput) -> Result<()> {
        let (piece, earlier) = self.split();
        let positions = Vec::from_iter((piece.position as u32..).take(input.projected.dim(0)?));
        let kept_rows = Vec::from_iter(piece.forks.iter().map(|fork| fork - piece.position - 1));
        let (_, kept) = run(kernels, &Plan::new(&positions, &kept_rows), earlier, layer, input)?;
        piece.kept.push(kept);
        Ok(())
    }

    /// Takes in what later micro-batches found for its states, and adds to the gradient of those that it started from.
    pub fn backward(
        &mut self,
        kernels: &Kernels,
        layer: usize,
        input: DeltaInput,
        dy: &Tensor,
        trains_weights: bool,
    ) -> Result<DeltaGradient> {
        let (Piece { plan, kept, .. }, earlier) = self.split();
        let pool = starting_pool(kernels, plan, earlier, layer, input)?;
        let d_pool = pool.zeros_like()?;
        let d_states = States::of(&d_pool);
        for (&slot, kept) in plan.outgoing.iter().zip(kept.get_mut(layer).into_iter().flatten()) {
            if let Some(gradient) = kept.gradient.take() {
                d_states.set(slot, &gradient)?;
            }
        }
        let from = DeltaBackward { runs: &plan.runs, states: States::of(&pool), dy, d_states, trains_weights };
        let gradient = kernels.delta_net.backward(input, from)?;
        for (slot, &position) in (0..).zip(&plan.incoming) {
            let term = d_states.get(slot)?;
            let sum = &mut kept_at(earlier, layer, position).gradient;
            *sum = Some(match sum.take() {
                Some(sum) => (sum + term)?,
                None => term,
            });
        }
        Ok(gradient)
    }
}

/// The state that a row at `position` starts from.
fn kept_at(earlier: &mut [Piece], layer: usize, position: usize) -> &mut Kept {
    let piece = earlier.iter_mut().rfind(|piece| piece.position < position).expect("the row has a parent");
    let fork = piece.forks.iter().position(|&fork| fork == position).expect("the tree listed its forks");
    &mut piece.kept[layer][fork]
}

fn starting_pool(
    kernels: &Kernels,
    plan: &Plan,
    earlier: &mut [Piece],
    layer: usize,
    input: DeltaInput,
) -> Result<Tensor> {
    let pool = States::new_pool(plan.slots, 1, input.heads.state_len(), &kernels.device)?;
    for (slot, &position) in (0..).zip(&plan.incoming) {
        States::of(&pool).set(slot, &kept_at(earlier, layer, position).state)?;
    }
    Ok(pool)
}

fn run(
    kernels: &Kernels,
    plan: &Plan,
    earlier: &mut [Piece],
    layer: usize,
    input: DeltaInput,
) -> Result<(Tensor, Vec<Kept>)> {
    let pool = starting_pool(kernels, plan, earlier, layer, input)?;
    let states = States::of(&pool);
    let output = kernels.delta_net.forward(input, &plan.runs, states)?;
    let kept = plan.outgoing.iter().map(|&slot| Ok(Kept { state: states.get(slot)?, gradient: None }));
    Ok((output, kept.collect::<Result<_>>()?))
}
