//! Reads and tokenises the examples of `sft.data`, and holds some out, before any weight is fetched.

use std::collections::HashSet;
use std::path::Path;

use rayon::prelude::*;
use rollout_sandbox::printable;
use sha2::{Digest, Sha256};

use super::prompts::{thread_pool, unshown_tools};
use crate::config::{LongPrompts, Settings, SftSettings};
use crate::data::chat::tools_of;
use crate::data::prompt::without_system;
use crate::data::{Example, ExampleReader, Replies};
use crate::events::{Event, Subscribers};
use crate::model::examples::TokenizedExample;
use crate::model::loading::Model;
use crate::model::tokenize::shortened;
use crate::tasks::examples::{ExampleTokens, Examples};
use crate::tasks::held_out::held_out_index;
use crate::tasks::repeats::{TaskKey, TrainedOn};
use crate::types::Task;
use crate::{Error, Result};

/// A bad row ends the check within this many more.
const BATCH: usize = 1024;

/// The examples of a run, with what its folder records of them.
pub(crate) struct Supervision {
    pub examples: Examples,
    pub trained_on: TrainedOn,
    /// How many rows or demonstrations are of no use.
    pub left_out: usize,
}

pub(super) struct ExampleFiles<'a> {
    pub settings: &'a Settings,
    pub sft: &'a SftSettings,
    pub model: &'a Model,
    /// The digests of the prompts of GRPO's held-out tasks.
    pub reserved: HashSet<u64>,
    /// By the runs that the weights start from.
    pub trained: &'a TrainedOn,
}

struct ExampleRow {
    id: String,
    tokens: ExampleTokens,
    too_long: Option<usize>,
    /// Of all that comes before the last reply. Rows that share it are held out together.
    key: u64,
    is_reserved: bool,
    was_trained: bool,
    digests: Vec<u64>,
}

