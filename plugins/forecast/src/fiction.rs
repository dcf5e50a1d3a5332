//! Generated timelines. Whoever was last targeted acts next, and every other field steps round a cycle of its own.

use crate::event::{DAY, Event, Impact, LONGEST_WAIT, SEVERITIES, TOPICS};
use crate::random::Random;
use crate::roles::ROLES;

/// Oversight takes no part in events.
pub const PARTIES: usize = 5;

/// Cycles differ in length, so that no fixed lag predicts them.
const SHORTEST_CYCLE: usize = 3;

pub struct Level {
    longest_cycle: usize,
    /// How often a field jumps to a random place in its cycle. It goes on from there, which defeats long lags.
    surprise: f64,
    /// How many events the opening shows.
    pub history: usize,
}

static LEVELS: [Level; 3] = [
    Level { longest_cycle: 5, surprise: 0.05, history: 7 },
    Level { longest_cycle: 6, surprise: 0.1, history: 9 },
    Level { longest_cycle: 7, surprise: 0.15, history: 11 },
];

impl Level {
    pub fn find(number: usize) -> Result<&'static Self, String> {
        LEVELS.get(number.wrapping_sub(1)).ok_or_else(|| format!("there is no `level` {number}: use 1, 2 or 3"))
    }

    /// The cycles of topics, targets, severities and waits.
    pub fn cycles(&self, timeline: u64) -> [Vec<usize>; 4] {
        let mut random = Random::new([timeline, 0]);
        [TOPICS.len(), PARTIES, SEVERITIES.len(), LONGEST_WAIT].map(|choices| {
            let length = SHORTEST_CYCLE + random.below(self.longest_cycle.min(choices) + 1 - SHORTEST_CYCLE);
            random.distinct(length, choices)
        })
    }

    /// A timeline of one split. The cycles alone decide the split, whatever their phase and the level, so training
    /// never shows a held-out pattern.
    pub fn pick(&self, held_out: bool, index: u64) -> u64 {
        let mut random = Random::new([u64::from(held_out), index, self.longest_cycle as u64]);
        loop {
            // Small enough for a JSON number in any language.
            let timeline = random.bits() >> 12;
            let members = self.cycles(timeline).map(|cycle| cycle.iter().map(|member| 1 << member).sum());
            if (Random::new(members).below(5) == 0) == held_out {
                return timeline;
            }
        }
    }

    pub fn events(&self, timeline: u64, count: usize) -> Vec<Event> {
        let cycles = self.cycles(timeline);
        let mut places = cycles.each_ref().map(|cycle| cycle.len() - 1);
        let mut random = Random::new([timeline, 1]);
        let mut seconds = 0;
        let mut last_target = cycles[1][places[1]];
        let event = |_| {
            let mut usually =
                |usual, choices| if random.between(0.0, 1.0) < self.surprise { random.below(choices) } else { usual };
            let [topic, target, severity, wait] = std::array::from_fn(|field| {
                let cycle = &cycles[field];
                places[field] = usually((places[field] + 1) % cycle.len(), cycle.len());
                cycle[places[field]]
            });
            let mut actor = usually(last_target, PARTIES);
            seconds += DAY * (1 + wait as i64);
            if actor == target {
                actor = (target + 1 + random.below(PARTIES - 1)) % PARTIES;
            }
            last_target = target;
            Event {
                seconds,
                topic: TOPICS[topic].into(),
                actors: vec![ROLES[actor].fictional.into()],
                targets: vec![ROLES[target].fictional.into()],
                severity,
                summary: String::new(),
                impact: impact(topic, target, severity as f64),
            }
        };
        (0..count).map(event).collect()
    }
}

fn impact(topic: usize, target: usize, severity: f64) -> Impact {
    let role = &ROLES[target];
    let harm = [(role.goals[topic % 4].name.into(), -2.0 * (severity + 1.0))];
    let on = |topics: [&str; 2]| if topics.contains(&TOPICS[topic]) { 2.0 * severity } else { 0.0 };
    Impact {
        tension_delta: 3.0 * severity - 1.0,
        market_stress_delta: on(["market", "cyber"]),
        oil_pressure_delta: on(["shipping", "commodities"]),
        actor_metric_deltas: [(role.id.into(), harm.into())].into(),
    }
}
