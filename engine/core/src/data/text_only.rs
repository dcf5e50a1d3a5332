//! Data written for models that also see images. Its text is used, and anything else is refused.

use serde_json::Value;

/// Where TRL's datasets keep what a prompt shows.
#[cfg(feature = "train")]
const MEDIA_COLUMNS: [&str; 4] = ["image", "images", "video", "videos"];
const MEDIA_PARTS: [&str; 3] = ["image", "image_url", "video"];

#[cfg(feature = "train")]
pub(super) fn refuse_media_columns(columns: &serde_json::Map<String, Value>) -> Result<(), String> {
    let filled = |value: &Value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty());
    match MEDIA_COLUMNS.iter().find(|name| columns.get(**name).is_some_and(filled)) {
        Some(name) => Err(format!(
            "the column {name:?} is not supported: the model is given text only. Remove the column, or rename it if \
             it is meant for rewards or an environment"
        )),
        None => Ok(()),
    }
}

/// Turns a content that is a list of text parts into one string, as a vision model's template joins them.
pub(super) fn join_parts(message: &mut Value) -> Result<(), String> {
    if let Some(parts) = message["content"].as_array() {
        message["content"] = parts.iter().map(text_of).collect::<Result<String, _>>()?.into();
    }
    Ok(())
}

fn text_of(part: &Value) -> Result<&str, String> {
    // A table's rows give every part every key, with nulls.
    let media = MEDIA_PARTS.into_iter().find(|key| !part[key].is_null());
    match (media.or(part["type"].as_str()), part["text"].as_str()) {
        (None | Some("text"), Some(text)) => Ok(text),
        (None | Some("text"), None) => Err(r#"a content part must be like {"type": "text", "text": "..."}"#.into()),
        (Some(kind), _) => Err(format!(
            "a content part of type {kind:?} is not supported: the model is given text only. Remove the part"
        )),
    }
}

#[cfg(all(test, feature = "train"))]
mod tests {
    use serde_json::{Value, json};

    use crate::config::DatasetSettings;
    use crate::data::{PromptSource, read_tasks};
    use crate::types::{Message, Prompt};

    fn read(row: &Value) -> crate::Result<Prompt> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, row.to_string()).unwrap();
        Ok(read_tasks(file.path(), &DatasetSettings::default(), &[], PromptSource::Rows)?[0].unpack().prompt)
    }

    fn with_part(part: Value) -> Value {
        json!({"prompt": [{"role": "user", "content": [{"type": "text", "text": "What is "}, part]}]})
    }

    #[test]
    fn text_parts_are_joined() {
        let mut row = with_part(json!({"type": "text", "text": "2 + 2?", "image": null}));
        row["image"] = Value::Null;
        row["images"] = json!([]);
        assert_eq!(read(&row).unwrap(), Prompt::Chat(vec![Message::new("user", "What is 2 + 2?")]));
    }

    #[test]
    fn anything_but_text_is_refused_by_name() {
        for (row, name) in [
            (with_part(json!({"type": "image"})), r#"type "image""#),
            (with_part(json!({"image": "cat.png", "text": "this"})), r#"type "image""#),
            (with_part(json!({"type": "image_url", "image_url": {"url": "cat.png"}})), r#"type "image_url""#),
            (with_part(json!({"type": "video", "video": "cat.mp4"})), r#"type "video""#),
            (with_part(json!({"type": "audio"})), r#"type "audio""#),
            (with_part(json!(7)), "a content part must be"),
            (json!({"prompt": "What is this?", "image": "cat.png"}), r#"column "image""#),
            (json!({"prompt": "What is this?", "images": [{"path": "cat.png"}]}), r#"column "images""#),
        ] {
            let message = read(&row).unwrap_err().to_string();
            assert!(message.contains(name) && message.contains("line 1"), "{message}");
        }
    }
}
