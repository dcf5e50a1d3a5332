//! Rewards a reply for its shape: tagged blocks in order, each with content, and perhaps an answer after them.

mod blocks;
#[cfg(test)]
mod tests;

use rollout_plugin::{Failure, Info, Plugin, Prompt, Result, Rollout, Score, Task};
use serde::Deserialize;

use blocks::{Layout, Tag};

/// A near miss earns at most this much, so that the exact form is always worth reaching.
const NEAR_MISS: f64 = 0.5;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    tags: Option<Vec<TagSetting>>,
    answer_after: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "each of `tags` must be a name, or a pair of opening and closing text")]
enum TagSetting {
    Name(String),
    Pair(String, String),
}

impl Config {
    fn layout(&self) -> Result<Layout> {
        let default = [TagSetting::Name("think".into())];
        let tags = self.tags.as_deref().unwrap_or(&default).iter().map(TagSetting::tag).collect::<Result<Vec<_>>>()?;
        let last =
            tags.last().ok_or_else(|| Failure::config("`tags` is empty: name at least one, such as \"think\""))?;
        let answer_after = self.answer_after.unwrap_or(last.open == "<think>");

        // Marks are counted as substrings, so one inside another could never appear exactly once.
        let marks: Vec<&str> = tags.iter().flat_map(Tag::marks).collect();
        for (index, mark) in marks.iter().enumerate() {
            if let Some(other) = marks[..index].iter().find(|other| other.contains(mark) || mark.contains(**other)) {
                return Err(Failure::config(format!("`tags` cannot tell {mark:?} from {other:?}: make them differ")));
            }
        }
        Ok(Layout { tags, answer_after })
    }
}

impl TagSetting {
    fn tag(&self) -> Result<Tag> {
        match self {
            Self::Name(name) if name.is_empty() || name.contains(['<', '>']) => Err(Failure::config(format!(
                "{name:?} in `tags` is no name: write it as in \"think\", without brackets"
            ))),
            Self::Name(name) => Ok(Tag { open: format!("<{name}>"), close: format!("</{name}>") }),
            Self::Pair(open, close) => Ok(Tag { open: open.clone(), close: close.clone() }),
        }
    }
}

struct Format {
    layout: Layout,
}

impl Plugin for Format {
    type Config = Config;

    fn describe(config: &Config) -> Result<Info> {
        config.layout().map(|_| Info::new())
    }

    fn new(config: Config) -> Result<Self> {
        Ok(Self { layout: config.layout()? })
    }

    fn score(&self, task: &Task, rollout: &Rollout) -> Result<Score> {
        let reply = self.without_instructions(rollout.reply(), &task.prompt);
        let (approximate, fault) = if reply.trim().is_empty() {
            (0.0, Some("the reply is empty, or only repeats the prompt".into()))
        } else {
            self.layout.judge(&rollout.prefill, &reply)
        };
        let exact = fault.is_none();
        Ok(Score::new(if exact { 1.0 } else { NEAR_MISS * approximate })
            .with_metric("exact", f64::from(exact))
            .with_metric("approximate", approximate)
            .with_note(fault.unwrap_or_else(|| "the format is right".into())))
    }
}

impl Format {
    /// A prompt often shows the tags, and copying it must earn nothing.
    fn without_instructions(&self, reply: &str, prompt: &Prompt) -> String {
        let texts = match prompt {
            Prompt::Text(text) => vec![text.trim()],
            Prompt::Chat(messages) => {
                let instructions = messages.iter().filter(|message| message.role != "assistant");
                instructions.map(|message| message.content.trim()).collect()
            }
            _ => Vec::new(),
        };
        let shows_tags = |text: &&str| self.layout.tags.iter().flat_map(Tag::marks).any(|mark| text.contains(mark));
        texts.into_iter().filter(shows_tags).fold(reply.into(), |reply, text| reply.replace(text, ""))
    }
}

rollout_plugin::export!(Format);
