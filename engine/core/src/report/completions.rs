//! Completions side by side, with their scores.

use serde_json::Value;

use super::groups::{Groups, SampleGroup};
use super::html::{ABSENT, Fold, element, fold, number, optional, shorten, signed, wrap};

const MOST_MESSAGES: usize = 24;
/// Shared by the messages of a prompt or an episode.
const MOST_CHARACTERS: usize = 5000;
const MOST_NOTE_CHARACTERS: usize = 400;
const MOST_LOG_CHARACTERS: usize = 1000;
const MOST_METRICS: usize = 24;
/// More than this start folded.
const FEW_METRICS: usize = 5;

pub(super) fn sections(groups: &Groups) -> String {
    let mut html = String::new();
    let chosen = groups.chosen();
    if !chosen.is_empty() {
        html += &element("h2", "", "Groups of completions");
        html += &element("p", "hint", "From steps across the run, the group whose rewards differ most. Best first.");
        let start = |index| if index == 0 || index + 1 == chosen.len() { Fold::Open } else { Fold::Closed };
        html.extend(chosen.iter().enumerate().map(|(index, chosen)| group(chosen, start(index))));
    }
    let held_out = groups.held_out();
    if !held_out.is_empty() {
        html += &element("h2", "", "Held-out completions");
        html += &element("p", "hint", "The first few tasks, before training and at the latest evaluation.");
        let start = |index| if index == 0 { Fold::Open } else { Fold::Closed };
        html.extend(held_out.iter().enumerate().map(|(index, samples)| over_time(samples, start(index))));
    }
    html
}

fn group(group: &SampleGroup, start: Fold) -> String {
    let samples = group.samples();
    let mut distinct: Vec<(&Value, usize)> = Vec::new();
    for sample in &samples {
        let same = ["completion", "messages", "reward", "plugins", "stop_reason"];
        match distinct.iter_mut().find(|(other, _)| same.iter().all(|key| other[key] == sample[key])) {
            Some((_, count)) => *count += 1,
            None => distinct.push((sample, 1)),
        }
    }
    let mut title = format!("Step {} · {}", group.step, task(&samples[0]));
    match group.range() {
        Some((least, greatest)) if least < greatest => {
            title += &format!(" · {} to {}", number(least), number(greatest))
        }
        Some((reward, _)) => title += &format!(" · all {}", number(reward)),
        None => {}
    }
    if group.size > samples.len() {
        title += &format!(" · the best and worst {} of {}", samples.len(), group.size);
    }
    let times = |count| if count > 1 { format!("{count} alike") } else { String::new() };
    let cards: String = distinct.into_iter().map(|(sample, count)| card(sample, &times(count))).collect();
    fold(&title, start, &(prompt(&samples[0]) + &wrap("div", "cards", &cards)))
}

fn over_time(samples: &[Value], start: Fold) -> String {
    if samples.iter().any(|sample| sample["prompt"] != samples[0]["prompt"]) {
        return samples.chunks(1).map(|sample| over_time(sample, start)).collect();
    }
    let rewards: Vec<String> = samples.iter().map(|sample| optional(sample["reward"].as_f64())).collect();
    let when = |sample: &Value| if sample["step"] == 0 { "before".into() } else { format!("step {}", sample["step"]) };
    let cards: String = samples.iter().map(|sample| card(sample, &when(sample))).collect();
    let title = format!("{} · {}", task(&samples[0]), rewards.join(" → "));
    fold(&title, start, &(prompt(&samples[0]) + &wrap("div", "cards", &cards)))
}

pub(super) fn task(sample: &Value) -> String {
    let [id, level] = ["id", "level"].map(|key| shorten(&text(&sample["task"][key]), 60));
    if level.is_empty() { id } else { format!("{id} · level {level}") }
}

/// With the task's columns. Instructions and worked examples, which are the same in every task, are folded away.
pub(super) fn prompt(sample: &Value) -> String {
    let html = match sample["prompt"].as_array().and_then(|messages| messages.split_last()) {
        Some((last, [])) => transcript(std::slice::from_ref(last)),
        Some((last, earlier)) => {
            let title = format!("Earlier messages of the prompt ({})", earlier.len());
            fold(&title, Fold::Closed, &transcript(earlier)) + &transcript(std::slice::from_ref(last))
        }
        None => element("div", "text", &shorten(&text(&sample["prompt"]), MOST_CHARACTERS)),
    };
    let column = |(name, value): (&String, &Value)| {
        wrap("div", "", &(element("b", "", &format!("{}: ", shorten(name, 60))) + &element("span", "", &text(value))))
    };
    let columns: String = sample["task"]["data"].as_object().into_iter().flatten().map(column).collect();
    wrap("div", "prompt", &html) + &wrap("div", "columns", &columns)
}

