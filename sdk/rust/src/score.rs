/// What a plugin thinks of one rollout.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Score {
    /// The reward, or `None` when the plugin does not apply to the task.
    pub value: Option<f64>,
    /// Named parts of the score, which the engine averages and logs.
    pub metrics: Vec<(String, f64)>,
    /// Why the rollout scored as it did, for a person to read.
    pub note: Option<String>,
}

impl Score {
    /// A reward. Higher is better, and it must be finite.
    pub fn new(value: f64) -> Self {
        Self { value: Some(value), ..Self::not_applicable() }
    }

    /// This plugin has nothing to say about this task: neither a zero nor a failure.
    pub fn not_applicable() -> Self {
        Self { value: None, metrics: Vec::new(), note: None }
    }

    /// Sets a metric, replacing any of the same name.
    #[must_use]
    pub fn with_metric(mut self, name: impl Into<String>, value: f64) -> Self {
        let name = name.into();
        self.metrics.retain(|(other, _)| *other != name);
        self.metrics.push((name, value));
        self
    }

    /// Sets the note.
    #[must_use]
    pub fn with_note(mut self, note: impl Into<String>) -> Self {
        self.note = Some(note.into());
        self
    }

    /// The metric of this name.
    pub fn metric(&self, name: &str) -> Option<f64> {
        self.metrics.iter().find(|(other, _)| other == name).map(|&(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metric_has_one_value() {
        let score = Score::new(1.0).with_metric("a", 1.0).with_metric("b", 2.0).with_metric("a", 3.0);
        assert_eq!((score.metric("a"), score.metric("b"), score.metric("c")), (Some(3.0), Some(2.0), None));
        assert_eq!(score.metrics.len(), 2);
    }
}
