use rollout_engine::{ConfigBuilder, Prompt, RolloutSampler, Sample, Task};
use tempfile::TempDir;

use crate::support::{letter_share, letters, refused, set, task, tiny, train, without_tasks};

fn load(builder: ConfigBuilder) -> RolloutSampler {
    RolloutSampler::load(builder.build().unwrap()).unwrap()
}

fn texts(samples: &[Sample]) -> Vec<&str> {
    samples.iter().map(|sample| sample.completion.as_str()).collect()
}

#[test]
fn one_load_samples_many_times_and_writes_nothing() {
    let folder = TempDir::new().unwrap();
    let builder = letters(without_tasks(&folder.path().join("out")));
    let mut sampler = load(builder.clone());
    let tasks = [task(1), task(2)];
    let [first, second] = [(); 2].map(|()| sampler.sample(&tasks, 3).unwrap());
    let places: Vec<_> = first.iter().map(|sample| (sample.task.id.as_str(), sample.group, sample.index)).collect();
    assert_eq!(places, [("t1", 0, 0), ("t1", 0, 1), ("t1", 0, 2), ("t2", 1, 0), ("t2", 1, 1), ("t2", 1, 2)]);
    assert!(first.iter().all(|sample| sample.reward == Some(letter_share(&sample.completion))));
    assert_ne!(texts(&first), texts(&second));
    assert_eq!(texts(&first), texts(&load(builder).sample(&tasks, 3).unwrap()));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn an_adapter_gives_the_replies_of_its_runs_last_evaluation() {
    let out = TempDir::new().unwrap();
    let (summary, heard) = train(set(letters(tiny(out.path())), &[("learning_rate", "0.1")]));
    summary.unwrap();
    let [[_, before], [_, after]] = &heard.evaluations[..] else { panic!("there are two evaluations") };
    assert_ne!(texts(before), texts(after));

    let tasks: Vec<Task> = after.iter().map(|sample| Task::clone(&sample.task)).collect();
    let greedy = set(without_tasks(out.path()), &[("eval_temperature", "0")]);
    assert_eq!(texts(&load(greedy.clone()).sample(&tasks, 1).unwrap()), texts(before));
    let samples = load(set(greedy, &[("adapter", out.path().to_str().unwrap())])).sample(&tasks, 1).unwrap();
    assert_eq!(texts(&samples), texts(after));
    assert!(samples.iter().all(|sample| sample.reward.is_none() && sample.outcomes.is_empty()));
}

#[test]
fn a_bad_request_leaves_the_sampler_usable() {
    let mut sampler = load(without_tasks("unused".as_ref()));
    refused(sampler.sample(&[task(0)], 0), "`per_task` is 0");
    refused(sampler.sample(&[Task::new("blank", Prompt::Text(String::new()))], 1), "task blank");
    assert!(sampler.sample(&[], 2).unwrap().is_empty());
    assert_eq!(sampler.sample(&[task(0)], 2).unwrap().len(), 2);
}
