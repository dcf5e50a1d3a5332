//! Chooses the few lines of the plugins' logs that a terminal gets, so that a `print` cannot bury a run's progress.

use std::collections::{BTreeMap, BTreeSet};

use rollout_engine::LogLine;

/// For each version of a plugin. Warnings are counted apart, so that chatter cannot use up their share.
const MOST_LINES: usize = 5;
const MOST_WARNINGS: usize = 10;
const MOST_CHARACTERS: usize = 300;

#[derive(Default)]
pub struct PluginLogs(BTreeMap<String, Shown>);

#[derive(Default)]
struct Shown {
    lines: usize,
    warnings: BTreeSet<String>,
    /// What the plugin was refused, and may have caught.
    from_sandbox: BTreeSet<String>,
    has_left_out: bool,
    has_said_so: bool,
}

impl PluginLogs {
    /// The text to show for this line, if any.
    pub fn shown(&mut self, plugin: &str, line: &LogLine) -> Option<String> {
        let shown = self.0.entry(plugin.to_owned()).or_default();
        let is_shown = match line.level.as_str() {
            "debug" => return None,
            "warn" | "error" => shown.warnings.len() < MOST_WARNINGS && shown.warnings.insert(line.text.clone()),
            "denied" | "unavailable" => {
                shown.from_sandbox.len() < MOST_WARNINGS && shown.from_sandbox.insert(line.text.clone())
            }
            _ => {
                shown.lines += 1;
                shown.lines <= MOST_LINES
            }
        };
        shown.has_left_out |= !is_shown;
        is_shown.then(|| {
            let text = line.to_string();
            let cut = if text.chars().count() > MOST_CHARACTERS { "..." } else { "" };
            format!("[{plugin}] {text:.MOST_CHARACTERS$}{cut}")
        })
    }

    /// Says where the rest is, once for each plugin that has had a line left out.
    pub fn take_notices(&mut self) -> Vec<String> {
        let due = self.0.iter_mut().filter(|(_, shown)| shown.has_left_out && !shown.has_said_so);
        due.map(|(plugin, shown)| {
            shown.has_said_so = true;
            format!("[{plugin}] further lines of its log are in samples.jsonl and the report, and are not shown here")
        })
        .collect()
    }

    /// A new version is heard again, since it may have been given a `print` to find a fault with.
    pub fn forget(&mut self, plugin: &str) {
        self.0.remove(plugin);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn chatter_hides_no_warning_and_a_new_version_is_heard_again() {
        let mut logs = PluginLogs::default();
        let count = |logs: &mut PluginLogs, level: &str| {
            let line = serde_json::from_value(json!({"level": level, "text": "same"})).unwrap();
            (0..100).filter_map(|_| logs.shown("a", &line)).count()
        };
        assert_eq!(["debug", "info", "warn", "info"].map(|level| count(&mut logs, level)), [0, MOST_LINES, 1, 0]);
        assert_eq!([logs.take_notices().len(), logs.take_notices().len()], [1, 0]);
        let line =
            |level: &str, number| serde_json::from_value(json!({"level": level, "text": format!("{number}")})).unwrap();
        assert_eq!((0..100).filter_map(|number| logs.shown("a", &line("warn", number))).count(), MOST_WARNINGS - 1);
        assert!(logs.shown("a", &line("unavailable", 0)).is_some());
        logs.forget("a");
        assert_eq!(count(&mut logs, "info"), MOST_LINES);
    }
}
