//! transformers 5 gives some tokenizer classes their own way to split text, whatever tokenizer.json says. An adapter
//! should be trained on the ids that it will be used with, so the same is done here.

use serde_json::{Map, Value};
use tokenizers::decoders::byte_fallback::ByteFallback;
use tokenizers::decoders::fuse::Fuse;
use tokenizers::decoders::strip::Strip;
use tokenizers::normalizers::{NFC, Replace};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{
    DecoderWrapper, ModelWrapper, NormalizerWrapper, Result, SplitDelimiterBehavior, Tokenizer, decoders,
};

const QWEN2_WORDS: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
/// Combining marks belong to their words.
const QWEN3_5_WORDS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*",
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
);
/// SentencePiece's mark for a space.
const SPACE: &str = "▁";

/// `config` is the model's, and `settings` are the tokenizer's.
pub(super) fn split_as_class_does(
    tokenizer: &mut Tokenizer,
    config: &Value,
    settings: &Map<String, Value>,
) -> Result<()> {
    // All of these classes are for BPE, and their splitting would turn another model's words into unknown ones.
    if !matches!(tokenizer.get_model(), ModelWrapper::BPE(_)) {
        return Ok(());
    }
    let flag = |name: &str| settings.get(name).and_then(Value::as_bool);
    let bytes = ByteLevel::default().add_prefix_space(flag("add_prefix_space") == Some(true));
    match class(config, settings) {
        // In SmolLM2 this changes white space before a digit.
        Some("GPT2Tokenizer") => {
            tokenizer.with_pre_tokenizer(Some(bytes));
        }
        Some("Qwen2Tokenizer") => split_as_qwen(tokenizer, QWEN2_WORDS, bytes)?,
        Some("Qwen3_5Tokenizer") => split_as_qwen(tokenizer, QWEN3_5_WORDS, bytes)?,
        // DeepSeek's tokenizers name this class, and are nothing like it.
        Some("LlamaTokenizer") if !is_byte_level(tokenizer)? => {
            let scheme = match (flag("add_prefix_space"), flag("legacy")) {
                (Some(false), _) => PrependScheme::Never,
                (_, Some(true)) => PrependScheme::Always,
                _ => PrependScheme::First,
            };
            tokenizer.with_normalizer(None::<NormalizerWrapper>)?;
            tokenizer.with_pre_tokenizer(Some(Metaspace::new('▁', scheme, false)));
            tokenizer.with_decoder(Some(sentencepiece_decoder(scheme)?));
        }
        Some("GemmaTokenizer") => {
            tokenizer.with_normalizer(Some(Replace::new(" ", SPACE)?))?;
            tokenizer.with_pre_tokenizer(Some(Split::new(" ", SplitDelimiterBehavior::MergedWithPrevious, false)?));
            tokenizer.with_decoder(Some(sentencepiece_decoder(PrependScheme::Never)?));
        }
        _ => {}
    }
    Ok(())
}

/// The class that `AutoTokenizer` chooses. With `None`, it takes tokenizer.json as it is.
fn class<'a>(config: &'a Value, settings: &'a Map<String, Value>) -> Option<&'a str> {
    let named = settings.get("tokenizer_class").and_then(Value::as_str).or(config["tokenizer_class"].as_str());
    let named = named.map(|name| name.trim_end_matches("Fast"));
    match config["model_type"].as_str().unwrap_or_default() {
        // For these it does not trust the name: Granite and OLMo give GPT-2's, and split otherwise.
        "granite" | "granitemoehybrid" | "olmo2" | "mistral" | "ministral" => None,
        "qwen2" => Some("Qwen2Tokenizer"),
        "qwen3_5" => Some("Qwen3_5Tokenizer"),
        "qwen3" | "qwen2_5_vl" => named.or(Some("Qwen2Tokenizer")),
        "qwen3_5_text" => named.or(Some("Qwen3_5Tokenizer")),
        "gemma3" | "gemma3_text" => named.or(Some("GemmaTokenizer")),
        _ => named,
    }
}

fn split_as_qwen(tokenizer: &mut Tokenizer, words: &str, bytes: ByteLevel) -> Result<()> {
    let words = Split::new(SplitPattern::Regex(words.into()), SplitDelimiterBehavior::Isolated, false)?;
    tokenizer.with_pre_tokenizer(Some(Sequence::new(vec![words.into(), bytes.use_regex(false).into()])));
    tokenizer.with_normalizer(Some(NFC))?;
    Ok(())
}

/// It takes off the space that `scheme` puts before a text.
fn sentencepiece_decoder(scheme: PrependScheme) -> Result<decoders::sequence::Sequence> {
    let mut steps: Vec<DecoderWrapper> =
        vec![Replace::new(SPACE, " ")?.into(), ByteFallback::new().into(), Fuse::new().into()];
    if scheme != PrependScheme::Never {
        steps.push(Strip::new(' ', 1, 0).into());
    }
    Ok(decoders::sequence::Sequence::new(steps))
}

fn is_byte_level(tokenizer: &Tokenizer) -> Result<bool> {
    let steps = serde_json::to_string(&(tokenizer.get_pre_tokenizer(), tokenizer.get_decoder()))?;
    Ok(steps.contains("\"ByteLevel\""))
}
