//! Gathers a step's groups, and replaces those that have nothing to teach.

use std::mem::swap;

use super::collect::{Collected, Plan};
use super::draws::{Purpose, key};
use super::failures::stop_if_asked;
use super::judge::Rewards;
use super::trainer::Trainer;
use crate::Result;
use crate::scoring::Task;

impl Trainer {
    /// The first `prompts_per_step` groups are the ones to train on. Those that were replaced follow.
    pub fn gather(&mut self, step: u64, rewards: &Rewards) -> Result<Collected> {
        let tasks = self.tasks.for_step(&self.settings, step)?;
        let mut places = Vec::from_iter(0..tasks.len());
        let mut all = self.answer(tasks, &places, &self.plan(step), rewards)?;
        for round in 0..self.settings.max_resamples as u64 {
            places.retain(|&place| !all.groups[place].has_signal(rewards, &self.settings));
            if places.is_empty() {
                break;
            }
            let tasks = self.tasks.replacements(&self.settings, step, round, places.len())?;
            let (purpose, plan) = (Purpose::Resampling, self.plan(step));
            let plan = Plan { purpose, step: key(self.settings.seed, purpose, &[step, round]), ..plan };
            let mut fresh = self.answer(tasks, &places, &plan, rewards)?;
            places.iter().zip(&mut fresh.groups).for_each(|(&place, group)| swap(&mut all.groups[place], group));
            all.append(fresh);
        }
        Ok(all)
    }

    fn answer(&mut self, tasks: Vec<Task>, places: &[usize], plan: &Plan, rewards: &Rewards) -> Result<Collected> {
        let problems = self.model.pose_all(tasks, &self.settings)?;
        let collected = self.collect_at((&problems, places), plan, matches!(plan.purpose, Purpose::Training))?;
        stop_if_asked(&collected.groups, rewards)?;
        Ok(collected)
    }
}
