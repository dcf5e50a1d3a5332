//! The library's remedies, in terms of flags and commands.

use rollout_engine::{Error, Remedy};

use crate::settings::DEFAULT_FILE;

/// An error and its causes, as `{error:#}` gives them.
pub fn describe(error: &anyhow::Error) -> String {
    let describe = |cause: &(dyn std::error::Error + 'static)| match cause.downcast_ref().and_then(Error::diagnostic) {
        Some(diagnostic) => diagnostic.render(phrase),
        None => cause.to_string(),
    };
    error.chain().map(describe).collect::<Vec<_>>().join(": ")
}

pub fn sentence(remedies: &[Remedy]) -> String {
    Remedy::sentence(remedies, phrase)
}

fn phrase(remedy: &Remedy) -> String {
    match remedy {
        Remedy::Set { key, value, .. } => set(key, value),
        Remedy::AddPlugin => "add one to --plugins".into(),
        Remedy::ListPluginFolder { folder, .. } => {
            format!("give --plugins the folder {}, and a run takes in new files", folder.display())
        }
        Remedy::ChooseEnvironment => "pick one with --env NAME".into(),
        Remedy::GiveData => "give tasks with --data FILE".into(),
        Remedy::GiveExamples => "give examples with `engine sft --data FILE`, or as `data` under [sft]".into(),
        Remedy::GiveEvalData => "evaluate the rows of a file with --file".into(),
        Remedy::IncludeTrainedTasks => "pass --include-trained".into(),
        Remedy::ChangeOutputDir => "choose another folder with --out".into(),
        Remedy::Resume => "leave out --from to resume that run".into(),
        Remedy::RaiseMaxSteps => "pass a larger --steps to train on".into(),
        Remedy::StartFresh => "pass --fresh to move the run aside and start over".into(),
        Remedy::Branch { checkpoint, .. } => {
            let checkpoint = checkpoint.as_deref().unwrap_or("CHECKPOINT".as_ref()).display();
            format!("branch into another folder with --from {checkpoint} --out DIR")
        }
        Remedy::StartFromAdapter { adapter, .. } => {
            format!("start a new run with --set adapter={} and another --out", adapter.display())
        }
        Remedy::Evaluate => "score its result with `engine eval`".into(),
        Remedy::MergeAdapter => "merge the adapter with `engine export`, and use that as the model".into(),
        Remedy::UseAsModel { model, .. } => format!("pass --model {}", model.display()),
        Remedy::GiveBaseModel => "name the base to merge into with --model".into(),
        Remedy::LeaveOutBaseModel => "leave out --model".into(),
        Remedy::ChangeDestination => "give --out another name".into(),
        other => other.to_string(),
    }
}

/// Every command needs a plugin's grants, so the settings file is the better place for one.
fn set(key: &str, value: &str) -> String {
    let flag = format!("pass --set {key}={value}");
    let (table, line) = match key.rsplit_once('.') {
        Some((table, "files")) => (table, format!("files = {value:?}")),
        Some((table, "models")) => (table, format!("models = {value}")),
        // A shell would take the quotes out of the flag.
        Some((table, "http")) => {
            return format!("to allow that, add the line `http = {value}` under [{table}] in {DEFAULT_FILE}");
        }
        _ => return flag,
    };
    format!("to allow that, add the line `{line}` under [{table}] in {DEFAULT_FILE}, or {flag}")
}
