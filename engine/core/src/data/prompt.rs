//! What the settings make of a task's prompt, wherever the task came from, and what it has begun of the reply.

use super::task::PROMPT;
use crate::config::{DatasetSettings, PolicySettings, TaskFormat};
use crate::types::{Message, Prompt, Rollout, Task};

/// The blocks that the built-in plugins take for reasoning.
const REASONING_TAGS: [&str; 3] = ["think", "thinking", "reasoning"];

/// Whether the model has a chat template.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ModelKind {
    Chat,
    Plain,
}

impl ModelKind {
    /// For commands that load no model, and so fetch none: only a folder is looked at.
    #[cfg_attr(not(feature = "train"), allow(unused_variables))]
    pub fn without_loading(settings: &PolicySettings) -> Self {
        #[cfg(feature = "train")]
        if std::path::Path::new(&settings.model).is_dir()
            && let Ok(files) = rollout_policy::ModelFiles::locate(&settings.model)
            && let Ok(false) = rollout_policy::Tokenizer::is_for_chats(&files)
        {
            return Self::Plain;
        }
        Self::Chat
    }
}

impl DatasetSettings {
    /// Whether the rows' prompts are raw material, and not as the model is to get them.
    pub(crate) fn has_raw_prompts(&self) -> bool {
        self.task_format != TaskFormat::V1 && (self.prompt_column != PROMPT || self.prompt_template.is_some())
    }
}

/// The task as an environment gets it: a string is the user's message, or is not, by the settings and the model.
pub(crate) fn for_environment(mut task: Task, settings: &DatasetSettings, model: ModelKind) -> Task {
    task.prompt = match (task.prompt, settings.apply_chat_template) {
        (Prompt::Text(text), Some(true)) if !text.is_empty() => Prompt::Chat(vec![Message::new("user", text)]),
        (Prompt::Chat(mut messages), None)
            if model == ModelKind::Plain
                && settings.has_raw_prompts()
                && matches!(&messages[..], [only] if only.role == "user") =>
        {
            Prompt::Text(messages.remove(0).content)
        }
        (prompt, _) => prompt,
    };
    task
}

/// The task as the model and the rewards get it.
pub(crate) fn for_rewards(task: Task, settings: &DatasetSettings, model: ModelKind) -> Task {
    let mut task = for_environment(task, settings, model);
    task.prompt = with_system_prompt(task.prompt, settings);
    task
}

/// A plain prompt becomes the user's message. A chat that has a system message keeps its own.
pub(crate) fn with_system_prompt(prompt: Prompt, settings: &DatasetSettings) -> Prompt {
    let Some(system) = &settings.system_prompt else { return prompt };
    let mut messages = match prompt {
        Prompt::Text(text) => vec![Message::new("user", text)],
        Prompt::Chat(messages) if messages.iter().all(|message| message.role != "system") => messages,
        own => return own,
    };
    messages.insert(0, Message::new("system", system));
    Prompt::Chat(messages)
}

#[cfg(feature = "train")]
pub(crate) fn without_system(prompt: &Prompt) -> Prompt {
    match prompt {
        Prompt::Chat(chat) => Prompt::Chat(chat.iter().filter(|message| message.role != "system").cloned().collect()),
        other => other.clone(),
    }
}

/// The start of the reply, if the prompt holds it: the assistant's last message, or a block that a string leaves open.
pub(crate) fn prefill<'a>(prompt: &'a Prompt, settings: &DatasetSettings) -> Option<&'a str> {
    match prompt {
        _ if settings.task_format == TaskFormat::V1 => None,
        Prompt::Chat(messages) => messages.last().filter(|last| last.role == "assistant").map(|last| &*last.content),
        Prompt::Text(text) => open_block(text),
        _ => None,
    }
}

#[cfg(feature = "train")]
pub(crate) fn last_message(prompt: &Prompt) -> &str {
    match prompt {
        Prompt::Text(text) => text,
        Prompt::Chat(messages) => messages.last().map_or("", |message| &message.content),
        _ => "",
    }
}

/// Gives a ready-made rollout of one reply the prefill that a run would, unless it has one.
pub(crate) fn with_prefill(rollout: Rollout, prompt: &Prompt, settings: &DatasetSettings) -> Rollout {
    match prefill(prompt, settings) {
        Some(prefill) if rollout.prefill.is_empty() && rollout.messages.len() == 1 => rollout.with_prefill(prefill),
        _ => rollout,
    }
}

/// The text from its last tag on, if that opens the reply. An instruction may mention a tag too.
fn open_block(text: &str) -> Option<&str> {
    let (before, block) = text.split_at(text.rfind('<')?);
    let (name, begun) = block[1..].split_once('>')?;
    let is_reasoning = REASONING_TAGS.contains(&name);
    let opens_reply = if begun.trim().is_empty() {
        is_reasoning || name == "answer" || before.contains(&format!("</{name}>"))
    } else {
        let starts_a_turn = before.trim_end_matches(' ').ends_with(['\n', ':', '>']);
        is_reasoning && starts_a_turn && !begun.starts_with(' ') && !begun.trim().contains('\n')
    };
    opens_reply.then_some(block)
}
