//! The completions that a reader can search: all of a short run's, and evenly spaced groups of a long one's.

use std::collections::BTreeSet;
use std::sync::Arc;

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
    bytes: usize,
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
    /// Shared with the neighbours that have the same.
    heading: Arc<Heading>,
    html: String,
}

#[derive(PartialEq)]
struct Heading {
    group: u64,
    phase: String,
    /// The opening of the group's section, up to its cards.
    html: String,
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
        let heading = Heading::of(self.groups, line, &sample);
        let html = listed_card(line, &sample);
        if is_pinned {
            self.unscored_bytes += heading.html.len() + html.len();
        }
        let shared = self.entries.last().map(|last| &last.heading).filter(|last| ***last == heading).cloned();
        self.bytes += html.len() + if shared.is_some() { 0 } else { heading.html.len() };
        self.entries.push(Entry { rank, heading: shared.unwrap_or_else(|| Arc::new(heading)), html });
        while self.bytes > MOST_BYTES && self.halvings < u64::BITS {
            self.halve();
        }
    }

    fn halve(&mut self) {
        self.halvings += 1;
        self.entries.retain(|entry| entry.rank >= self.halvings);
        let bytes = |group: &[Entry]| group[0].heading.html.len() + group.iter().map(|it| it.html.len()).sum::<usize>();
        self.bytes = self.by_group().map(bytes).sum();
    }

    fn by_group(&self) -> impl Iterator<Item = &[Entry]> {
        self.entries.chunk_by(|one, next| Arc::ptr_eq(&one.heading, &next.heading))
    }

    /// Every completion is in the markup, as escaped text. The script only hides those that do not match.
    pub fn section(&self) -> String {
        if self.entries.is_empty() {
            return String::new();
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
        let phases = BTreeSet::from_iter(self.entries.iter().map(|entry| entry.heading.phase.as_str()));
        let phases: String = phases.into_iter().map(|phase| element("option", "", phase)).collect();
        let group = |group: &[Entry]| {
            let cards: String = group.iter().map(|entry| entry.html.as_str()).collect();
            format!("{}{}</section>", group[0].heading.html, wrap("div", "cards", &cards))
        };
        let parts = [
            element("h2", "", "Search the completions"),
            element("p", "hint", &scope),
            CONTROLS.replace("{phases}", &phases),
            self.by_group().map(group).collect(),
            r#"<button id="more" type="button" hidden>Show more</button>"#.to_owned(),
            script(),
        ];
        parts.concat()
    }
}

impl Heading {
    fn of(group: u64, line: &SampleLine, sample: &Value) -> Self {
        let phase = shorten(&line.phase, 40);
        let title = element("h3", "", &format!("{phase} · step {} · {}", line.step, task(sample)));
        let html = format!(
            r#"<section class="listed" data-step="{}" data-phase="{}">{}"#,
            line.step,
            escape(&phase),
            wrap("aside", "", &(title + &prompt(sample)))
        );
        Self { group, phase, html }
    }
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
