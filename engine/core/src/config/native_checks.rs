//! The checks on the embedding program's own code and tasks, and the choice among its environments.

use std::sync::Arc;

use super::native::EnvironmentFactory;
use super::settings::Settings;

impl Settings {
    /// The program's own environment, if `env` names one.
    pub(crate) fn native_environment(&self) -> Option<&(String, Arc<EnvironmentFactory>)> {
        self.native.environments.iter().find(|(name, _)| Some(name) == self.environment.env.as_ref())
    }

    pub(super) fn check_native(&self) -> Result<(), String> {
        let names = self.native.names();
        for (index, name) in names.iter().enumerate() {
            let is_reward = index < self.native.rewards.len();
            // Metrics are named REWARD/METRIC, and an `env` with a colon is an address.
            let forbidden = if is_reward { "/\"" } else { "/\":?" };
            if name.is_empty()
                || name.contains(|character: char| character.is_control() || forbidden.contains(character))
            {
                return Err(match is_reward {
                    true => format!("{name:?} cannot name a reward. Give a word without slashes or quotes"),
                    false => format!("{name:?} cannot name an environment. Give a word without punctuation"),
                });
            }
            if names[..index].contains(name) {
                let what = if is_reward { "rewards" } else { "rewards or environments" };
                return Err(format!("two native {what} are named `{name}`. Rename one"));
            }
        }
        match &self.native.tasks {
            Some(tasks) if tasks.is_empty() => Err("the list of tasks is empty. Give at least one".into()),
            Some(_) if self.dataset.data.is_some() => {
                Err("both a list of tasks and `data` are given. Leave one out".into())
            }
            Some(_) if self.dataset.prompt_template.is_some() => Err(
                "`prompt_template` makes prompts from the rows of a file, and a list of tasks has its own. Unset it"
                    .into(),
            ),
            _ => Ok(()),
        }
    }

    /// Sets `env` to the program's environment, so that a run records which one it plays, and resumes with no other.
    pub(super) fn choose_native_environment(&mut self) -> Result<(), String> {
        let names = self.native.environments.iter().map(|(name, _)| name);
        let is_enabled = |name: &&String| self.plugins.get(*name).is_none_or(|settings| settings.enabled);
        let (enabled, disabled): (Vec<_>, Vec<_>) = names.partition(is_enabled);
        match (&self.environment.env, &enabled[..]) {
            (Some(name), _) if disabled.contains(&name) => {
                return Err(format!("`env` names `{name}`, which is switched off"));
            }
            (Some(_), _) | (None, []) => {}
            (None, [only]) => self.environment.env = Some(String::clone(only)),
            (None, _) => {
                return Err("the program gives several environments. Set `env` to the name of the one to play".into());
            }
        }
        Ok(())
    }
}
