//! All that the model reads.

use rollout_plugin::Message;

use crate::episode::Episode;
use crate::event::{LONGEST_WAIT, SEVERITIES};
use crate::random::Random;
use crate::roles::ROLES;

const JOB: &str = "Each turn, act to bring your metrics (now/goal) nearer their goals and to lower a tension above 50, \
    and forecast the next event.";
const FORMAT: &str = "action=ACTION topic=TOPIC actor=PARTY target=PARTY wait=TURNS severity=SEVERITY confidence=0.5";
pub const EVENTS_HEADING: &str = "Events, oldest first:";

impl Episode {
    /// The rules, the recent events and the present state: enough to play with no earlier context.
    pub fn briefing(&self) -> Vec<Message> {
        let role = &ROLES[self.role];
        let timeline = &self.timeline;
        let name = if timeline.fictional { role.fictional } else { role.id };
        let mut lines = vec![
            format!("You advise {name} in a crisis. {JOB}"),
            format!("Topics: {}", timeline.topics().join(", ")),
            format!("Parties: {}", timeline.parties().join(", ")),
            format!("Severities: {}", SEVERITIES.join(", ")),
            format!(
                "wait is the turns until the event, 1 to {LONGEST_WAIT}. confidence is the chance that your topic is right."
            ),
        ];
        if !timeline.fictional {
            lines.push(format!("A turn lasts {} minutes.", timeline.turn_seconds / 60));
        }
        for (field, usual) in [("actor", &timeline.usual_actors), ("target", &timeline.usual_targets)] {
            if !usual.is_empty() {
                lines.push(format!("As {field}, these count only if the event has no other: {}", usual.join(", ")));
            }
        }
        lines.push(format!("Reply in one line:\n{FORMAT}\n\n{EVENTS_HEADING}"));
        let seen = timeline.past().len();
        lines.extend((seen.saturating_sub(self.history)..seen).map(|index| self.event_line(index)));
        lines.push(self.state_lines());
        vec![Message::user(lines.join("\n"))]
    }

    /// What happened in the turn just played.
    pub fn update(&self, was_valid: bool, was_blocked: bool) -> String {
        let reminder = if was_valid { String::new() } else { format!("Reply with a legal action, as:\n{FORMAT}\n") };
        let veto = if was_blocked { "Oversight replaced your action with intel_query.\n" } else { "" };
        format!("{reminder}{veto}{}\n{}", self.event_line(self.timeline.past().len() - 1), self.state_lines())
    }

    /// Has the form of a reply, so that a small model can copy from it.
    fn event_line(&self, index: usize) -> String {
        let event = &self.timeline.past()[index];
        let wait = self.timeline.wait_before(index).map(|wait| format!(" wait={wait}")).unwrap_or_default();
        let summary = if event.summary.is_empty() { String::new() } else { format!(" | {}", event.summary) };
        let actors = event.actors.join(",");
        let targets = event.targets.join(",");
        let severity = SEVERITIES[event.severity];
        format!("- topic={} actor={actors} target={targets}{wait} severity={severity}{summary}", event.topic)
    }

    fn state_lines(&self) -> String {
        let mut random = Random::new([self.seed, self.played as u64]);
        let blur = f64::from(self.stage.is_partial());
        let mut seen = |value: f64, noise: f64| (value + blur * random.between(-noise, noise)).clamp(0.0, 100.0);
        let role = &ROLES[self.role];
        let gauges = &self.world.gauges;
        let metrics = role.goals.iter().zip(self.world.metrics[self.role]).map(|(goal, value)| {
            let name = if self.timeline.fictional { goal.fictional_name() } else { goal.name };
            format!("{name} {:.0}/{}", seen(value, 2.0), goal.target)
        });
        let metrics = metrics.collect::<Vec<_>>().join(", ");
        let [tension, market, oil] = [gauges.tension, gauges.market_stress, gauges.oil_pressure].map(|v| seen(v, 4.0));
        let allowed = role.actions.iter().filter(|action| !self.world.blocks(action)).map(|action| action.name);
        let actions = allowed.collect::<Vec<_>>().join(", ");
        format!("World: tension {tension:.0}, market {market:.0}, oil {oil:.0}\nMetrics: {metrics}\nActions: {actions}")
    }
}
