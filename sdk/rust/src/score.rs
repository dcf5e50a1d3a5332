use crate::{Result, metrics};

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
        metrics::set(&mut self.metrics, name.into(), value);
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
        metrics::get(&self.metrics, name)
    }
}

/// What a reward function may return: a [`Score`], an `f64` or a `bool`, also inside an `Option`, where `None` means
/// "does not apply", or inside a [`Result`].
pub trait IntoScore {
    fn into_score(self) -> Result<Score>;
}

impl IntoScore for Score {
    fn into_score(self) -> Result<Score> {
        Ok(self)
    }
}

impl IntoScore for f64 {
    fn into_score(self) -> Result<Score> {
        Ok(Score::new(self))
    }
}

impl IntoScore for bool {
    fn into_score(self) -> Result<Score> {
        Ok(Score::new(self.into()))
    }
}

impl<T: IntoScore> IntoScore for Option<T> {
    fn into_score(self) -> Result<Score> {
        self.map_or(Ok(Score::not_applicable()), T::into_score)
    }
}

impl<T: IntoScore> IntoScore for Result<T> {
    fn into_score(self) -> Result<Score> {
        self?.into_score()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_values_are_scores() {
        assert_eq!(Ok(Some(0.5)).into_score(), Ok(Score::new(0.5)));
        assert_eq!(true.into_score(), Ok(Score::new(1.0)));
        assert_eq!(None::<f64>.into_score(), Ok(Score::not_applicable()));
        let failure = crate::Failure::task("no answer");
        assert_eq!(Err::<f64, _>(failure.clone()).into_score(), Err(failure));
    }

    #[test]
    fn a_metric_has_one_value() {
        let score = Score::new(1.0).with_metric("a", 1.0).with_metric("b", 2.0).with_metric("a", 3.0);
        assert_eq!((score.metric("a"), score.metric("b"), score.metric("c")), (Some(3.0), Some(2.0), None));
        assert_eq!(score.metrics.len(), 2);
    }
}
