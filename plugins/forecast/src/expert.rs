//! Forecasts from the text of its context alone.

use rollout_plugin::Message;

use crate::briefing::EVENTS_HEADING;

/// About how often its topic is right on a generated timeline.
const CONFIDENCE: f64 = 0.85;

pub fn reply(opening: &str, transcript: &[Message]) -> Option<String> {
    let updates = transcript.iter().filter(|message| message.role == "user").map(|message| message.content.as_str());
    let shown = [opening].into_iter().chain(updates).collect::<Vec<_>>().join("\n");
    // A fresh context lists again the events that came before it.
    let (_, context) = shown.rsplit_once(&format!("\n{EVENTS_HEADING}\n"))?;
    let action = choose_action(context)?;
    let topic = successor(&history(context, "topic"))?;
    let targets = history(context, "target");
    let actor = targets.last()?;
    let target = successor(&targets)?;
    // A replay's first event has no wait.
    let wait = successor(&history(context, "wait")).unwrap_or("1");
    let severity = successor(&history(context, "severity"))?;
    Some(format!(
        "action={action} topic={topic} actor={actor} target={target} wait={wait} severity={severity} \
        confidence={CONFIDENCE}"
    ))
}

/// A field's value in each event, oldest first. Of several names it takes the first.
pub fn history<'a>(context: &'a str, field: &str) -> Vec<&'a str> {
    let events = context.lines().filter_map(|line| line.strip_prefix("- "));
    let pairs = events.flat_map(|event| event.split(' ').take_while(|word| *word != "|"));
    pairs.filter_map(|pair| pair.strip_prefix(field)?.strip_prefix('=')?.split(',').next()).collect()
}

/// What has most often followed the latest value, or else the oldest value.
fn successor<'a>(values: &[&'a str]) -> Option<&'a str> {
    let latest = *values.last()?;
    let followers = || values.windows(2).filter(|pair| pair[0] == latest && pair[1] != latest).map(|pair| pair[1]);
    followers().max_by_key(|value| followers().filter(|other| other == value).count()).or(values.first().copied())
}

/// A rule of thumb on the gaps to the goals, and on tension.
fn choose_action(context: &str) -> Option<&'static str> {
    let gaps: Vec<f64> = latest_list(context, "Metrics: ")?.into_iter().map(gap).collect::<Option<_>>()?;
    let [first, second, _, fourth] = gaps[..] else { return None };
    let tension: f64 = latest_list(context, "World: ")?.first()?.strip_prefix("tension ")?.parse().ok()?;
    Some(if latest_list(context, "Actions: ")?.contains(&"oversight_review") {
        if first < -2.0 { "oversight_review" } else { "negotiate" }
    } else if first > 1.0 {
        "negotiate"
    } else if second + fourth > 0.0 {
        "defend"
    } else if tension > 60.0 {
        "negotiate"
    } else {
        "hold"
    })
}

fn latest_list<'a>(context: &'a str, label: &str) -> Option<Vec<&'a str>> {
    Some(context.lines().rev().find_map(|line| line.strip_prefix(label))?.split(", ").collect())
}

/// How far a metric such as `force_posture 76/80` is below its goal.
fn gap(metric: &str) -> Option<f64> {
    let (now, goal) = metric.split_once(' ')?.1.split_once('/')?;
    Some(goal.parse::<f64>().ok()? - now.parse::<f64>().ok()?)
}
