//! Reads a reply: `key=value` pairs, or JSON. A field that is missing or invalid has no default.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::event::{NOBODY, SEVERITIES, label};

/// For each field, its key in pairs and its key in the JSON `prediction`.
const KEYS: [[&str; 2]; 7] = [
    ["action", "action"],
    ["topic", "topic"],
    ["actor", "predicted_actor"],
    ["target", "predicted_target"],
    ["wait", "time_horizon_turns"],
    ["severity", "expected_severity"],
    ["confidence", "confidence"],
];

pub struct Reply {
    pub action: Option<String>,
    pub topic: Option<String>,
    pub actor: Option<String>,
    pub target: Option<String>,
    pub wait: Option<f64>,
    pub severity: Option<usize>,
    pub confidence: Option<f64>,
}

impl Reply {
    pub fn read(text: &str) -> Self {
        let answer = text.rsplit("</think>").next().unwrap_or_default();
        let answer = answer.split("<think>").next().unwrap_or_default();
        let [action, topic, actor, target, wait, severity, confidence] =
            from_json(answer).unwrap_or_else(|| from_pairs(answer));
        let name = |text: Option<String>| text.map(|text| label(&text)).filter(|name| !name.is_empty());
        let number = |text: Option<String>| text?.trim_end_matches('.').parse::<f64>().ok();
        Self {
            action: name(action),
            topic: name(topic),
            actor: name(actor),
            target: name(target),
            wait: number(wait).filter(|wait| *wait >= 1.0 && wait.fract() == 0.0),
            severity: name(severity).and_then(|name| SEVERITIES.iter().position(|severity| *severity == name)),
            confidence: number(confidence).filter(|confidence| (0.0..=1.0).contains(confidence)),
        }
    }

    pub fn has_whole_forecast(&self) -> bool {
        [&self.topic, &self.actor, &self.target].iter().all(|name| name.is_some())
            && self.wait.is_some()
            && self.severity.is_some()
            && self.confidence.is_some()
    }
}

fn from_json(text: &str) -> Option<[Option<String>; 7]> {
    let reply = serde_json::Deserializer::from_str(&text[text.find('{')?..]).into_iter::<Value>().next()?.ok()?;
    let prediction = &reply["prediction"];
    let fields = KEYS.map(|keys @ [short, long]| {
        // Beside a `prediction`, a `target` is the action's.
        let outer = reply.get(short).filter(|_| short != "target" || !prediction.is_object());
        let value = prediction.get(long).or(reply.get(long)).or(prediction.get(short)).or(outer)?;
        match value.get("type").unwrap_or(value) {
            Value::String(text) => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            Value::Null if matches!(keys[0], "actor" | "target") => Some(NOBODY.into()),
            _ => None,
        }
    });
    fields.iter().any(Option::is_some).then_some(fields)
}

/// Also reads JSON that is cut off. Of a key's values only the first counts, so listing several gains nothing.
fn from_pairs(text: &str) -> [Option<String>; 7] {
    // The values outside a `prediction` object, and those in it.
    let mut found: [BTreeMap<String, &str>; 2] = Default::default();
    let mut in_action = false;
    let mut in_prediction = false;
    let is_gap = |letter: char| !letter.is_alphanumeric() && !"_.-".contains(letter);
    let words = |piece| str::split(piece, is_gap).filter(|word| !word.is_empty());
    for (before, after) in text.split(['=', ':']).zip(text.split(['=', ':']).skip(1)) {
        in_action &= !before.contains('}');
        let key = words(before).next_back().unwrap_or_default().to_ascii_lowercase();
        let key = match (key.as_str(), after.trim_start().starts_with('{')) {
            ("action", true) => {
                in_action = true;
                continue;
            }
            ("prediction", true) => {
                in_prediction = true;
                continue;
            }
            ("type", _) if in_action => "action".into(),
            _ if in_action => continue,
            _ => key,
        };
        if let Some(value) = words(after).next() {
            found[usize::from(in_prediction && key != "action")].entry(key).or_insert(value);
        }
    }
    let [outer, inner] = found;
    KEYS.map(|[short, long]| {
        let beside = outer.get(short).filter(|_| short != "target" || !in_prediction);
        let value = *inner.get(long).or(outer.get(long)).or(inner.get(short)).or(beside)?;
        Some(if value == "null" && matches!(short, "actor" | "target") { NOBODY } else { value }.into())
    })
}
