//! Whether a model's files hold the tensors that its `config.json` describes, and no others that would change it.

use std::path::Path;

use candle_core::DType;

use super::architecture::Architecture;
use super::decoder::{Decoder, EMBEDDING, HEAD};
use crate::error::{Error, Result};
use crate::io::tensors::TensorFiles;
use crate::params::list::Parameter;

pub(crate) fn open_checkpoint(paths: &[impl AsRef<Path>], decoder: &Decoder) -> Result<TensorFiles> {
    let architecture = &decoder.architecture;
    let files = TensorFiles::open(paths)?;
    let mut unused = files.shapes()?;
    for Parameter { name, shape } in decoder.declared.parameters.all() {
        let name = files.stored_name(name);
        let path = files.path_of(&name)?;
        if let Some(found) = unused.remove(&name).filter(|found| found != shape) {
            let reason = format!("{name} holds {found:?}, where config.json calls for {shape:?}");
            return Err(Error::malformed(path, reason));
        }
    }
    if let Some(name) = unused.keys().find(|name| is_of_the_decoder(name)) {
        return Err(Error::Input(format!(
            "{} holds {name:?}, for which the model's config.json has no place. Check its num_hidden_layers ({}), \
             model_type and biases, or use the config.json that was saved with these weights",
            files.path_of(name)?.display(),
            architecture.layers.len()
        )));
    }
    if architecture.tied_head && files.has(&files.stored_name(HEAD)) {
        require_tied_head(&files, architecture)?;
    }
    Ok(files)
}

/// Some checkpoints repeat the embeddings as the head. One that was trained apart differs in any few rows.
fn require_tied_head(files: &TensorFiles, architecture: &Architecture) -> Result<()> {
    const ROWS: usize = 256;
    let &Architecture { vocab, hidden, .. } = architecture;
    let first_rows = |name: &str| -> Result<Vec<Vec<f32>>> {
        let rows = files.rows(name, &[vocab, hidden], 0..vocab.min(ROWS))?;
        Ok(rows.to_dtype(DType::BF16)?.to_dtype(DType::F32)?.to_vec2()?)
    };
    let head = &files.stored_name(HEAD);
    if first_rows(head)? == first_rows(&files.stored_name(EMBEDDING))? {
        return Ok(());
    }
    Err(Error::Input(format!(
        "{} holds an {HEAD} that is not the embeddings. Set tie_word_embeddings to false in the model's config.json",
        files.path_of(head)?.display()
    )))
}

/// Not an image tower's, a value head's, or a buffer that is computed again, such as `rotary_emb.inv_freq`.
fn is_of_the_decoder(name: &str) -> bool {
    let is_in_a_layer = ["model.layers.", "model.language_model.layers.", "language_model.model.layers."]
        .iter()
        .any(|layers| name.starts_with(layers));
    let is_parameter = name.ends_with(".weight") || name.ends_with(".bias");
    (is_in_a_layer && is_parameter) || name == "lm_head.bias"
}
