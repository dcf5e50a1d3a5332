//! Matches text against a sequence of tagged blocks.

use crate::Verdict;

pub struct Tag {
    pub open: String,
    pub close: String,
}

impl Tag {
    pub fn marks(&self) -> [&str; 2] {
        [&self.open, &self.close]
    }
}

pub struct Layout {
    pub tags: Vec<Tag>,
    /// Whether text must follow the last block. If not, none may.
    pub answer_after: bool,
}

/// What one block, or the answer after the blocks, earns.
enum Part {
    Right,
    Flawed(String),
    Missing(String),
}

impl Layout {
    /// The share of the parts that are right, a flawed one counting half, and the first fault.
    pub fn judge(&self, prefill: &str, reply: &str) -> Verdict {
        let text = format!("{prefill}{reply}");
        let mut rest = text.as_str();
        let mut parts = Vec::new();
        for tag in &self.tags {
            let Tag { open, close } = tag;
            let Some((before, inside)) = rest.split_once(open) else {
                let fault = if text.contains(open) { "is out of order" } else { "is missing" };
                parts.push(Part::Missing(format!("{open} {fault}")));
                continue;
            };
            let Some((content, after)) = inside.split_once(close) else {
                // An opening that the template wrote, or that follows its own closing, is no step towards the form.
                let earned = !prefill.contains(open) && !before.contains(close) && self.has_content(inside);
                let fault = format!("{open} is never closed by {close}");
                parts.push(if earned { Part::Flawed(fault) } else { Part::Missing(fault) });
                continue;
            };
            rest = after;
            parts.push(if !self.has_content(content) {
                Part::Missing(format!("the {open} block is empty"))
            } else if let Some(mark) = tag.marks().into_iter().find(|mark| text.matches(mark).count() > 1) {
                Part::Flawed(format!("{mark} appears more than once"))
            } else if !before.trim().is_empty() {
                Part::Flawed(format!("there is text before {open}"))
            } else {
                Part::Right
            });
        }

        if self.answer_after {
            // Any text would pass for an answer, so it counts only after a block that has content.
            let follows_a_block = rest.len() < text.len() && !matches!(parts.last(), Some(Part::Missing(_)));
            let answered = follows_a_block && self.has_content(rest);
            parts.push(if answered { Part::Right } else { Part::Missing("no answer follows the last block".into()) });
        } else if let Some(last @ Part::Right) = parts.last_mut()
            && !rest.trim().is_empty()
        {
            *last = Part::Flawed("there is text after the last block".into());
        }

        let earned = parts.iter().fold(0.0, |sum, part| sum + part.credit());
        (earned / parts.len() as f64, parts.into_iter().find_map(Part::fault))
    }

    /// Tags are not content.
    fn has_content(&self, text: &str) -> bool {
        let bare = self.tags.iter().flat_map(Tag::marks).fold(text.to_owned(), |text, mark| text.replace(mark, ""));
        !is_blank(&bare)
    }
}

/// Whether a text is only space, or a placeholder of dots.
pub fn is_blank(text: &str) -> bool {
    text.chars().all(|c| c.is_whitespace() || matches!(c, '.' | '…'))
}

impl Part {
    fn credit(&self) -> f64 {
        match self {
            Self::Right => 1.0,
            Self::Flawed(_) => 0.5,
            Self::Missing(_) => 0.0,
        }
    }

    fn fault(self) -> Option<String> {
        match self {
            Self::Right => None,
            Self::Flawed(fault) | Self::Missing(fault) => Some(fault),
        }
    }
}
