//! A run as the program that started it holds it.

use super::state::RunState;
use crate::events::StepReport;
use crate::storage::summary::Summary;
use crate::{Error, Result};

/// A run whose model is loaded. One that is dropped unfinished can be resumed from its last checkpoint.
#[must_use]
pub struct Run(Stage);

enum Stage {
    Active(Box<RunState>),
    Ended(Box<Summary>),
}

impl Run {
    pub(super) fn active(run: RunState) -> Self {
        Self(Stage::Active(Box::new(run)))
    }

    pub(super) fn ended(summary: Summary) -> Self {
        Self(Stage::Ended(Box::new(summary)))
    }

    /// Makes the next step, with any evaluation and checkpoint that is due. `None` after the last, or once stopped.
    ///
    /// # Errors
    /// An error ends the run, after what it has learnt has been saved.
    pub fn step(&mut self) -> Result<Option<StepReport>> {
        let Stage::Active(run) = &mut self.0 else { return Ok(None) };
        match run.advance() {
            Err(Error::Stopped) => Ok(None),
            Err(error) => self.end(Err(error)).map(|()| None),
            stepped => stepped,
        }
    }

    /// Makes the steps that are left, saves, and evaluates. A stopped run only saves.
    pub fn finish(mut self) -> Result<Summary> {
        while self.step()?.is_some() {}
        self.end(Ok(()))?;
        Ok(self.summary().clone())
    }

    /// As of the last step.
    pub fn summary(&self) -> &Summary {
        match &self.0 {
            Stage::Active(run) => run.summary(),
            Stage::Ended(summary) => summary,
        }
    }

    fn end(&mut self, trained: Result<()>) -> Result<()> {
        let Stage::Active(run) = &mut self.0 else { return trained };
        let outcome = run.end(trained);
        *self = Self::ended(run.summary().clone());
        outcome
    }
}
