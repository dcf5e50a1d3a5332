//! The page of one run.

use std::fmt::{self, Display};

use super::estimate::RecordedEstimate;
use super::html::{self, Fold, element, fold, number, optional, shorten, signed, table, with_interval, wrap};
use super::picture::charts;
use super::record::Record;
use super::{comparison, completions, plots};

const MOST_WARNINGS: usize = 20;
const MOST_ROWS: usize = 100;
/// A longer table starts folded.
const FEW_ROWS: usize = 12;

/// It is written out as it is formatted, so that a run never holds copies of the listing.
pub(super) fn of_run(record: &Record) -> impl Display {
    let folder = record.folder.canonicalize().unwrap_or_else(|_| record.folder.clone());
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let mut large = Vec::from_iter(plots::supervised_loss(record));
    if large.is_empty() || !record.held_out().is_empty() || record.steps.first_reward.is_some() {
        large.extend([plots::reward(record), plots::before_and_after(record)]);
    }
    large.extend(plots::metrics_by_plugin(record));
    let parts = [
        heading(record, &name),
        notices(record),
        tiles(record),
        charts("charts large", &large),
        charts("charts", &plots::figures(record)),
        element("p", "hint", &reading_hint(record)),
        details(record),
        completions::sections(&record.groups),
    ]
    .join("\n");
    html::document(&format!("Run {name}"), fmt::from_fn(move |page| write!(page, "{parts}\n{}", record.listing)))
}

fn heading(record: &Record, name: &str) -> String {
    let status = record.status();
    let class = if ["finished", "failed"].contains(&status) { format!("status {status}") } else { "status".into() };
    let planned =
        record.config.get("max_steps").and_then(toml::Value::as_integer).and_then(|it| u64::try_from(it).ok());
    let planned = planned.map(|steps| steps.saturating_add(record.sft_steps())).filter(|steps| *steps > 0);
    let facts = [
        record.summary["model"].as_str().map(str::to_owned),
        Some(format!("step {}{}", record.steps.last, planned.map_or(String::new(), |steps| format!(" of {steps}")))),
        (record.sft_steps() > 0).then(|| format!("the first {} are supervised", record.sft_steps())),
        record.summary["seconds"].as_f64().map(|seconds| html::duration(Some(seconds))),
    ];
    wrap("h1", "", &(element("span", "", name) + &element("span", &class, status)))
        + &element("p", "hint", &facts.into_iter().flatten().collect::<Vec<_>>().join(" · "))
}

fn notices(record: &Record) -> String {
    let summary = &record.summary;
    let warnings = summary["warnings"].as_array().into_iter().flatten().filter_map(|warning| warning.as_str());
    let mut notices: Vec<String> = warnings.rev().take(MOST_WARNINGS).map(str::to_owned).collect();
    let failures = summary["failures"].as_object().into_iter().flatten();
    notices.extend(failures.map(|(plugin, count)| format!("Failed calls of {plugin}: {count}.")));
    let counts = [
        ("Groups dropped for a broken task or an outage", summary["dropped_groups"].as_u64().unwrap_or(0)),
        ("Lines of the run's files that are damaged, and left out", record.damaged_lines),
    ];
    notices.extend(counts.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("{what}: {count}.")));
    notices.extend(summary.is_null().then(|| "summary.json is missing or damaged, so no evaluation is shown.".into()));
    let error = summary["error"].as_str().map(|error| element("p", "notice failed", &shorten(error, 2000)));
    let notices: Vec<String> = notices.iter().map(|notice| element("p", "notice", &shorten(notice, 1000))).collect();
    let (latest, earlier) = notices.split_at(notices.len().min(4));
    let earlier =
        (!earlier.is_empty()).then(|| fold(&format!("{} more", earlier.len()), Fold::Closed, &earlier.concat()));
    error.unwrap_or_default() + &latest.concat() + &earlier.unwrap_or_default()
}

