//! Renders a model's chat template as transformers does.

mod call_ids;
mod python;
pub(crate) mod source;

use std::collections::BTreeMap;

use call_ids::with_call_ids;
use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind, context};
use serde_json::{Map, Value, json};
use source::TemplateSource;

const DEFAULT: &str = "chat_template";
const TOOL_USE: &str = "tool_use";
/// What [`ChatTemplate::render`] sets.
const RENDER_VARIABLES: [&str; 4] = ["messages", "add_generation_prompt", "tools", "documents"];

/// Where the model's reply to a conversation begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// In a turn of its own.
    New,
    /// At the end of the last message, which is the assistant's.
    Continued,
}

#[derive(Clone, Debug)]
pub(crate) struct ChatTemplate {
    environment: Environment<'static>,
    prefill: String,
}

impl ChatTemplate {
    /// `special_tokens` maps names such as `bos_token` to their text.
    pub fn new(source: &TemplateSource, special_tokens: &BTreeMap<String, String>) -> Result<Self, Error> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_debug(false);
        python::install(&mut environment);
        environment.add_function("raise_exception", |message: String| Err::<(), _>(invalid(message)));
        environment.add_function("strftime_now", fixed_date);
        for (name, text) in special_tokens {
            environment.add_global(name.clone(), text.clone());
        }
        for (name, text) in [(DEFAULT, Some(&source.default)), (TOOL_USE, source.tool_use.as_ref())] {
            let Some(text) = text else { continue };
            // Jinja reads any line ending in a template as a line feed.
            environment.add_template_owned(name, without_generation_tags(&text.replace("\r\n", "\n")))?;
        }
        Ok(Self::of(environment))
    }

    fn of(environment: Environment<'static>) -> Self {
        let mut template = Self { environment, prefill: String::new() };
        template.prefill = template.find_prefill().unwrap_or_default();
        template
    }

    /// Refuses a name that is taken, and one that the template never mentions and so would ignore.
    pub fn with_arguments(self, arguments: Map<String, Value>) -> Result<Self, String> {
        let mut environment = self.environment;
        for (name, value) in arguments {
            if RENDER_VARIABLES.contains(&name.as_str()) || environment.globals().any(|(taken, _)| taken == name) {
                return Err(format!("{name:?} is a reserved name, which the engine sets itself. Remove it"));
            }
            let mentions = |source: &str| source.split(|c: char| !c.is_alphanumeric() && c != '_').any(|it| it == name);
            if !environment.templates().any(|(_, template)| mentions(template.source())) {
                return Err(format!("its chat template does not use {name:?}. Check the spelling, or remove it"));
            }
            environment.add_global(name, minijinja::Value::from(Serde(&value)));
        }
        Ok(Self::of(environment))
    }

    /// The conversation, followed by the opening of the assistant's turn.
    pub fn render(&self, messages: &[Value], tools: &[Value]) -> Result<String, Error> {
        self.render_for(messages, tools, Reply::New)
    }

    /// The conversation, with the end of its last turn and no more.
    pub fn render_finished(&self, messages: &[Value], tools: &[Value]) -> Result<String, Error> {
        self.render_for(messages, tools, Reply::Continued)
    }

    /// The conversation up to the end of its last message's text, as transformers' `continue_final_message` has it.
    pub fn render_continued(&self, messages: &[Value], tools: &[Value]) -> Result<String, Error> {
        /// With a space after it, which shows whether the template trims the message.
        const END: &str = "\u{fdd0}end";
        let mut marked = messages.to_vec();
        let Some(Value::String(content)) = marked.last_mut().and_then(|last| last.get_mut("content")) else {
            return Err(invalid("the last message has no text to continue"));
        };
        let begun = content.trim().to_owned();
        content.push_str(END);
        content.push(' ');
        let text = self.render_for(&marked, tools, Reply::Continued)?;
        match text.rsplit_once(END).filter(|(before, _)| before.contains(&begun)) {
            Some((before, after)) if after.starts_with(' ') => Ok(before.to_owned()),
            Some((before, _)) => Ok(before.trim_end().to_owned()),
            None => Err(invalid("it leaves out text of the assistant's last message, so that cannot be continued")),
        }
    }

    /// Whether a chat with tools has a template of its own.
    pub fn has_tool_use(&self) -> bool {
        self.environment.get_template(TOOL_USE).is_ok()
    }

    fn render_for(&self, messages: &[Value], tools: &[Value], reply: Reply) -> Result<String, Error> {
        let name = if !tools.is_empty() && self.has_tool_use() { TOOL_USE } else { DEFAULT };
        let template = self.environment.get_template(name)?;
        let render = |messages: &[Value]| {
            template.render(context! {
                messages => Serde(messages),
                add_generation_prompt => reply == Reply::New,
                tools => Serde((!tools.is_empty()).then_some(tools)),
                documents => (),
            })
        };
        render(messages).or_else(|error| render(&with_call_ids(messages).ok_or(error)?))
    }

    /// The end of a rendered prompt that is already part of the reply, such as an opened think tag.
    pub fn prefill(&self, prompt: &str) -> &str {
        if prompt.ends_with(&self.prefill) { &self.prefill } else { "" }
    }

    /// Whatever the generation prompt has beyond the text that leads up to an earlier reply.
    fn find_prefill(&self) -> Option<String> {
        const REPLY: &str = "An-earlier-reply";
        const THINK: &str = "<think>";
        let question = json!({"role": "user", "content": "Hello"});
        let prompt = self.render(std::slice::from_ref(&question), &[]).ok()?;
        let history =
            self.render(&[question.clone(), json!({"role": "assistant", "content": REPLY}), question], &[]).ok()?;
        let (lead_up, _) = history.split_once(REPLY)?;
        // Where earlier replies keep their think blocks, the prompt ends within what leads up to one.
        let opened = || prompt.rfind(THINK).map(|at| &prompt[at..]).filter(|end| end.trim_end() == THINK);
        prompt.strip_prefix(lead_up).or_else(opened).map(str::to_owned)
    }
}

/// transformers adds a `generation` block, which marks the assistant's text and renders it unchanged.
fn without_generation_tags(source: &str) -> String {
    let rewrite = |piece: &str| {
        let tag = piece.split_once("%}").map(|(tag, _)| tag.trim_matches(['-', '+']).trim());
        match tag {
            Some("generation") => piece.replacen("generation", "if true", 1),
            Some("endgeneration") => piece.replacen("endgeneration", "endif", 1),
            _ => piece.to_owned(),
        }
    };
    source.split("{%").map(rewrite).collect::<Vec<_>>().join("{%")
}

/// Python's `strftime` of one fixed moment, so that a run's prompts are the same on any day. It is the date that
/// Llama 3's templates fall back on.
fn fixed_date(format: &str) -> Result<String, Error> {
    const MOMENT: NaiveDateTime = NaiveDate::from_ymd_opt(2024, 7, 26).unwrap().and_time(NaiveTime::MIN);
    let mut text = String::new();
    let written = MOMENT.format(format).write_to(&mut text);
    written.map_err(|_| invalid(format!("strftime_now({format:?}) has a directive that is not supported")))?;
    Ok(text)
}

fn invalid(reason: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason.to_string())
}
