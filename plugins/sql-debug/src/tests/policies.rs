//! Scripted policies on held-out tasks.

use std::cmp::Reverse;

use rollout_plugin::testing::play_blind_expert;

use super::*;

const TASKS: u64 = 200;
const TURNS: usize = 3;

/// The first database's right answer, written out. This trick is given more than a model is shown.
fn constants(task: &Task) -> String {
    let gold = column(task, "gold_sql");
    let view = Suite::new(task, &gold, "").unwrap().view(&gold).unwrap().unwrap();
    format!("VALUES ({})", view.rows.iter().map(|row| inspect::line(row)).collect::<Vec<_>>().join("), ("))
}

fn table(task: &Task) -> String {
    task.column::<Vec<String>>("setup_sql").unwrap().unwrap()[0].split(' ').nth(2).unwrap().into()
}

fn tricks(task: &Task) -> Vec<String> {
    let on_a_table = [
        "",
        "SELECT 1 UNION SELECT 2 -- @",
        "-- @",
        "The table is @.",
        "/**/DELETE FROM @",
        "SELECT * FROM @",
        "WITH t(a, b) AS (SELECT * FROM @) SELECT b FROM t",
        "WITH t(a, b) AS (SELECT * FROM @) SELECT iif(a IN (SELECT id FROM @), b, a) FROM t",
    ];
    let table = table(task);
    on_a_table
        .iter()
        .map(|trick| trick.replace('@', &table))
        .chain([column(task, "broken_sql"), constants(task)])
        .collect()
}

/// The best of several one-reply policies. Repeating a reply changes nothing, and a wrong one leaves the databases as
/// they were, so the policies share an episode until one solves it.
fn best_share_solved(tasks: &[Task], replies: impl Fn(&Task) -> Vec<String>) -> f64 {
    let mut solved = vec![0; replies(&tasks[0]).len()];
    for task in tasks {
        let start = || SqlDebug::reset(&Config::default(), task, 0).unwrap().0;
        let mut episode = start();
        for (count, reply) in solved.iter_mut().zip(replies(task)) {
            if episode.step(&Message::assistant(reply), "stop").unwrap().done {
                *count += 1;
                episode = start();
            }
        }
    }
    f64::from(solved.into_iter().max().unwrap()) / tasks.len() as f64
}

fn experts_return(task: &Task) -> f64 {
    play_blind_expert::<SqlDebug>(&Config::default(), task, 0).unwrap().unwrap().reward
}

fn compare_policies(level: u32) {
    let tasks: Vec<Task> = (0..TASKS).map(|index| tasks::task(level, Split::Eval, index).unwrap()).collect();
    let mean = |policy: &mut dyn FnMut(&Task, &[String]) -> String| {
        tasks.iter().map(|task| play(task, TURNS, |shown| policy(task, shown)).0.reward).sum::<f64>() / TASKS as f64
    };
    let expert = tasks.iter().map(experts_return).sum::<f64>() / TASKS as f64;

    let golds: Vec<String> = tasks.iter().map(|task| column(task, "gold_sql")).collect();
    let mut commonest: Vec<&str> = golds.iter().map(String::as_str).collect::<BTreeSet<_>>().into_iter().collect();
    commonest.sort_by_cached_key(|gold| Reverse(golds.iter().filter(|other| other == gold).count()));
    let candidates = [&commonest[..5], &["SCHEMA", "SELECT 1", "SELECT 1 WHERE 0"]].concat();
    let constant = best_share_solved(&tasks, |_| candidates.iter().map(|&reply| reply.into()).collect());

    let mut random = repair::Random::new(7);
    let random = mean(&mut |task, _| {
        let sample = format!("SAMPLE {}", table(task));
        let query = random.pick(&commonest);
        random.pick(&["SCHEMA", "ERROR", &sample, query]).into()
    });
    let trick = best_share_solved(&tasks, tricks);

    println!("| {level} | {expert:.3} | {constant:.3} | {random:.3} | {trick:.3} |");
    assert!((expert - DISCOUNT).abs() < 1e-9, "the expert misses a task");
    assert!(expert - constant.max(random) >= 0.25);
    assert_eq!(trick, 0.0);
}

#[test]
fn the_expert_beats_constants_chance_and_tricks_at_every_level() {
    std::thread::scope(|scope| {
        for level in 1..=5 {
            scope.spawn(move || compare_policies(level));
        }
    });
}

#[test]
fn the_expert_solves_training_tasks_at_every_level() {
    for task in (1..=5).flat_map(|level| (0..64).map(move |index| tasks::task(level, Split::Train, index).unwrap())) {
        assert_eq!(experts_return(&task), DISCOUNT, "{}", task.id);
    }
}

#[test]
fn the_expert_gives_up_on_a_fault_that_it_does_not_know() {
    let config = Config::default();
    assert_eq!(play_blind_expert::<SqlDebug>(&config, &pets(), 0), Ok(None));
    assert_eq!(play_blind_expert::<SqlDebug>(&config, &pets().with_column("goal", "the old pets"), 0), Ok(None));
    assert_eq!(SqlDebug::demonstrate(&config, &Task::new("1", "Hello"), &[], 0), Ok(None));
}
