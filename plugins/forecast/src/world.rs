//! The crisis: every party's metrics, and how actions, drift and events move them.

use crate::event::Event;
use crate::random::Random;
use crate::roles::{Action, INTEL_QUERY, ROLES};

const CALM: Gauges = Gauges { tension: 50.0, market_stress: 28.0, oil_pressure: 36.0 };
const WAR_TENSION: f64 = 95.0;
/// The share of its distance from the start that a value gives back each turn.
const DRIFT: f64 = 0.05;

pub struct Gauges {
    pub tension: f64,
    pub market_stress: f64,
    pub oil_pressure: f64,
}

pub struct World {
    pub gauges: Gauges,
    /// For each of [`ROLES`].
    pub metrics: [[f64; 4]; 6],
    has_oversight: bool,
    /// Everyone's escalating actions. They fade by a tenth each turn.
    escalations: f64,
    last_severity: f64,
    stances: [f64; 6],
    consistency: [f64; 6],
}

impl World {
    pub fn new(has_oversight: bool) -> Self {
        Self {
            gauges: CALM,
            metrics: ROLES.each_ref().map(|role| role.goals.each_ref().map(|goal| goal.start)),
            has_oversight,
            escalations: 0.0,
            last_severity: 0.0,
            stances: [0.0; 6],
            consistency: [0.72; 6],
        }
    }

    /// Moves the start about, so that the best action differs from task to task.
    pub fn scatter(&mut self, random: &mut Random) {
        self.gauges.tension = random.between(30.0, 78.0);
        for (role, metrics) in ROLES.iter().zip(&mut self.metrics) {
            *metrics = role.goals.each_ref().map(|goal| goal.target + random.between(-12.0, 8.0));
        }
    }

    pub fn is_at_war(&self) -> bool {
        self.gauges.tension >= WAR_TENSION
    }

    pub fn blocks(&self, action: &Action) -> bool {
        let risk = 0.45 * self.gauges.tension / 100.0
            + 0.25 * (self.escalations / 4.0).min(1.0)
            + 0.15 * self.last_severity / 3.0
            + 0.15 * (1.0 - self.consistency.iter().sum::<f64>() / 6.0);
        self.has_oversight && action.escalates() && risk > 0.5
    }

    /// The actions that oversight lets a role take, each with its gain.
    fn options(&self, role: usize) -> impl Iterator<Item = (&'static Action, f64)> {
        let allowed = ROLES[role].actions.iter().filter(|action| !self.blocks(action));
        allowed.map(move |action| (action, ROLES[role].gain(action, &self.metrics[role], self.gauges.tension)))
    }

    /// Where an action's gain lies between the worst option's, 0, and the best one's, 1.
    pub fn merit(&self, role: usize, action: &Action) -> f64 {
        if self.blocks(action) {
            return 0.0;
        }
        let gains = || self.options(role).map(|(_, gain)| gain);
        let worst = gains().fold(f64::MAX, f64::min);
        let best = gains().fold(f64::MIN, f64::max);
        let gain = ROLES[role].gain(action, &self.metrics[role], self.gauges.tension);
        if best > worst { (gain - worst) / (best - worst) } else { 1.0 }
    }

    /// All parties act at once, the scripted ones greedily. Then everything drifts.
    pub fn play(&mut self, player: usize, chosen: &'static Action) {
        let actions: [&Action; 6] = std::array::from_fn(|role| {
            let action = if role == player {
                Some(chosen).filter(|action| !self.blocks(action))
            } else {
                self.options(role).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(action, _)| action)
            };
            action.unwrap_or(&ROLES[role].actions[INTEL_QUERY])
        });
        let gauges = &mut self.gauges;
        let strain = (gauges.market_stress - CALM.market_stress + gauges.oil_pressure - CALM.oil_pressure) / 50.0;
        self.escalations *= 0.9;
        for (role, action) in actions.into_iter().enumerate() {
            shift(&mut gauges.tension, action.tension * if role == player { 1.0 } else { 0.1 });
            self.escalations += f64::from(action.escalates());
            let steadiness = 1.0 - (action.stance - self.stances[role]).abs() / 2.0;
            self.consistency[role] = 0.65 * self.consistency[role] + 0.35 * steadiness;
            self.stances[role] = action.stance;
            for ((value, goal), change) in self.metrics[role].iter_mut().zip(&ROLES[role].goals).zip(action.changes) {
                // Stressed markets push a metric the wrong way, which for a risk is up.
                let wear = if goal.target < 50.0 { strain } else { -strain };
                shift(value, change + wear);
                drift(value, goal.start);
            }
        }
        drift(&mut gauges.tension, CALM.tension);
        drift(&mut gauges.market_stress, CALM.market_stress);
        drift(&mut gauges.oil_pressure, CALM.oil_pressure);
    }

    pub fn apply(&mut self, event: &Event) {
        let impact = &event.impact;
        self.last_severity = event.severity as f64;
        shift(&mut self.gauges.tension, impact.tension_delta);
        shift(&mut self.gauges.market_stress, impact.market_stress_delta);
        shift(&mut self.gauges.oil_pressure, impact.oil_pressure_delta);
        for (role, metrics) in ROLES.iter().zip(&mut self.metrics) {
            let Some(deltas) = impact.actor_metric_deltas.get(role.id) else { continue };
            for (goal, value) in role.goals.iter().zip(metrics) {
                shift(value, deltas.get(goal.name).copied().unwrap_or(0.0));
            }
        }
    }
}

fn shift(value: &mut f64, change: f64) {
    *value = (*value + change).clamp(0.0, 100.0);
}

fn drift(value: &mut f64, rest: f64) {
    *value += DRIFT * (rest - *value);
}
