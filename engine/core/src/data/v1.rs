//! A run that began in run folder format 1 keeps its tasks, whose hash it has stored.
//!
//! Its prompt's column is no part of a task's data, a string is never the user's message, and a chat is taken whole.

use serde_json::Value;

use super::{chat, text_only};
use crate::types::{JsonObject, Prompt};

pub(super) fn take_prompt(columns: &mut JsonObject, column: &str) -> Result<Option<Prompt>, String> {
    match columns.shift_remove(column) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(Prompt::Text(text))),
        Some(Value::Array(mut messages)) if !messages.is_empty() => {
            messages.iter_mut().try_for_each(text_only::join_parts)?;
            let messages = serde_json::from_value(messages.into());
            Ok(Some(Prompt::Chat(messages.map_err(|error| chat::not_a_prompt(column, &format!(" ({error})")))?)))
        }
        Some(_) => Err(chat::not_a_prompt(column, "")),
    }
}

#[cfg(all(test, feature = "train"))]
mod tests {
    use serde_json::json;

    use crate::config::{Settings, TaskFormat};
    use crate::data::{PackedTask, PromptSource, read_tasks};
    use crate::model::loading::Model;

    #[test]
    fn tasks_and_ids_are_those_of_format_1() {
        let chat = json!([{"role": "user", "content": "a", "name": null}, {"role": "assistant", "content": "b"}]);
        let rows = [json!({"q": "<|begin|>a <think>", "Tools": "saw"}), json!({"q": chat, "tools": [{"name": "f"}]})];
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("{}\n{}", rows[0], rows[1])).unwrap();
        let mut settings = Settings::with("prompt_column = 'q'");
        settings.policy.model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/tiny-llama").into();
        settings.dataset.task_format = TaskFormat::V1;
        let model = Model::locate(&settings).unwrap();
        let tasks = read_tasks(file.path(), &settings.dataset, &[], PromptSource::Rows).unwrap();
        let prompts = model.tokenize_all(tasks.iter().map(PackedTask::unpack).collect()).unwrap();
        let seen = prompts.iter().map(|prompt| {
            json!([
                prompt.task.prompt,
                prompt.task.data,
                model.tokenizer.decode_with_special_tokens(&prompt.ids).unwrap(),
                prompt.prefill
            ])
        });
        let closed = "<|begin|><|turn|>user\na<|end|>\n<|turn|>assistant\nb<|end|>\n<|turn|>assistant\n";
        let expected = [
            json!([rows[0]["q"], {"Tools": "saw"}, "<|begin|><|begin|>a <think>", ""]),
            json!([chat, {"tools": [{"name": "f"}]}, closed, ""]),
        ];
        assert_eq!(Vec::from_iter(seen), expected);
    }
}
