//! Whether a model's files hold the tensors that its `config.json` describes, and no others that would change it.

use std::path::Path;

use candle_core::DType;

use super::TensorFiles;
use crate::architecture::Architecture;
use crate::error::{Error, Result};
use crate::full::Layout;
use crate::layers::EMBEDDING;

pub(crate) const HEAD: &str = "lm_head.weight";

impl TensorFiles {
    pub fn open_model(paths: &[impl AsRef<Path>], architecture: &Architecture) -> Result<Self> {
        let files = Self::open(paths)?;
        let mut unused = files.shapes()?;
        for (name, shape) in Layout::new(architecture).shapes() {
            let name = files.stored_name(name);
            let (file, _) = files.find(&name)?;
            if let Some(found) = unused.remove(&name).filter(|found| found != shape) {
                let reason = format!("{name} holds {found:?}, where config.json calls for {shape:?}");
                return Err(Error::malformed(&file.path, reason));
            }
        }
        if let Some(name) = unused.keys().find(|name| is_of_the_decoder(name)) {
            return Err(Error::Input(format!(
                "{} holds {name:?}, for which the model's config.json has no place. Check its num_hidden_layers ({}), \
                 model_type and biases, or use the config.json that was saved with these weights",
                files.find(name)?.0.path.display(),
                architecture.layers
            )));
        }
        if architecture.tied_head && files.has(HEAD) {
            files.require_tied_head(architecture)?;
        }
        Ok(files)
    }

    /// Some checkpoints repeat the embeddings as the head. One that was trained apart differs in any few rows.
    fn require_tied_head(&self, architecture: &Architecture) -> Result<()> {
        const ROWS: usize = 256;
        let &Architecture { vocab, hidden, .. } = architecture;
        let first_rows = |name: &str| -> Result<Vec<Vec<f32>>> {
            let (file, info) = self.floats(name, &[vocab, hidden])?;
            let rows = file.rows(name, info, 0..vocab.min(ROWS))?;
            Ok(rows.to_dtype(DType::BF16)?.to_dtype(DType::F32)?.to_vec2()?)
        };
        if first_rows(HEAD)? == first_rows(&self.stored_name(EMBEDDING))? {
            return Ok(());
        }
        Err(Error::Input(format!(
            "{} holds an {HEAD} that is not the embeddings. Set tie_word_embeddings to false in the model's config.json",
            self.find(HEAD)?.0.path.display()
        )))
    }
}

/// Not an image tower's, a value head's, or a buffer that is computed again, such as `rotary_emb.inv_freq`.
fn is_of_the_decoder(name: &str) -> bool {
    let is_in_a_layer = name.starts_with("model.layers.") || name.starts_with("model.language_model.layers.");
    let is_parameter = name.ends_with(".weight") || name.ends_with(".bias");
    (is_in_a_layer && is_parameter) || name == "lm_head.bias"
}
