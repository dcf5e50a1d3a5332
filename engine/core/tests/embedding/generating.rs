use std::sync::mpsc;

use rollout_engine::{Completion, ConfigBuilder, Decoding, Event, Generation, Prompt, PromptFormat, StopReason};
use tempfile::TempDir;

use crate::support::{letters, set, tiny, train, without_tasks};

fn generation(builder: &ConfigBuilder, prompt: &str) -> Generation {
    Generation::new(builder.clone().build().unwrap(), prompt)
}

#[test]
fn greedy_decoding_gives_the_replies_of_a_runs_evaluations() {
    let out = TempDir::new().unwrap();
    let builder = set(letters(tiny(out.path())), &[("learning_rate", "0.1"), ("apply_chat_template", "false")]);
    let (summary, heard) = train(builder.clone());
    summary.unwrap();
    let [[_, before], [_, after]] = &heard.evaluations[..] else { panic!("there are two evaluations") };
    assert_ne!(before[0].completion, after[0].completion);

    let Prompt::Text(prompt) = &after[0].task.prompt else { panic!("the tasks are plain text") };
    let greedy = || generation(&builder, prompt).decoding(Decoding::Greedy);
    assert_eq!(greedy().run().unwrap().text, before[0].completion);
    assert_eq!(greedy().adapter(out.path()).run().unwrap().text, after[0].completion);
}

#[test]
fn sampling_follows_the_seed_and_tells_when_it_was_cut_off() {
    let sample = |seed| generation(&set(without_tasks("unused".as_ref()), &[("seed", seed)]), "Hello").run().unwrap();
    let first: Completion = sample("1");
    assert_eq!(first, sample("1"));
    assert_ne!(first.text, sample("2").text);
    assert_eq!(first.stop_reason, StopReason::Length);
    assert_eq!(first.tokens, 8);
}

#[test]
fn only_a_templated_prompt_goes_through_the_template() {
    let builder = set(without_tasks("unused".as_ref()), &[("prompt_template", "Answer this: {{ question }}")]);
    let is_noted = |prompt_format| {
        let (sender, notes) = mpsc::channel();
        let generation = generation(&builder, "Why?").prompt_format(prompt_format).subscribe(move |event| {
            if let Event::Note(note) = event {
                sender.send(note.to_string()).unwrap();
            }
        });
        generation.run().unwrap();
        notes.try_iter().any(|note| note == "the prompt goes through `prompt_template`")
    };
    assert!(is_noted(PromptFormat::Templated));
    assert!(!is_noted(PromptFormat::Raw));
}
