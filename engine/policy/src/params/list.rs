//! The one list of a model's parameters, under the checkpoint's names.
//!
//! Each sub-layer adds its own as it is built, and keeps the ids that it gets back. Loading, the flat layout, LoRA's
//! sites, PEFT's names, export and the memory estimate all read this list, and know nothing else of a layer.

use super::projection::Projection;

/// One tensor of a checkpoint.
pub(crate) struct Parameter {
    pub name: String,
    pub shape: Vec<usize>,
}

impl Parameter {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    fn is_bias(&self) -> bool {
        self.name.ends_with("bias")
    }
}

/// A module of transformers that is a linear map.
pub(crate) struct ProjectionSpec {
    pub projection: Projection,
    pub module: String,
    /// `[outputs, inputs]`.
    pub weight: Parameter,
    pub bias: Option<Parameter>,
}

impl ProjectionSpec {
    pub fn outputs(&self) -> usize {
        self.weight.shape[0]
    }

    pub fn inputs(&self) -> usize {
        self.weight.shape[1]
    }
}

/// Projections that read the same input, and so run as one matmul.
pub(crate) struct LinearSpec {
    pub projections: Vec<ProjectionSpec>,
    block: usize,
}

impl LinearSpec {
    pub fn inputs(&self) -> usize {
        self.projections[0].inputs()
    }

    pub fn outputs(&self) -> usize {
        self.projections.iter().map(ProjectionSpec::outputs).sum()
    }

    pub fn weights(&self) -> impl Iterator<Item = &Parameter> {
        self.projections.iter().map(|projection| &projection.weight)
    }

    /// All of its projections have one, or none has.
    pub fn biases(&self) -> impl Iterator<Item = &Parameter> {
        self.projections.iter().filter_map(|projection| projection.bias.as_ref())
    }
}

/// What a sub-layer says of a linear layer.
pub(crate) struct LinearConfig<'a> {
    /// The module that holds the projections, such as `model.layers.0.mlp`.
    pub parent: &'a str,
    pub inputs: usize,
    pub outputs: &'a [(Projection, usize)],
    pub bias: bool,
}

/// A norm scales by `(weight + offset) · gain`.
#[derive(Clone, Copy)]
pub(crate) struct NormConfig {
    pub epsilon: f32,
    pub offset: f32,
    pub gain: f32,
}

impl NormConfig {
    pub fn plain(epsilon: f32) -> Self {
        Self { epsilon, offset: 0.0, gain: 1.0 }
    }
}

pub(crate) struct NormSpec {
    pub weight: Parameter,
    pub config: NormConfig,
    block: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct TableId(pub usize);

#[derive(Clone, Copy)]
pub(crate) struct LinearId(pub usize);

#[derive(Clone, Copy)]
pub(crate) struct NormId(pub usize);

#[derive(Clone, Copy)]
pub(crate) struct VectorId(pub usize);

/// The order of each field decides the flat layout, LoRA's first values and the dropout masks. So a change in the
/// order in which a family's sub-layers declare their parameters makes its saved optimiser state unusable.
#[derive(Default)]
pub(crate) struct ParameterList {
    /// Matrices with a row for each token of the vocabulary. They are neither quantised nor adapted.
    pub tables: Vec<Parameter>,
    pub linears: Vec<LinearSpec>,
    pub norms: Vec<NormSpec>,
    /// Other small parameters, which stay in f32. The kernels get a convolution's `[width, 1, taps]` as `[taps, width]`.
    pub vectors: Vec<Parameter>,
    finished_blocks: usize,
}

impl ParameterList {
    pub fn table(&mut self, name: &str, vocab: usize, width: usize) -> TableId {
        self.tables.push(Parameter { name: name.to_owned(), shape: vec![vocab, width] });
        TableId(self.tables.len() - 1)
    }

    pub fn linear(&mut self, config: LinearConfig) -> LinearId {
        let spec = |&(projection, outputs): &(Projection, usize)| {
            let module = format!("{}.{}", config.parent, projection.name());
            let weight = Parameter { name: format!("{module}.weight"), shape: vec![outputs, config.inputs] };
            let bias = config.bias.then(|| Parameter { name: format!("{module}.bias"), shape: vec![outputs] });
            ProjectionSpec { projection, module, weight, bias }
        };
        let projections = config.outputs.iter().map(spec).collect();
        self.linears.push(LinearSpec { projections, block: self.finished_blocks });
        LinearId(self.linears.len() - 1)
    }

    pub fn norm(&mut self, module: &str, width: usize, config: NormConfig) -> NormId {
        let weight = Parameter { name: format!("{module}.weight"), shape: vec![width] };
        self.norms.push(NormSpec { weight, config, block: self.finished_blocks });
        NormId(self.norms.len() - 1)
    }

    pub fn vector(&mut self, name: String, shape: Vec<usize>) -> VectorId {
        self.vectors.push(Parameter { name, shape });
        VectorId(self.vectors.len() - 1)
    }

    pub fn finish_block(&mut self) {
        self.finished_blocks += 1;
    }

    pub fn projections(&self) -> impl Iterator<Item = &ProjectionSpec> {
        self.linears.iter().flat_map(|linear| &linear.projections)
    }

    /// The parameters that weight decay applies to: as in transformers, all but biases and norms.
    pub fn decayed(&self) -> impl Iterator<Item = &Parameter> {
        let matrices = self.tables.iter().chain(self.linears.iter().flat_map(LinearSpec::weights));
        matrices.chain(self.vectors.iter().filter(|vector| !vector.is_bias()))
    }

    /// In the flat layout's order: those, then block by block the linear layers' biases and the norms, and then the rest.
    pub fn all(&self) -> impl Iterator<Item = &Parameter> {
        let biases = self.linears.iter().flat_map(|linear| linear.biases().map(|bias| (linear.block, bias)));
        let norms = self.norms.iter().map(|norm| (norm.block, &norm.weight));
        let mut vectors = Vec::from_iter(biases.chain(norms));
        vectors.sort_by_key(|&(block, _)| block);
        let other_biases = self.vectors.iter().filter(|vector| vector.is_bias());
        self.decayed().chain(vectors.into_iter().map(|(_, vector)| vector)).chain(other_biases)
    }
}