fn tiles(record: &Record) -> String {
    let tile = |label: &str, value: &str, detail: &str| {
        wrap("div", "tile", &(element("span", "", label) + &element("b", "", value) + &element("span", "", detail)))
    };
    let held_out = |label: &str, estimate: Option<RecordedEstimate>| {
        let RecordedEstimate { mean, interval } = estimate?;
        let interval = interval.map(|(low, high)| format!("95%: {} to {}", number(low), number(high)));
        Some(tile(label, &number(mean), &interval.unwrap_or_default()))
    };
    let [before, after, best] = ["before", "after", "best"].map(|which| RecordedEstimate::of(record.evaluation(which)));
    let latest = record.held_out().pop_last().filter(|(step, _)| *step > record.before_step() && after.is_none());
    let steps = &record.steps;
    let training = format!("first step {} · best {}", optional(steps.first_reward), optional(steps.best_reward));
    let between = record.stages().into_iter().find(|(name, _)| *name == "after SFT");
    let loss = match record.held_out_loss()[..] {
        [(_, first), .., (_, last)] => {
            Some(tile("Held-out loss", &number(last), &format!("before: {}", number(first))))
        }
        _ => None,
    };
    let has_rewards = record.sft_steps() == 0 || steps.first_reward.is_some();
    let tiles = [
        loss,
        held_out("Held out, before", before.filter(|_| record.stages()[0].0 == "before")),
        between.and_then(|(_, results)| held_out("Held out, after SFT", RecordedEstimate::of(results))),
        held_out("Held out, after", after),
        held_out("Added by GRPO, paired", RecordedEstimate::of(record.evaluation("grpo_gain"))),
        latest.and_then(|(step, estimate)| held_out(&format!("Held out, at step {step}"), Some(estimate))),
        held_out(&format!("Held out, best: step {}", record.evaluation("best")["step"]), best),
        has_rewards.then(|| tile("Training, last ten steps", &optional(steps.last_ten_reward()), &training)),
    ];
    wrap("div", "tiles", &tiles.into_iter().flatten().collect::<String>())
}

fn reading_hint(record: &Record) -> String {
    let mut hint = "Where a pale line shows the figures, the bold one is their moving mean.".to_owned();
    if let Some(steps @ 2..) = record.steps.curves.get("reward").map(|curve| curve.steps_per_point()) {
        hint += &format!(" Each point is the mean of {steps} steps.");
    }
    if let Some(original) = RecordedEstimate::of(record.evaluation("before_original")) {
        let original = number(original.mean);
        hint +=
            &format!(" The rewards changed: \"before\" is scored with the final ones, and was {original} at first.");
    }
    hint
}

fn details(record: &Record) -> String {
    let folded = |title: &str, header: &[&str], rows: Vec<Vec<String>>, if_short: Fold| {
        let count = rows.len();
        let header = header.iter().map(|cell| cell.to_string()).collect();
        let start = if count <= FEW_ROWS { if_short } else { Fold::Closed };
        let rows: Vec<_> = [header].into_iter().chain(rows).collect();
        (count > 0).then(|| fold(title, start, &table(&rows)))
    };
    let swaps = record.steps.swaps.iter();
    let swaps = swaps.map(|swap| vec![swap.step.to_string(), swap.plugin.clone(), swap.change.clone()]);
    let metrics = plots::plugin_metrics(record);
    let settings = comparison::settings(record).into_iter().map(|(key, value)| vec![key, value]);
    let stages = record.stages().into_iter().map(|(name, _)| name);
    let header = Vec::from_iter(["metric"].into_iter().chain(stages).chain(["change"]));
    let parts = [
        folded("Plugin swaps", &["from step", "plugin", "change"], swaps.collect(), Fold::Open),
        folded("Held-out metrics, with 95% intervals", &header, changes(record), Fold::Open),
        (!metrics.is_empty())
            .then(|| fold("Plugin metrics during training", Fold::Closed, &charts("charts", &metrics))),
        folded("Settings", &["setting", "value"], settings.collect(), Fold::Closed),
    ];
    parts.into_iter().flatten().collect()
}

fn changes(record: &Record) -> Vec<Vec<String>> {
    let evaluations = Vec::from_iter(record.stages().into_iter().map(|(_, results)| results));
    let mut rows = Vec::new();
    for (table, prefix) in [("pass_at_k", "pass@"), ("metrics", "")] {
        for key in plots::keys_under(&evaluations, table).into_iter().take(MOST_ROWS) {
            let estimate = |results: &serde_json::Value| RecordedEstimate::of(&results[table][key]);
            let [before, after] = ["before", "after"].map(|which| estimate(record.evaluation(which)));
            let mut row = vec![format!("{prefix}{key}")];
            row.extend(evaluations.iter().map(|results| with_interval(estimate(results))));
            row.push(before.zip(after).map_or(html::ABSENT.into(), |(old, new)| signed(new.mean - old.mean)));
            rows.push(row);
        }
    }
    rows
}
