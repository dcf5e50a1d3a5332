//! Text to an encoder's token ids. Nothing is cut, and no text becomes a special token.

use serde::Deserialize;
use tokenizers::models::unigram::Unigram;
use tokenizers::{EncodeInput, ModelWrapper, Tokenizer};

use super::checkpoint::Checkpoint;
use crate::error::{Error, Result};
use crate::io::model_files::{TOKENIZER, TOKENIZER_CONFIG};

/// Text with more bytes than this for each token of the limit is refused unread.
const MOST_BYTES_PER_TOKEN: usize = 256;

/// One input, for the model that encoded it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encoded {
    pub(super) ids: Vec<u32>,
    pub(super) types: Vec<u32>,
}

impl Encoded {
    /// With the special tokens around the text.
    pub fn tokens(&self) -> usize {
        self.ids.len()
    }
}

pub(super) struct TextReader {
    tokenizer: Tokenizer,
    limit: usize,
}

#[derive(Default, Deserialize)]
struct TokenizerConfig {
    /// 1e30 where there is no limit.
    model_max_length: Option<f64>,
}

impl TextReader {
    /// The limit is the `chosen` one or else the tokenizer's, within the model's `positions`.
    pub fn load(checkpoint: &Checkpoint, vocabulary: usize, positions: usize, chosen: Option<usize>) -> Result<Self> {
        let Some(path) = checkpoint.files.find(TOKENIZER) else {
            return Err(checkpoint.refusal(format!("it has no {TOKENIZER}. Save it again with a recent transformers")));
        };
        let tokenizer =
            Tokenizer::from_file(&path).and_then(literal).map_err(|error| Error::malformed(&path, error))?;
        if tokenizer.get_vocab(true).values().any(|&id| id as usize >= vocabulary) {
            return Err(checkpoint.refusal(format!("its {TOKENIZER} has more tokens than its `vocab_size`")));
        }
        let TokenizerConfig { model_max_length } = checkpoint.files.json_or_default(TOKENIZER_CONFIG)?;
        let limit = chosen.or(model_max_length.map(|length| length as usize)).unwrap_or(positions).min(positions);
        let reader = Self { tokenizer, limit };
        if reader.encode("", None)?.ids.is_empty() {
            return Err(checkpoint.refusal(format!("its {TOKENIZER} puts no special tokens around a text")));
        }
        Ok(reader)
    }

    pub fn encode(&self, first: &str, second: Option<&str>) -> Result<Encoded> {
        let too_long = |size: usize, unit: &str| {
            let what = if second.is_some() { "the premise and the hypothesis have" } else { "the text has" };
            let limit = self.limit;
            Error::Input(format!(
                "{what} {size} {unit}, and the model reads at most {limit} tokens. Send shorter parts"
            ))
        };
        let bytes = first.len() + second.map_or(0, str::len);
        if bytes > self.limit.saturating_mul(MOST_BYTES_PER_TOKEN) {
            return Err(too_long(bytes, "bytes"));
        }
        let input: EncodeInput = second.map_or_else(|| first.into(), |second| (first, second).into());
        let encoding = self.tokenizer.encode_fast(input, true);
        let encoding = encoding.map_err(|error| Error::Input(format!("cannot tokenize the text: {error}")))?;
        if encoding.len() > self.limit {
            return Err(too_long(encoding.len(), "tokens"));
        }
        Ok(Encoded { ids: encoding.get_ids().to_vec(), types: encoding.get_type_ids().to_vec() })
    }
}

/// Turns off the file's own padding and truncation, and the reading of special tokens from text.
fn literal(mut tokenizer: Tokenizer) -> tokenizers::Result<Tokenizer> {
    tokenizer.with_padding(None).with_truncation(None)?;
    tokenizer.set_encode_special_tokens(true);
    // A Unigram model also holds the special tokens as pieces, with the best score. No text matches an empty piece.
    if let unigram @ ModelWrapper::Unigram(_) = tokenizer.get_model() {
        let mut model = serde_json::to_value(unigram)?;
        for (id, _) in tokenizer.get_added_tokens_decoder().iter().filter(|(_, token)| token.special) {
            if let Some(piece) = model.pointer_mut(&format!("/vocab/{id}/0")) {
                *piece = "".into();
            }
        }
        tokenizer.with_model(Unigram::deserialize(&model)?);
    }
    Ok(tokenizer)
}
