//! The charts of one run.

use serde_json::Value;

use super::chart::{self, ChartSize, GREY, IntervalRow, Marks, PALETTE, Series};
use super::curve::Curve;
use super::estimate::RecordedEstimate;
use super::html::shorten;
use super::picture::{Colour, Picture};
use super::record::{FIGURES, Record, SFT_LOSS, reward_name};

const MOST_EVALUATIONS: usize = 60;
const MOST_LEVELS: usize = 20;
/// A metric that is larger than this, such as a count of tokens, would flatten the others. It has only its own chart.
const MOST_TIMES_THE_SCORE: f64 = 10.0;

pub(super) fn reward(record: &Record) -> Picture {
    let series =
        [curve(record, "reward", "training", PALETTE[0]), held_out(record, "held out, 95% interval", PALETTE[1])];
    over_steps(record, "Reward", ChartSize::Large, series.into_iter().flatten().collect())
}

pub(super) fn before_and_after(record: &Record) -> Picture {
    let colour = |name| match name {
        "before" => GREY,
        "after" => PALETTE[0],
        _ => PALETTE[1],
    };
    let stages = record.stages().into_iter();
    let (legend, evaluations): (Vec<_>, Vec<_>) = stages.map(|(name, results)| ((name, colour(name)), results)).unzip();
    chart::intervals("Held-out reward, with 95% intervals", &legend, &by_level(&evaluations))
}

/// `None` in a run with no supervised steps.
pub(super) fn supervised_loss(record: &Record) -> Option<Picture> {
    let mut series = vec![curve(record, SFT_LOSS, "training", PALETTE[0])?];
    let measured = record.held_out_loss();
    if !measured.is_empty() {
        let points = measured.into_iter().map(|(step, mean)| (step as f64, RecordedEstimate { mean, interval: None }));
        series.push(Series { name: "held out".into(), colour: PALETTE[1], marks: Marks::Estimates(points.collect()) });
    }
    Some(chart::curves("Supervised loss", ChartSize::Large, &series, record.sft_steps().min(record.steps.last), &[]))
}

/// The reward's parts, and then the other figures that the run has.
pub(super) fn figures(record: &Record) -> Vec<Picture> {
    let parts = record.steps.curves.keys().filter_map(|key| Some((key, reward_name(key, "mean")?)));
    let parts =
        parts.zip(PALETTE.into_iter().cycle()).filter_map(|((key, name), colour)| curve(record, key, name, colour));
    let has_grpo = record.sft_steps() == 0 || record.steps.last > record.sft_steps();
    let parts =
        has_grpo.then(|| over_steps(record, "Parts of the reward, unweighted", ChartSize::Small, parts.collect()));
    parts.into_iter().chain(FIGURES.iter().filter_map(|(key, title)| single(record, key, title))).collect()
}

/// Each plugin's metrics as curves on one scale. For a plugin made of TRL's `reward_funcs`, those are its functions.
pub(super) fn metrics_by_plugin(record: &Record) -> Vec<Picture> {
    let curves = &record.steps.curves;
    let size = |key: &str| {
        let points = curves.get(key).map(Curve::points).unwrap_or_default();
        points.iter().fold(1.0, |size, point| point.1.abs().max(size))
    };
    let mut pictures = Vec::new();
    for (total, plugin) in curves.keys().filter_map(|key| Some((key, reward_name(key, "mean")?))) {
        let prefix = format!("plugins/{plugin}/");
        let metrics = curves.keys().filter_map(|key| Some((key, key.strip_prefix(&prefix)?)));
        let metrics = Vec::from_iter(metrics.filter(|(key, _)| size(key) <= MOST_TIMES_THE_SCORE * size(total)));
        for metrics in metrics.chunks(PALETTE.len()).filter(|_| metrics.len() > 1) {
            let series =
                metrics.iter().zip(PALETTE).filter_map(|((key, name), colour)| curve(record, key, name, colour));
            let title = format!("Metrics of {}", shorten(plugin, 40));
            pictures.push(over_steps(record, &title, ChartSize::Large, series.collect()));
        }
    }
    pictures
}

pub(super) fn plugin_metrics(record: &Record) -> Vec<Picture> {
    record.steps.curves.keys().filter_map(|key| single(record, key, key.strip_prefix("plugins/")?)).collect()
}

pub(super) fn curve(record: &Record, key: &str, name: &str, colour: Colour) -> Option<Series> {
    Some(Series { name: name.into(), colour, marks: Marks::Curve(record.steps.curves.get(key)?.points()) })
}

pub(super) fn held_out(record: &Record, name: &str, colour: Colour) -> Option<Series> {
    let all = record.held_out();
    let last = all.len().checked_sub(1)?;
    let stride = all.len().div_ceil(MOST_EVALUATIONS);
    let kept = all.into_iter().enumerate().filter(|(index, _)| index % stride == 0 || *index == last);
    let marks = Marks::Estimates(kept.map(|(_, (step, estimate))| (step as f64, estimate)).collect());
    Some(Series { name: name.into(), colour, marks })
}

/// The reward of each evaluation: on all tasks, when greedy, and on each level.
pub(super) fn by_level(evaluations: &[&Value]) -> Vec<IntervalRow> {
    let row = |label: &str, pick: &dyn Fn(&Value) -> &Value| {
        let estimates: Vec<_> = evaluations.iter().map(|evaluation| RecordedEstimate::of(pick(evaluation))).collect();
        let mut counts: Vec<u64> = evaluations.iter().filter_map(|each| pick(each)["tasks"].as_u64()).collect();
        counts.dedup();
        let label = if let [tasks] = counts[..] { format!("{label} (n={tasks})") } else { label.to_owned() };
        estimates.iter().any(Option::is_some).then_some((label, estimates))
    };
    let whole = [row("all tasks", &|all| all), row("greedy", &|all| &all["greedy"])];
    let levels = keys_under(evaluations, "levels").into_iter().take(MOST_LEVELS);
    let levels = levels.map(|level| row(&format!("level {level}"), &|all| &all["levels"][level]));
    whole.into_iter().chain(levels).flatten().collect()
}

/// Those of any of the evaluations. Numbers come first, in their own order.
pub(super) fn keys_under<'a>(evaluations: &[&'a Value], table: &str) -> Vec<&'a str> {
    let tables = evaluations.iter().filter_map(|evaluation| evaluation[table].as_object());
    let mut keys: Vec<&str> = tables.flat_map(|table| table.keys().map(String::as_str)).collect();
    keys.sort_by_key(|key| (key.parse().unwrap_or(u64::MAX), *key));
    keys.dedup();
    keys
}

fn single(record: &Record, key: &str, title: &str) -> Option<Picture> {
    Some(over_steps(record, title, ChartSize::Small, vec![curve(record, key, "", PALETTE[0])?]))
}

fn over_steps(record: &Record, title: &str, size: ChartSize, series: Vec<Series>) -> Picture {
    let swaps: Vec<u64> = record.steps.swaps.iter().map(|swap| swap.step).collect();
    chart::curves(title, size, &series, record.steps.last, &swaps)
}
