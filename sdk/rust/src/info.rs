/// What a plugin tells the engine at load. Its name and version come from its `Cargo.toml`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Info {
    pub(crate) columns: Vec<String>,
    pub(crate) groupwise: bool,
    pub(crate) reusable: bool,
    pub(crate) tasks: bool,
    pub(crate) only_tasks: bool,
    pub(crate) demonstrations: bool,
    pub(crate) files: bool,
    pub(crate) models: bool,
    pub(crate) http: bool,
}

impl Info {
    /// A plugin that needs no grant, brings no tasks, and gets a fresh instance for each rollout.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the dataset's columns that the plugin reads, for the engine's messages.
    #[must_use]
    pub fn with_columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.columns = names.into_iter().map(Into::into).collect();
        self
    }

    /// The plugin brings tasks, through its `task_count` and `task`.
    #[must_use]
    pub fn with_tasks(self) -> Self {
        Self { tasks: true, ..self }
    }

    /// The plugin brings tasks, and leaves scoring to others. Its `score` is never called.
    #[must_use]
    pub fn only_tasks(self) -> Self {
        Self { tasks: true, only_tasks: true, ..self }
    }

    /// The plugin gives an expert's replies, through its `demonstrate`.
    #[must_use]
    pub fn with_demonstrations(self) -> Self {
        Self { demonstrations: true, ..self }
    }

    /// [`Plugin::score_group`](crate::Plugin::score_group) gets all the rollouts of a group in one call.
    #[must_use]
    pub fn groupwise(self) -> Self {
        Self { groupwise: true, ..self }
    }

    /// The engine may keep an instance of a reward for many calls, where making one is costly. A score must then not
    /// depend on the calls before it.
    #[must_use]
    pub fn reusable(self) -> Self {
        Self { reusable: true, ..self }
    }

    /// The plugin uses [`files`](crate::files), so a missing grant is reported at load.
    #[must_use]
    pub fn needs_files(self) -> Self {
        Self { files: true, ..self }
    }

    /// The plugin uses [`models`](crate::models), so a missing grant is reported at load.
    #[must_use]
    pub fn needs_models(self) -> Self {
        Self { models: true, ..self }
    }

    /// The plugin uses [`http`](crate::http), so a missing grant is reported at load.
    #[must_use]
    pub fn needs_http(self) -> Self {
        Self { http: true, ..self }
    }
}
