//! An outage in a graph of services. `docs/reference/builtin/incident.md` gives the rules.

mod action;
mod evidence;
mod expert;
mod fault;
mod graph;
mod role;
mod tasks;
#[cfg(test)]
mod tests;
mod world;

use std::collections::BTreeSet;

use rollout_plugin::{Environment, Info, Message, Opening, Outcome, Result, Split, Task, Turn};
use serde::Deserialize;

use action::Action;
use fault::Fault;
use graph::{SERVICES, Service};
use role::Role;
use tasks::Tier;
use world::World;

const MAX_TURNS: u32 = 12;
const SPREAD_EVERY: u32 = 5;
/// The part of the return that is paid for replies that are legal commands.
const VALID_WEIGHT: f64 = 0.05;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    /// `None` mixes the tiers.
    level: Option<u32>,
    role: Role,
}

#[derive(Clone)]
struct Incident {
    world: World,
    tier: Tier,
    role: Role,
    initial_radius: usize,
    ever_affected: BTreeSet<Service>,
    /// The causes that the model acted on, in order.
    attempts: Vec<(Service, Fault)>,
    turns: u32,
    valid_turns: u32,
    done: bool,
}

impl Incident {
    /// Returns what the model is told, or `None` when the action ends the episode.
    fn act(&mut self, action: Action) -> Option<String> {
        self.valid_turns += 1;
        match action {
            Action::Query(query, service) => Some(evidence::answer(&self.world, query, service)),
            Action::Fix(service, fault) | Action::Report(service, fault) => {
                self.attempts.push((service, fault));
                self.world.fix(service, fault);
                let goes_on = matches!(action, Action::Fix(..)) && !self.world.is_resolved();
                goes_on.then(|| format!("The outage goes on. Failing services: {}.", self.world.blast_radius().len()))
            }
            Action::Close => None,
        }
    }

    /// Only the first attempt counts, so trying every cause is not a diagnosis.
    fn accuracy(&self) -> f64 {
        match self.attempts.first() {
            Some(&(service, fault)) if service == self.world.root && fault == self.world.fault => 1.0,
            Some(&(service, _)) if service == self.world.root => 0.5,
            _ => 0.0,
        }
    }
}

impl Environment for Incident {
    type Config = Config;

    fn describe(config: &Config) -> Result<Info> {
        Tier::choose(config.level, 0)?;
        Ok(Info::new().with_tasks().with_demonstrations())
    }

    fn reset(config: &Config, task: &Task, seed: u64) -> Result<(Self, Opening)> {
        let (tier, scenario) = tasks::read(task, config.level, seed)?;
        let world = World::new(tier, scenario, config.role.faults());
        // Small models follow an example better than a rule. Its service is no hint: a frontend is never the root.
        let request = format!("{}\nYour command, such as: trace {}", evidence::alerts(&world), SERVICES[0]);
        let opening = Opening::new(vec![Message::system(config.role.briefing()), Message::user(request)]);
        let ever_affected = world.blast_radius();
        let episode = Self {
            world,
            tier,
            role: config.role,
            initial_radius: ever_affected.len(),
            ever_affected,
            attempts: Vec::new(),
            turns: 0,
            valid_turns: 0,
            done: false,
        };
        Ok((episode, opening))
    }

    fn step(&mut self, reply: &Message, _: &str) -> Result<Turn> {
        if self.done {
            return Ok(Turn::end());
        }
        self.turns += 1;
        let observation =
            action::parse(&reply.content, self.role.commands()).map_or_else(Some, |action| self.act(action));
        let observation = observation.filter(|_| self.turns < MAX_TURNS);
        self.done = observation.is_none();
        if !self.done && self.turns.is_multiple_of(SPREAD_EVERY) {
            self.world.spread();
        }
        self.ever_affected.extend(self.world.blast_radius());
        let warning = if self.turns + 1 == MAX_TURNS { " One turn is left." } else { "" };
        Ok(observation.map_or_else(Turn::end, |text| Turn::say(text + warning)))
    }

    fn finish(self, _: &str) -> Result<Outcome> {
        let resolved = self.world.is_resolved();
        let turns = f64::from(self.turns);
        let radius = self.world.blast_radius().len() as f64;
        let speed = if resolved { 10.0 / (9.0 + turns) } else { 0.0 };
        let recovery = 1.0 - radius / self.ever_affected.len() as f64;
        let containment = (1.0 - radius / self.initial_radius as f64).max(0.0);
        let valid = f64::from(self.valid_turns) / turns.max(1.0);
        // Each further change to a live system halves the score, so guessing does not pay.
        let care = 0.5_f64.powi(self.attempts.len().saturating_sub(1) as i32);
        let handling = care * (0.35 * self.accuracy() + 0.30 * speed + 0.25 * recovery + 0.10 * containment);
        let reward = (1.0 - VALID_WEIGHT) * handling + VALID_WEIGHT * valid;

        let mut metrics = vec![
            ("root_cause_accuracy", self.accuracy()),
            ("resolved", f64::from(resolved)),
            ("recovery", recovery),
            ("blast_radius", radius),
            ("peak_blast_radius", self.ever_affected.len() as f64),
            ("valid", valid),
        ];
        metrics.extend(resolved.then_some(("time_to_resolve", turns)));
        let tier = self.tier.name();
        let outcome = Outcome::new(reward)
            .with_metric(format!("return_{tier}"), reward)
            .with_state("root", SERVICES[self.world.root])
            .with_state("failure_type", self.world.fault.name());
        Ok(metrics.into_iter().fold(outcome, |outcome, (name, value)| {
            outcome.with_metric(name, value).with_metric(format!("{name}_{tier}"), value)
        }))
    }

    fn task_count(_: &Config, split: Split) -> Result<u64> {
        Ok(tasks::count(split))
    }

    fn task(config: &Config, split: Split, index: u64) -> Result<Task> {
        tasks::task(config.level, split, index)
    }

    fn demonstrate(config: &Config, task: &Task, transcript: &[Message], _: u64) -> Result<Option<Message>> {
        Ok(expert::reply(config.role, task.prompt.request(), transcript).map(Message::assistant))
    }
}

rollout_plugin::export!(environment Incident);