pub(super) fn card(sample: &Value, label: &str) -> String {
    let advantage = sample["advantage"].as_f64();
    let ending = match sample["stop_reason"].as_str() {
        Some("length") => Some("cut off".to_owned()),
        Some("turns") => Some("out of turns".to_owned()),
        _ => None,
    };
    let facts = [
        (!label.is_empty()).then(|| label.to_owned()),
        advantage.map(|advantage| format!("advantage {}", signed(advantage))),
        sample["tokens"].as_u64().map(|tokens| format!("{tokens} tokens")),
        ending,
    ];
    let facts = facts.into_iter().flatten().collect::<Vec<_>>().join(" · ");
    let reward = sample["reward"].as_f64().map_or("unscored".into(), number);
    let heading = wrap("header", "", &(element("b", "", &reward) + &element("span", "", &facts)));
    let body = match sample["messages"].as_array() {
        Some(messages) => transcript(messages),
        None => element("div", "text", &shorten(&text(&sample["completion"]), MOST_CHARACTERS)),
    };
    let verdicts: String = sample["plugins"].as_object().into_iter().flatten().map(verdict).collect();
    let class = match advantage {
        Some(advantage) if advantage > 0.0 => "up",
        Some(advantage) if advantage < 0.0 => "down",
        _ => "",
    };
    wrap("article", class, &(heading + &wrap("div", "body", &body) + &wrap("footer", "", &verdicts)))
}

fn verdict((plugin, outcome): (&String, &Value)) -> String {
    let value = outcome["value"].as_f64().map_or(ABSENT.into(), number);
    let mut html = element("b", "", &format!("{} {value} ", shorten(plugin, 60)));
    for (class, said) in [("note", &outcome["note"]), ("error", &outcome["error"]["message"])] {
        html.extend(said.as_str().map(|said| element("span", class, &shorten(said, MOST_NOTE_CHARACTERS))));
    }
    let metrics = outcome["metrics"].as_object().into_iter().flatten().take(MOST_METRICS);
    let brief = |value: &Value| value.as_i64().map_or_else(|| optional(value.as_f64()), |whole| whole.to_string());
    let metrics =
        metrics.map(|(name, value)| format!("{} {}", shorten(name, 40), brief(value).trim_end_matches(".000")));
    let metrics: Vec<String> = metrics.collect();
    html += &match metrics.len() {
        0..=FEW_METRICS => element("span", "metrics", &metrics.join(" · ")),
        count => fold(&format!("{count} metrics"), Fold::Closed, &element("span", "metrics", &metrics.join("\n"))),
    };
    wrap("div", "", &(html + &log(&outcome["log"])))
}

/// What a plugin printed, of which the terminal shows little.
fn log(lines: &Value) -> String {
    let lines = Vec::from_iter(lines.as_array().into_iter().flatten().map(|line| text(&line["text"])));
    if lines.is_empty() {
        return String::new();
    }
    fold("log", Fold::Closed, &element("span", "log", &shorten(&lines.join("\n"), MOST_LOG_CHARACTERS)))
}

fn transcript(messages: &[Value]) -> String {
    let most = MOST_CHARACTERS / messages.len().clamp(1, MOST_MESSAGES);
    let message = |message: &Value| {
        let role = shorten(&text(&message["role"]), 20);
        let html = element("span", "role", &role) + &element("div", "text", &shorten(&text(&message["content"]), most));
        wrap("div", if role == "assistant" { "message own" } else { "message" }, &html)
    };
    let all = |messages: &[Value]| messages.iter().map(message).collect::<String>();
    if messages.len() <= MOST_MESSAGES {
        return all(messages);
    }
    let gap = element("p", "hint", &format!("… {} messages …", messages.len() - MOST_MESSAGES));
    all(&messages[..MOST_MESSAGES / 2]) + &gap + &all(&messages[messages.len() - MOST_MESSAGES / 2..])
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