impl ExampleFiles<'_> {
    /// Also gives a hash of all that was read.
    pub fn check(&self, data: &Path, subscribers: &mut Subscribers) -> Result<(Supervision, String)> {
        let mut hash = Sha256::new();
        let (mut rows, left_out) = self.usable_rows(data, &self.sft.data_split, &mut hash, subscribers)?;
        let most = self.sft.eval_examples.unwrap_or(self.settings.eval.eval_tasks);
        let (held_out, taken) = match self.settings.sft_eval_data() {
            Some(source) => {
                let (given, _) = self.usable_rows(source, &self.settings.eval.eval_split, &mut hash, subscribers)?;
                (spread_over(&given, most), given.iter().map(|row| row.key).collect())
            }
            None => self.share_of(&rows, most),
        };
        let count = rows.len();
        rows.retain(|row| !row.is_reserved && !taken.contains(&row.key));
        if rows.is_empty() {
            let problem = format!("every example in {} repeats a held-out prompt, so none is left", data.display());
            return Err(Error::bad_data(problem).with_setting("sft.data"));
        }
        let own_held_out = if self.settings.sft_eval_data().is_some() { 0 } else { taken.len() };
        let repeats = match count - rows.len() - own_held_out {
            0 => String::new(),
            repeats => format!("; {repeats} repeat a held-out prompt, and are not trained on"),
        };
        subscribers.emit(&Event::Note(&format!(
            "{} supervised examples from {}; {} held out for the loss{repeats}",
            rows.len(),
            data.display(),
            held_out.len()
        )));
        let trained_on = Vec::from_iter(rows.iter().flat_map(|row| row.digests.iter().copied())).into();
        let training = rows.into_iter().map(|row| row.tokens).collect();
        let examples = Examples::new(training, held_out, self.sft, self.settings.seed);
        Ok((Supervision { examples, trained_on, left_out }, format!("{:x}", hash.finalize())))
    }

    /// Those that are kept from training anyway, and then others up to `eval_share`. Also gives their keys.
    fn share_of(&self, rows: &[ExampleRow], most: usize) -> (Vec<ExampleTokens>, HashSet<u64>) {
        let count_keys =
            |rows: &mut dyn Iterator<Item = &ExampleRow>| HashSet::<u64>::from_iter(rows.map(|it| it.key)).len();
        let reserved = || rows.iter().filter(|row| row.is_reserved);
        let keys = count_keys(&mut rows.iter());
        let share = ((self.settings.eval.eval_share * keys as f64).round() as usize).min(keys - 1);
        let wanted = share.max(count_keys(&mut reserved())).min(most);
        let mut taken = HashSet::new();
        let chosen = reserved().chain(in_held_out_order(rows)).filter(|row| taken.insert(row.key)).take(wanted);
        // These still stay out of training, so that a branch has its parent's examples.
        (chosen.filter(|row| !row.was_trained).map(|row| row.tokens.clone()).collect(), taken)
    }

    /// Also gives how many others there were.
    fn usable_rows(
        &self,
        source: &Path,
        split: &str,
        hash: &mut Sha256,
        subscribers: &mut Subscribers,
    ) -> Result<(Vec<ExampleRow>, usize)> {
        let mut rows = self.read(source, split, subscribers)?;
        let count = rows.len();
        for segment in rows.iter().flat_map(|row| &row.tokens) {
            hash.update(serde_json::to_vec(&(&segment.ids, &segment.mask)).expect("numbers have a text"));
        }
        let limit = self.max_length();
        let long = rows.iter().filter(|row| row.too_long.is_some()).count();
        if let Some((first, length)) = rows.iter().find_map(|row| Some((&row.id, row.too_long?))) {
            let length = self.model.length_text(length);
            let first = printable(first);
            let problem =
                format!("{long} of {count} examples have more than {limit} tokens, such as {first} ({length})");
            let fate = match self.settings.dataset.long_prompts {
                LongPrompts::Drop => "They are dropped",
                LongPrompts::Truncate => "Only their replies that end within that are trained on",
                _ => {
                    let raise = if limit < self.model.positions() { "Raise `sft.max_length`" } else { "Shorten them" };
                    let problem = format!(r#"{problem}. {raise}, or set `long_prompts` to "drop" or "truncate""#);
                    return Err(Error::bad_data(problem).with_settings(["sft.max_length", "long_prompts"]));
                }
            };
            subscribers.warn(&[format!("{problem}. {fate}")]);
        }
        let mut silent = rows.iter().filter(|row| row.tokens.is_empty() && row.too_long.is_none());
        if let Some(first) = silent.next() {
            let first = printable(&first.id);
            let silent = 1 + silent.count();
            subscribers.warn(&[format!(
                "{silent} of {count} examples have no reply of the assistant's, and are left out, such as {first}"
            )]);
        }
        let drops_long = self.settings.dataset.long_prompts == LongPrompts::Drop;
        rows.retain(|row| !(row.tokens.is_empty() || drops_long && row.too_long.is_some()));
        if rows.is_empty() {
            return Err(Error::bad_data(format!("{} has no example to train on", source.display())).with_path(source));
        }
        let left_out = count - rows.len();
        Ok((rows, left_out))
    }

    fn read(&self, source: &Path, split: &str, subscribers: &mut Subscribers) -> Result<Vec<ExampleRow>> {
        let pool = thread_pool(self.settings)?;
        let mut rows = Vec::new();
        let mut tokenize = |batch: &mut Vec<Example>| {
            let done: Vec<Result<ExampleRow>> = pool.install(|| batch.par_drain(..).map(|it| self.row(it)).collect());
            done.into_iter().try_for_each(|row| row.map(|row| rows.push(row)))
        };
        let mut batch = Vec::new();
        let mut with_tools = None;
        let reader = ExampleReader { dataset: &self.settings.dataset, sft: self.sft, named: &[] };
        reader.read(source, split, Replies::Required, &mut |example| {
            if with_tools.is_none() && !tools_of(&example.task).is_empty() {
                with_tools = Some(example.task.clone());
            }
            batch.push(example);
            if batch.len() == BATCH { tokenize(&mut batch) } else { Ok(()) }
        })?;
        tokenize(&mut batch)?;
        // It reads the example as a task, and not every good example is a good task.
        subscribers.warn(unshown_tools(with_tools, self.model).unwrap_or_default().as_slice());
        Ok(rows)
    }

    fn row(&self, example: Example) -> Result<ExampleRow> {
        let refused = |error| Error::bad_data(format!("example {}: {error}", printable(&example.task.id)));
        let TokenizedExample { segments, too_long } =
            self.model.tokenize_example(&example, self.max_length()).map_err(refused)?;
        let Example { task, opening, .. } = example;
        let mut digests = TrainedOn::digests_of_row(&task, &self.settings.dataset, None);
        // A task may be this chat's first question or its last, and its system message may come from the settings.
        for prompt in [&opening, &task.prompt].into_iter().flat_map(|prompt| [prompt.clone(), without_system(prompt)]) {
            digests.push(TaskKey::Prompt.digest(&Task::new("", prompt)));
        }
        digests.sort_unstable();
        digests.dedup();
        Ok(ExampleRow {
            key: TaskKey::Prompt.digest(&task),
            is_reserved: digests.iter().any(|digest| self.reserved.contains(digest)),
            was_trained: self.trained.contains(&task, TaskKey::Prompt),
            id: task.id,
            tokens: segments,
            too_long,
            digests,
        })
    }

    fn max_length(&self) -> usize {
        self.sft.max_length.unwrap_or(usize::MAX).min(self.model.positions())
    }
}

fn in_held_out_order(rows: &[ExampleRow]) -> impl Iterator<Item = &ExampleRow> {
    let count = rows.len() as u64;
    (0..count).map(move |nth| &rows[held_out_index(count, nth) as usize])
}

fn spread_over(rows: &[ExampleRow], most: usize) -> Vec<ExampleTokens> {
    in_held_out_order(rows).filter(|row| !row.was_trained).take(most).map(|row| row.tokens.clone()).collect()
}

/// The first example as text, with the tokens that carry the loss in brackets.
pub(super) fn show_first(examples: &Examples, model: &Model, subscribers: &mut Subscribers) -> Result<()> {
    let Some([earlier @ .., segment]) = examples.training.first().map(Vec::as_slice) else { return Ok(()) };
    let mut text = String::new();
    let mut ids = &segment.ids[..];
    for run in segment.mask.chunk_by(|a, b| a == b) {
        let piece = model.tokenizer.decode_with_special_tokens(&ids[..run.len()])?;
        text += &if run[0] { format!("⟦{piece}⟧") } else { piece };
        ids = &ids[run.len()..];
    }
    let text = printable(&shortened(&text));
    let count = segment.ids.len();
    let others = match earlier.len() {
        0 => String::new(),
        1 => "; its earlier replies are trained in another context".into(),
        others => format!("; its earlier replies are trained in {others} other contexts"),
    };
    subscribers
        .emit(&Event::Note(&format!("first example ({count} tokens{others}), with the loss on ⟦these⟧: {text}")));
    Ok(())
}
