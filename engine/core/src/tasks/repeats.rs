//! When two tasks are the same one, and which tasks a model has been trained on.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::config::DatasetSettings;
use crate::data::PackedTask;
use crate::env::source::EnvironmentSource;
use crate::types::{JsonObject, Prompt, Task};

/// An environment's rows with fewer different prompts hold only its instructions there, and the task in their data.
const FEW_PROMPTS: usize = 5;

/// What tells tasks apart.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum TaskKey {
    /// Or the data, of a task that has no prompt.
    #[default]
    Prompt,
    PromptAndData,
    /// For an environment whose tasks are all alike, so that only the seed makes its episodes differ.
    Id,
}

impl TaskKey {
    pub fn of_environment_rows(rows: &[PackedTask]) -> Self {
        let mut prompts = HashSet::new();
        let mut digests = rows.iter().map(|row| hash(turns(&row.unpack_without_data().prompt)));
        let has_many = digests.any(|digest| prompts.insert(digest) && prompts.len() == FEW_PROMPTS);
        if has_many { Self::Prompt } else { Self::of_environment_tasks(rows.iter().map(PackedTask::unpack)) }
    }

    /// Tasks that an environment makes have no columns but those that it needs.
    pub fn of_environment_tasks(tasks: impl ExactSizeIterator<Item = Task>) -> Self {
        let count = tasks.len();
        let mut digests = tasks.map(|task| Self::PromptAndData.digest(&task));
        let first = digests.next();
        if count > 1 && digests.all(|digest| Some(digest) == first) { Self::Id } else { Self::PromptAndData }
    }

    /// Runs store these, so they must never change.
    pub fn digest(self, task: &Task) -> u64 {
        hash(match self {
            Self::Id => json!({"id": task.id, "data": task.data}),
            _ if self.is_by_prompt(task) => turns(&task.prompt),
            _ => json!({"prompt": turns(&task.prompt), "level": task.level, "data": task.data}),
        })
    }

    /// The same, without unpacking data that has no part in it.
    pub fn digest_of_row(self, row: &PackedTask) -> u64 {
        let bare = row.unpack_without_data();
        if self.is_by_prompt(&bare) { self.digest(&bare) } else { self.digest(&row.unpack()) }
    }

    fn is_by_prompt(self, task: &Task) -> bool {
        self == Self::Prompt && task.prompt != Prompt::Text(String::new())
    }
}

/// A string is the same as a user's message, and white space around either does not count.
fn turns(prompt: &Prompt) -> Value {
    match prompt {
        Prompt::Text(text) => json!([["user", text.trim(), {}]]),
        Prompt::Chat(messages) => messages.iter().map(|it| json!([it.role, it.content.trim(), it.extra])).collect(),
        other => json!(other),
    }
}

fn row_digest(columns: &JsonObject) -> u64 {
    hash(json!({"row": columns}))
}

fn hash(mut value: Value) -> u64 {
    value.sort_all_objects();
    let digest = Sha256::digest(value.to_string());
    u64::from_be_bytes(std::array::from_fn(|index| digest[index]))
}

/// Digests of tasks, under each way in which one may be met again.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(from = "Vec<u64>")]
pub(crate) struct TrainedOn(BTreeSet<u64>);

/// Building the set at once is several times faster than inserting millions of digests.
impl From<Vec<u64>> for TrainedOn {
    fn from(digests: Vec<u64>) -> Self {
        Self(BTreeSet::from_iter(digests))
    }
}

impl TrainedOn {
    pub fn of_rows<'a>(
        rows: impl Iterator<Item = &'a PackedTask>,
        dataset: &DatasetSettings,
        environment: Option<&EnvironmentSource>,
    ) -> Self {
        Vec::from_iter(rows.flat_map(|row| Self::digests_of_row(&row.unpack(), dataset, environment))).into()
    }

    pub fn digests_of_row(row: &Task, dataset: &DatasetSettings, environment: Option<&EnvironmentSource>) -> Vec<u64> {
        let mut digests = vec![TaskKey::Prompt.digest(row)];
        if environment.is_some() {
            digests.extend([TaskKey::PromptAndData, TaskKey::Id].map(|task_key| task_key.digest(row)));
        }
        // The prompt was made from these columns, and other settings would make another.
        let is_from_columns = dataset.prompt_template.is_some() || row.data.contains_key(&dataset.prompt_column);
        if is_from_columns && !row.data.is_empty() {
            digests.push(row_digest(&row.data));
        }
        digests
    }

    pub fn add_task(&mut self, task: &Task) {
        self.0.extend([TaskKey::Prompt, TaskKey::PromptAndData, TaskKey::Id].map(|task_key| task_key.digest(task)));
    }

    /// For a task as `samples.jsonl` has it: `system_prompt` may have been added, or an environment's opening put in.
    pub fn add_sampled(&mut self, mut task: Task, prompt_column: &str) {
        self.0.insert(TaskKey::Id.digest(&task));
        // Format 1 took the prompt's text out of the columns, and a template would make another prompt of them.
        let text = match &task.prompt {
            Prompt::Text(text) => Some(text),
            Prompt::Chat(messages) => messages.last().map(|message| &message.content),
            _ => None,
        };
        let mut row = task.data.clone();
        row.entry(prompt_column).or_insert(json!(text));
        self.0.insert(row_digest(&row));
        let mut prompts = vec![task.prompt.clone(), Prompt::Text(String::new())];
        if let Prompt::Chat(messages) = &task.prompt
            && let [first, rest @ ..] = &messages[..]
            && first.role == "system"
        {
            prompts.push(Prompt::Chat(rest.to_vec()));
        }
        for prompt in prompts {
            task.prompt = prompt;
            self.0.extend([TaskKey::Prompt, TaskKey::PromptAndData].map(|task_key| task_key.digest(&task)));
        }
    }

    pub fn merge(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, task: &Task, task_key: TaskKey) -> bool {
        !self.is_empty() && (self.0.contains(&task_key.digest(task)) || self.0.contains(&row_digest(&task.data)))
    }
}
