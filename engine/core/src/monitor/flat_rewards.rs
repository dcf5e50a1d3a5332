//! Tells a model that never succeeds from a reward that cannot tell replies apart, by scoring replies of known worth.

use crate::env::source::EnvironmentSource;
use crate::reward::accounting::Accounting;
use crate::rollout::scripted::{ScriptedRollouts, TRIVIAL_REPLIES};
use crate::stats::Spread;
use crate::types::{Group, TokenizedPrompt, as_text};

/// How many of a task's columns are tried as its reply.
const COLUMNS: usize = 8;

const WARM_START: &str = "GRPO cannot teach what the model never does: add `[sft]` for a supervised warm start";
const OTHER_WAYS: &str = "or begin with easier tasks, partial credit, or a higher `temperature` or `num_generations`";
const SPLIT: &str = "The model always succeeds on some of these tasks and never on the others. If that goes on, give it \
    tasks in between, or raise `temperature` or `num_generations`";
const MEND_REWARD: &str = "More training cannot help: check that the plugins read the reply and the right columns, and that their weights are not 0";

/// What a reply of known worth earned.
pub(crate) struct Probe {
    /// Such as "the demonstration".
    name: String,
    reward: f64,
    /// Whether it is known to be right. A column that holds the answer may lack the form that the reward asks for.
    is_right: bool,
}

/// The best of the demonstration and of the task's columns as replies.
pub(crate) fn best_reply(
    scripted: &ScriptedRollouts,
    prompt: &TokenizedPrompt,
    accounting: &Accounting,
) -> Option<Probe> {
    let probe = |name: String, group: Group, is_right| {
        let reward = accounting.reward(&group.outcomes[0]).filter(|_| !group.trajectories[0].truncated)?;
        Some(Probe { name, reward, is_right })
    };
    let shown = scripted.demonstrate(prompt, 0).ok().and_then(|group| probe("the demonstration".into(), group, true));
    let columns = prompt.task.data.iter().filter_map(|(name, value)| Some((name, as_text(value)?))).take(COLUMNS);
    let columns = columns.filter_map(|(name, text)| {
        let name = format!("the column {name:?} as the reply");
        probe(name, scripted.reply(prompt, 0, &|_| text.clone()).ok()?, false)
    });
    shown.into_iter().chain(columns).reduce(|best, next| if next.reward > best.reward { next } else { best })
}

/// Why the `groups` of a step may each have had one reward, and what to do, as sentences.
pub(crate) fn explain(scripted: &ScriptedRollouts, groups: &[Group], has_varied: bool) -> String {
    let accounting = scripted.rewards.accounting();
    let scored = groups.iter().filter_map(|group| Some((group, accounting.reward(&group.outcomes[0])?)));
    let Some((group, reward)) = scored.clone().min_by(|a, b| a.1.total_cmp(&b.1)) else { return String::new() };
    let range = accounting.reward_range(&group.outcomes[0]);
    // A server's episodes cost its sessions, and what it pays for them would change how later ones are judged.
    let is_remote = matches!(scripted.rewards.environment(), Some(EnvironmentSource::Remote(_)));
    let prompt = scripted.model.tokenize((*group.task).clone()).ok().filter(|_| !is_remote);
    let best = prompt.as_ref().and_then(|prompt| best_reply(scripted, prompt, &accounting));
    let trivial = prompt.iter().flat_map(|prompt| {
        let rewards = TRIVIAL_REPLIES.map(|(_, replier)| scripted.reply(prompt, 0, replier).ok());
        rewards.into_iter().flatten().filter_map(|group| accounting.reward(&group.outcomes[0]))
    });
    let trivial = Spread::of(trivial);
    let is_like_trivial = trivial.as_ref().is_some_and(|of| of.min == reward && of.max == reward);

    let pays_all_alike = is_like_trivial && best.as_ref().is_some_and(|best| best.is_right && best.reward == reward);
    let is_split = reward < range.high && scored.clone().any(|(_, other)| other >= range.high);

    match best {
        _ if is_split && !pays_all_alike => SPLIT.into(),
        Some(best) if best.reward > reward => format!(
            "The reward tells replies apart, but the model never succeeds: it earns {reward:.3} where {} earns {:.3}. {}",
            best.name,
            best.reward,
            to_succeed(scripted)
        ),
        _ if pays_all_alike && !has_varied => format!(
            "The reward cannot tell replies apart: an empty reply and the demonstration earn {reward:.3} too. {MEND_REWARD}"
        ),
        _ if is_like_trivial && !has_varied && reward > range.low.max(0.0) => {
            format!("The reward cannot tell replies apart: an empty reply earns {reward:.3} too. {MEND_REWARD}")
        }
        _ if !is_like_trivial && reward >= range.high => {
            "The model has the best known reward on these tasks, so they are too easy for it: give it harder ones"
                .into()
        }
        _ if has_varied || trivial.is_some_and(|of| of.min != reward || of.max != reward) => format!(
            "The reward tells replies apart, but the model never succeeds in finding a better one. {}",
            to_succeed(scripted)
        ),
        _ => undecided(reward, scripted),
    }
}

/// For a dry run, which has no model to ask: what flat rewards would mean. True if that deserves a warning.
pub(crate) fn foresee(
    scripted: &ScriptedRollouts,
    trivial: &Spread,
    best: Option<&Probe>,
    lowest: f64,
) -> (String, bool) {
    let reward = trivial.max;
    let if_flat = format!(
        "So flat rewards in a run would mean that the model never succeeds. In that case: {}",
        to_succeed(scripted)
    );
    match best {
        Some(Probe { name, reward: better, .. }) if *better > trivial.mean => {
            (format!("the reward tells replies apart: {name} earns {better:.3}. {if_flat}"), false)
        }
        _ if trivial.min < trivial.max => (format!("the reward tells the trivial replies apart. {if_flat}"), false),
        Some(Probe { is_right: true, reward: shown, .. }) => (
            format!(
                "the reward cannot tell replies apart: the demonstration earns {shown:.3}, and every trivial reply \
                 {reward:.3}. {MEND_REWARD}"
            ),
            true,
        ),
        _ if reward > lowest.max(0.0) => {
            (format!("the reward cannot tell replies apart: all that were tried earn {reward:.3}. {MEND_REWARD}"), true)
        }
        _ => (format!("no right reply is known. {}", undecided(reward, scripted)), false),
    }
}

impl Probe {
    /// Of two tasks' probes, the one that says more for the reward.
    pub fn better(self, other: Self) -> Self {
        if (other.reward, other.is_right) > (self.reward, self.is_right) { other } else { self }
    }
}

fn undecided(reward: f64, scripted: &ScriptedRollouts) -> String {
    format!(
        "Every reply that was tried earns {reward:.3}, so score a right one. If that earns the same, the reward cannot \
         tell replies apart, and needs mending. If it earns more, flat rewards mean that the model never succeeds. {}",
        to_succeed(scripted)
    )
}

fn to_succeed(scripted: &ScriptedRollouts) -> String {
    let source = match scripted.experts().next() {
        Some(expert) => format!("on the demonstrations of `{}`", expert.name()),
        None => "with examples as its `data`".into(),
    };
    match scripted.settings.training.sft_steps {
        0 => format!("{WARM_START} {source}, {OTHER_WAYS}"),
        _ => format!("Start afresh with a longer warm start (`sft.steps`), {OTHER_WAYS}"),
    }
}
