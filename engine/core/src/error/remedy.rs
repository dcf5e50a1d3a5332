//! The ways out of an error, for a program to act on or to put in its own words.

use std::fmt;
use std::path::PathBuf;

/// Something that would mend an error or a warning. It displays as a clause, in the terms of this library.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Give these to [`ConfigBuilder::set`](crate::ConfigBuilder::set). A value in capitals is a placeholder.
    #[non_exhaustive]
    Set { key: String, value: String },
    /// Add a plugin of the kind that is missing to `plugin_paths`.
    AddPlugin,
    /// List this folder in `plugin_paths`, in place of the files in it.
    #[non_exhaustive]
    ListPluginFolder { folder: PathBuf },
    /// Name one of the environments as `env`.
    ChooseEnvironment,
    /// Give the tasks as `data`.
    GiveData,
    /// Give supervised examples as `sft.data`.
    GiveExamples,
    /// Evaluate the whole of a file, given as `eval_data`.
    GiveEvalData,
    /// Evaluate the tasks that the model was trained on too.
    IncludeTrainedTasks,
    /// Choose another `output_dir`.
    ChangeOutputDir,
    /// Put back the setting, the model or the data that has changed since the run began.
    UndoChange,
    /// Resume the run in the folder, and do not branch into it.
    Resume,
    /// Raise `max_steps`.
    RaiseMaxSteps,
    /// Move the run aside and start over, with `Training::fresh`.
    StartFresh,
    /// Go on in another `output_dir`, with `Training::branch_from`.
    #[non_exhaustive]
    Branch {
        /// Where to branch from. `None` leaves the choice open.
        checkpoint: Option<PathBuf>,
    },
    /// Start a new run in another `output_dir`, with this one as its `adapter`.
    #[non_exhaustive]
    StartFromAdapter { adapter: PathBuf },
    /// Evaluate the finished run, and do not train.
    Evaluate,
    /// Export the adapter merged into its base, and use that as the `model`.
    MergeAdapter,
    /// Give these weights as the `model`, and not as the `adapter`.
    #[non_exhaustive]
    UseAsModel { model: PathBuf },
    /// Name the model to merge into, with `Export::base_model`.
    GiveBaseModel,
    /// Export without `Export::base_model`.
    LeaveOutBaseModel,
    /// Write the result to another path.
    ChangeDestination,
    /// Advice that only a person can follow.
    Other(String),
}

impl Remedy {
    /// Joins alternatives into a sentence with no full stop. `phrase` gives each as a clause, as `Display` does.
    pub fn sentence(remedies: &[Self], phrase: impl Fn(&Self) -> String) -> String {
        let separator = if remedies.len() > 2 { "; or " } else { ", or " };
        let mut sentence = remedies.iter().map(phrase).collect::<Vec<_>>().join(separator);
        if let Some(initial) = sentence.get_mut(..1) {
            initial.make_ascii_uppercase();
        }
        sentence
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clause = match self {
            Self::Set { key, value } => return write!(formatter, "set `{key}` to {value}"),
            Self::AddPlugin => "add one to `plugin_paths`",
            Self::ListPluginFolder { folder } => {
                return write!(
                    formatter,
                    "list the folder {} in `plugin_paths`, and a run takes in new files",
                    folder.display()
                );
            }
            Self::ChooseEnvironment => "name one as `env`",
            Self::GiveData => "give tasks as `data`",
            Self::GiveExamples => "give a file of examples as `sft.data`",
            Self::GiveEvalData => "evaluate the rows of a file, given as `eval_data`",
            Self::IncludeTrainedTasks => "include the tasks that it was trained on",
            Self::ChangeOutputDir => "choose another `output_dir`",
            Self::UndoChange => "put that back to resume",
            Self::Resume => "resume that run without `Training::branch_from`",
            Self::RaiseMaxSteps => "raise `max_steps` to train on",
            Self::StartFresh => "move the run aside and start over with `Training::fresh`",
            Self::Branch { checkpoint: None } => "branch into another `output_dir` with `Training::branch_from`",
            Self::Branch { checkpoint: Some(checkpoint) } => {
                return write!(
                    formatter,
                    "branch from {} into another `output_dir` with `Training::branch_from`",
                    checkpoint.display()
                );
            }
            Self::StartFromAdapter { adapter } => {
                return write!(
                    formatter,
                    "start a new run in another `output_dir`, with {} as its `adapter`",
                    adapter.display()
                );
            }
            Self::Evaluate => "evaluate its result",
            Self::MergeAdapter => "export the adapter merged into its base, and use that as the `model`",
            Self::UseAsModel { model } => return write!(formatter, "give {} as the `model`", model.display()),
            Self::GiveBaseModel => "name the base to merge into with `Export::base_model`",
            Self::LeaveOutBaseModel => "leave out `Export::base_model`",
            Self::ChangeDestination => "write to another path",
            Self::Other(advice) => advice,
        };
        formatter.write_str(clause)
    }
}
