//! The completions that a reader can search: all of a short run's, and evenly spaced groups of a long one's.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use serde_json::Value;

use super::completions::{card, prompt, task};
use super::html::{element, escape, script, shorten, wrap};
use super::sample::SampleLine;

/// Of HTML.
pub(super) const MOST_BYTES: usize = 2 << 20;
/// Unscored completions are often rare, and are what a reader looks for. The first are kept from any group.
const MOST_UNSCORED_BYTES: usize = MOST_BYTES / 4;
const MOST_OF_A_GROUP: u64 = 64;
const CONTROLS: &str = include_str!("search.html");

#[derive(Default)]
pub(super) struct Listing {
    entries: Vec<Entry>,
    /// The entries' HTML, in one piece. As thousands of strings, the few that stay would each hold on to a page.
    html: String,
    phases: BTreeSet<String>,
    unscored_bytes: usize,
    /// One group in every `1 << halvings` is kept.
    halvings: u32,
    completions: u64,
    groups: u64,
    /// The step, the phase and the number of the last group.
    last_group: Option<(u64, String, u64)>,
}

struct Entry {
    /// It is kept until there have been more halvings than this.
    rank: u32,
    group: u64,
    /// The opening of the group's section, up to its cards. It is shared with the neighbours that have the same.
    heading: Range<usize>,
    card: Range<usize>,
}

impl Listing {
    pub fn add(&mut self, line: &SampleLine) {
        let group = Some((line.step, line.phase.clone(), line.group));
        self.groups += u64::from(group != self.last_group);
        self.last_group = group;
        self.completions += 1;
        let is_pinned = line.reward.is_none() && self.unscored_bytes < MOST_UNSCORED_BYTES;
        let rank = if is_pinned { u32::MAX } else { self.groups.trailing_zeros() };
        if !is_pinned && (rank < self.halvings || line.sample >= MOST_OF_A_GROUP) {
            return;
        }

        let sample = line.shown();
        let phase = shorten(&line.phase, 40);
        let heading = heading(line, &phase, &sample);
        let card = listed_card(line, &sample);
        if is_pinned {
            self.unscored_bytes += heading.len() + card.len();
        }
        self.phases.insert(phase);
        self.push(rank, self.groups, &heading, &card);
        while self.html.len() > MOST_BYTES && self.halvings < u64::BITS {
            self.halve();
        }
    }

    fn push(&mut self, rank: u32, group: u64, heading: &str, card: &str) {
        let last = self.entries.last().filter(|last| last.group == group).map(|last| last.heading.clone());
        let heading = last.filter(|last| self.html[last.clone()] == *heading).unwrap_or_else(|| self.append(heading));
        let card = self.append(card);
        self.entries.push(Entry { rank, group, heading, card });
    }

    fn append(&mut self, html: &str) -> Range<usize> {
        self.html.push_str(html);
        self.html.len() - html.len()..self.html.len()
    }

    fn halve(&mut self) {
        self.halvings += 1;
        let mut kept = Self::default();
        for Entry { rank, group, heading, card } in self.entries.drain(..).filter(|it| it.rank >= self.halvings) {
            kept.push(rank, group, &self.html[heading], &self.html[card]);
        }
        // Into the same buffers, which would otherwise have to grow again.
        self.html.clone_from(&kept.html);
        self.entries.append(&mut kept.entries);
    }
}

/// Every completion is in the markup, as escaped text. The script only hides those that do not match.
impl fmt::Display for Listing {
    fn fmt(&self, page: &mut fmt::Formatter) -> fmt::Result {
        if self.entries.is_empty() {
            return Ok(());
        }
        let listed = self.entries.len();
        let scope = if listed as u64 == self.completions {
            format!("All {listed} completions of the run.")
        } else {
            format!(
                "{listed} of the run's {} completions: evenly spaced groups, and the first that have no reward. \
                 samples.jsonl has them all.",
                self.completions
            )
        };
        let phases: String = self.phases.iter().map(|phase| element("option", "", phase)).collect();
        write!(page, "{}{}", element("h2", "", "Search the completions"), element("p", "hint", &scope))?;
        page.write_str(&CONTROLS.replace("{phases}", &phases))?;
        for group in self.entries.chunk_by(|one, next| one.heading == next.heading) {
            write!(page, r#"{}<div class="cards">"#, &self.html[group[0].heading.clone()])?;
            group.iter().try_for_each(|entry| page.write_str(&self.html[entry.card.clone()]))?;
            page.write_str("</div></section>")?;
        }
        write!(page, r#"<button id="more" type="button" hidden>Show more</button>{}"#, script())
    }
}

fn heading(line: &SampleLine, phase: &str, sample: &Value) -> String {
    let title = element("h3", "", &format!("{phase} · step {} · {}", line.step, task(sample)));
    format!(
        r#"<section class="listed" data-step="{}" data-phase="{}">{}"#,
        line.step,
        escape(phase),
        wrap("aside", "", &(title + &prompt(sample)))
    )
}

/// With the facts that the filters read.
fn listed_card(line: &SampleLine, sample: &Value) -> String {
    let advantage = sample["advantage"].as_f64().unwrap_or(0.0);
    let outcomes = || sample["plugins"].as_object().into_iter().flat_map(|plugins| plugins.values());
    let marks = [
        ("failed", outcomes().any(|outcome| !outcome["error"].is_null())),
        ("unscored", line.reward.is_none()),
        ("cut", sample["stop_reason"] == "length"),
        ("up", advantage > 0.0),
        ("down", advantage < 0.0),
        ("logged", outcomes().any(|outcome| !outcome["log"][0].is_null())),
    ];
    let marks = Vec::from_iter(marks.into_iter().filter_map(|(mark, holds)| holds.then_some(mark))).join(" ");
    let reward = line.reward.map(|reward| format!(r#" data-reward="{reward:?}""#)).unwrap_or_default();
    format!(r#"<div data-marks="{marks}"{reward}>{}</div>"#, card(sample, ""))
}
