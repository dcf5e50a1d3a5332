//! Text to token ids and back, by the model's own files.

mod classes;
mod escape;
mod long;
mod replies;
mod tool_history;
mod turns;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use classes::split_as_class_does;
use escape::Spellings;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tool_history::{RESULTS_AS_USER, with_results_as_user};
pub use turns::ChatHeader;

use crate::error::{Error, Result};
use crate::io::model_files::{
    CHAT_TEMPLATE, CONFIG, GENERATION_CONFIG, ModelFiles, PROCESSOR_TEMPLATE, SPECIAL_TOKENS, TOKENIZER,
    TOKENIZER_CONFIG,
};
use crate::text::template::source::TemplateSource;
use crate::text::template::{ChatTemplate, Reply};

/// A conversation, ready for the assistant's reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChatPrompt {
    pub ids: Vec<u32>,
    /// What is already written of the reply, such as an opened think tag. It is part of `ids`.
    pub prefill: String,
}

#[derive(Clone, Debug)]
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// Or why there is none that we can use. Plain prompts work without.
    template: std::result::Result<ChatTemplate, String>,
    /// Also where it cannot be read.
    has_template: bool,
    limit: Option<usize>,
    eos_ids: Vec<u32>,
    /// The one that the tokenizer names.
    own_eos: Option<u32>,
    spellings: Spellings,
    files: ModelFiles,
}

impl Tokenizer {
    pub fn load(files: &ModelFiles) -> Result<Self> {
        let path = files.find(TOKENIZER).ok_or_else(|| {
            files.unsupported(format!(
                "it has no {TOKENIZER}. Load its tokenizer with transformers' AutoTokenizer and call save_pretrained"
            ))
        })?;
        let mut inner = tokenizers::Tokenizer::from_file(&path).map_err(|error| Error::malformed(&path, error))?;
        // A tokenizer saved after fine-tuning often still has that run's padding and truncation.
        inner.with_padding(None).with_truncation(None).map_err(|error| Error::malformed(&path, error))?;

        let settings: Map<String, Value> = files.json_or_default(TOKENIZER_CONFIG)?;
        let config = files.json_or_default(CONFIG)?;
        split_as_class_does(&mut inner, &config, &settings).map_err(|error| Error::malformed(&path, error))?;
        let mut special_tokens = named_tokens(&files.json_or_default(SPECIAL_TOKENS)?);
        special_tokens.extend(named_tokens(&settings));

        let source = TemplateSource::find(files, &settings)?;
        let has_template = source.is_some();
        let template = match source {
            Some(source) => ChatTemplate::new(&source, &special_tokens)
                .map_err(|error| format!("its chat template cannot be read ({error})")),
            None => Err("it has no chat template".to_owned()),
        };

        let own_eos = special_tokens.get("eos_token").and_then(|text| inner.token_to_id(text));
        let mut eos_ids = Vec::from_iter(own_eos);
        for file in [CONFIG, GENERATION_CONFIG] {
            let EosSetting { eos_token_id, text_config } = files.json_or_default(file)?;
            for ids in eos_token_id.into_iter().chain(text_config.and_then(|text| text.eos_token_id)) {
                match ids {
                    Ids::One(id) => eos_ids.push(id),
                    Ids::Many(ids) => eos_ids.extend(ids),
                }
            }
        }
        eos_ids.sort_unstable();
        eos_ids.dedup();
        let spellings = turns::spellings(&inner, template.as_ref().ok(), &eos_ids);
        Ok(Self { inner, template, has_template, limit: None, eos_ids, own_eos, spellings, files: files.clone() })
    }

    /// Whether the model has a chat template, from its smallest files alone.
    pub fn is_for_chats(files: &ModelFiles) -> Result<bool> {
        Ok(TemplateSource::find(files, &files.json_or_default(TOKENIZER_CONFIG)?)?.is_some())
    }

    /// Of a text with far more than `limit` tokens, only the end is tokenised. That gives more than `limit` ids.
    pub fn with_limit(self, limit: Option<usize>) -> Self {
        Self { limit, ..self }
    }

    pub fn limit(&self) -> Option<usize> {
        self.limit
    }

    /// Gives the chat template these variables, such as `enable_thinking`, in every prompt and every turn.
    pub fn with_template_arguments(mut self, arguments: Map<String, Value>) -> Result<Self> {
        if !arguments.is_empty() {
            let template = self.template.and_then(|template| template.with_arguments(arguments));
            let template = template
                .map_err(|reason| Error::Input(format!("chat_template_kwargs does not fit the model: {reason}")))?;
            self.spellings = turns::spellings(&self.inner, Some(&template), &self.eos_ids);
            self.template = Ok(template);
        }
        Ok(self)
    }

    pub fn has_template(&self) -> bool {
        self.has_template
    }

    /// A plain prompt, with the special tokens that the tokenizer itself adds, such as a BOS.
    pub fn encode_text(&self, text: &str) -> Result<Vec<u32>> {
        self.encode(text, true)
    }

    /// As [`Self::encode_text`], but a text that was written out with its BOS gets no second one.
    pub fn encode_with_one_bos(&self, text: &str) -> Result<Vec<u32>> {
        let mut ids = self.encode_text(text)?;
        if let [bos, ..] = self.encode_text("")?[..]
            && ids.starts_with(&[bos, bos])
        {
            ids.remove(0);
        }
        Ok(ids)
    }

    /// A conversation in the model's template. The template writes every special token, so no second BOS is added.
    pub fn encode_chat(&self, messages: &[Value]) -> Result<ChatPrompt> {
        self.encode_chat_with(messages, &[], Reply::New)
    }

    pub fn encode_chat_with(&self, messages: &[Value], tools: &[Value], reply: Reply) -> Result<ChatPrompt> {
        let text = self.render(messages, tools, reply)?;
        Ok(ChatPrompt { ids: self.encode(&text, false)?, prefill: self.prefill(messages, &text, reply)? })
    }

    fn prefill(&self, messages: &[Value], rendered: &str, reply: Reply) -> Result<String> {
        let prefill = match reply {
            Reply::New => self.template()?.prefill(rendered),
            Reply::Continued => messages.last().and_then(|last| last["content"].as_str()).unwrap_or_default(),
        };
        Ok(prefill.to_owned())
    }

    fn template(&self) -> Result<&ChatTemplate> {
        self.template.as_ref().map_err(|reason| {
            self.files.unsupported(format!(
                "a prompt is a list of messages, but {reason}. Choose an instruction-tuned model, put a \
                 {CHAT_TEMPLATE} in the model's folder, or give each prompt as a plain string with \
                 `apply_chat_template = false`"
            ))
        })
    }

    fn render(&self, messages: &[Value], tools: &[Value], reply: Reply) -> Result<String> {
        let template = self.template()?;
        let render = |messages: &[Value]| match reply {
            Reply::New => template.render(messages, tools),
            Reply::Continued => template.render_continued(messages, tools),
        };
        render(messages).map_err(|error| match with_results_as_user(messages) {
            // Gemma says only that roles must alternate.
            Some(changed) if render(&changed).is_ok() => {
                Error::Input(format!("{}. {RESULTS_AS_USER}", Self::refused(error)))
            }
            _ => Self::refused(error),
        })
    }

    fn refused(error: minijinja::Error) -> Error {
        Error::Input(format!("the model's chat template refuses these messages: {error}"))
    }

    /// Leaves out EOS ids only. Think and tool tags are special tokens in some models, and rewards must see them.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        let ids: Vec<u32> = ids.iter().copied().filter(|id| !self.eos_ids.contains(id)).collect();
        self.decode_with_special_tokens(&ids)
    }

    /// The text of every id.
    pub fn decode_with_special_tokens(&self, ids: &[u32]) -> Result<String> {
        self.inner.decode(ids, false).map_err(|error| Error::malformed(&self.files.path(TOKENIZER), error))
    }

    /// Every id that ends a reply: the tokenizer's, and those in `config.json` and `generation_config.json`.
    pub fn eos_ids(&self) -> &[u32] {
        &self.eos_ids
    }

    /// Writes the files that transformers' `AutoTokenizer` loads.
    pub fn save(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder).map_err(Error::io(folder))?;
        // Not `fs::copy`, which would carry over a read-only mode and so fail the next save.
        let write =
            |file: &str, bytes: &[u8]| fs::write(folder.join(file), bytes).map_err(Error::io(&folder.join(file)));
        let mut optional = vec![SPECIAL_TOKENS];
        let mut settings = self.files.json_or_default(TOKENIZER_CONFIG)?;
        if let Some(TemplateSource { default, tool_use: Some(tool_use) }) =
            TemplateSource::find(&self.files, &settings)?
        {
            // As files, named templates would need a subfolder, and checkpoints and uploads have none.
            let named = json!([{"name": "default", "template": default}, {"name": "tool_use", "template": tool_use}]);
            settings.insert("chat_template".into(), named);
            write(TOKENIZER_CONFIG, format!("{:#}\n", Value::Object(settings)).as_bytes())?;
        } else {
            optional.extend([TOKENIZER_CONFIG, CHAT_TEMPLATE, PROCESSOR_TEMPLATE]);
        }
        for file in optional.into_iter().filter(|file| self.files.find(file).is_some()).chain([TOKENIZER]) {
            let from = self.files.path(file);
            write(file, &fs::read(&from).map_err(Error::io(&from))?)?;
        }
        Ok(())
    }

    fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        self.within_limit(text, |text| Ok(self.inner.encode_fast(text, add_special_tokens)?.get_ids().to_vec()))
    }

    fn within_limit(&self, text: &str, encode: impl Fn(&str) -> tokenizers::Result<Vec<u32>>) -> Result<Vec<u32>> {
        let ids = match self.limit {
            Some(limit) => long::encode_end(text, limit, encode),
            None => encode(text),
        };
        ids.map_err(|error| Error::Input(format!("cannot tokenise the prompt: {error}")))
    }
}

#[derive(Default, Deserialize)]
struct EosSetting {
    eos_token_id: Option<Ids>,
    text_config: Option<Box<Self>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "eos_token_id must be a token id or a list of them")]
enum Ids {
    One(u32),
    Many(Vec<u32>),
}

/// `bos_token` and its like, each of which is saved as a string or as an object with a `content`.
fn named_tokens(settings: &Map<String, Value>) -> BTreeMap<String, String> {
    let tokens = settings.iter().filter(|(key, _)| key.ends_with("_token"));
    tokens
        .filter_map(|(key, token)| Some((key.clone(), token.get("content").unwrap_or(token).as_str()?.into())))
        .collect()
}
