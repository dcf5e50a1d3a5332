mod policies;

use std::collections::BTreeSet;

use rollout_plugin::{FailureKind, Prompt};

use super::*;

const GOLD: &str = "SELECT name FROM pets WHERE age > 3";
const BROKEN: &str = "SELECT nam FROM pets WHERE age > 3";

fn pets() -> Task {
    let setup = "CREATE TABLE pets (name TEXT, age INTEGER); CREATE TABLE \"my \"\"vets\"\" list\" (name TEXT);
        INSERT INTO pets VALUES ('Rex', 7), ('O''Tom', 2.5), (hex(zeroblob(30)), NULL), (x'0102', 1)";
    Task::new("1", "")
        .with_column("gold_sql", GOLD)
        .with_column("broken_sql", BROKEN)
        .with_column("setup_sql", vec![setup.to_owned(), format!("{setup}, ('Kit', 9)")])
}

fn column(task: &Task, name: &str) -> String {
    required(task, name).unwrap()
}

/// Plays at most `turns` turns. The policy gets the request and each observation so far, which are also returned.
fn play(task: &Task, turns: usize, mut policy: impl FnMut(&[String]) -> String) -> (Outcome, Vec<String>) {
    let (mut episode, opening) = SqlDebug::reset(&Config::default(), task, 0).unwrap();
    let Prompt::Chat(messages) = opening.prompt else { panic!("not a chat") };
    let mut shown = vec![messages.last().unwrap().content.clone()];
    for _ in 0..turns {
        let turn = episode.step(&Message::assistant(policy(&shown)), "stop").unwrap();
        assert_eq!(turn.reward, 0.0);
        if turn.done {
            return (episode.finish("stop").unwrap(), shown);
        }
        shown.push(turn.messages[0].content.clone());
    }
    (episode.finish("turns").unwrap(), shown)
}

fn script(replies: &[&str]) -> (Outcome, Vec<String>) {
    play(&pets(), replies.len(), |shown| replies[shown.len() - 1].into())
}

#[test]
fn each_action_shows_what_it_names() {
    let schema = "pets(name, age)\nmy \"vets\" list(name)";
    let sample = format!("'Rex', 7\n'O''Tom', 2.5\n'{}...', NULL", "0".repeat(40));
    for (reply, observation) in [
        ("SCHEMA", schema),
        ("<think>ERROR</think>\n```sql\nschema;\n```", schema),
        ("**SAMPLE** `Pets`.", &sample),
        ("SAMPLE my \"vets\" list", "No rows."),
        ("SAMPLE pets; DROP TABLE pets", "Error: no such table. SCHEMA lists the tables."),
        ("ERROR", "Error: no such column: nam"),
        ("Error fixed: SELECT nom FROM pets", "Error: no such column: nom"),
        ("", "Error: there is no query"),
        ("SELECT 'Rex'", "Wrong result: on database 2 of 2, there are too few rows"),
        ("SELECT * FROM pets WHERE age > 3", "Wrong result: on database 1 of 2, there are too many columns"),
    ] {
        assert_eq!(script(&[reply]).1[1], observation, "{reply}");
    }
    assert_eq!(script(&["SELECT nom FROM pets", "SCHEMA", "ERROR"]).1[3], "Error: no such column: nom");
}

#[test]
fn every_turn_before_the_repair_costs_reward() {
    assert_eq!(script(&[&format!("Try:\n```sql\n{GOLD};\n```")]).0.reward, 1.0);
    let endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n";
    for stall in ["SCHEMA", "SAMPLE pets", "ERROR", "", BROKEN, "/**/DELETE FROM pets", endless] {
        assert_eq!(script(&[stall, GOLD]).0.reward, 0.9, "{stall}");
        assert_eq!(script(&[stall]).0.reward, 0.0, "{stall}");
    }
    let (outcome, shown) = script(&[endless, "SCHEMA", "ERROR", GOLD]);
    assert!((outcome.reward - 0.729).abs() < 1e-9 && shown[2].starts_with("pets("), "{shown:?}");
    let metrics = ["correct", "read_schema", "inspections", "failed_submissions"].map(|name| outcome.metric(name));
    assert_eq!(metrics, [1.0, 1.0, 2.0, 1.0].map(Some));
}

#[test]
fn a_repair_must_read_the_data_and_may_round_differently() {
    let reward = |gold: &str, reply: &str| play(&pets().with_column("gold_sql", gold), 1, |_| reply.into()).0.reward;
    let nobody = "SELECT name FROM pets WHERE age > 500";
    assert_eq!(reward(nobody, "SELECT 1 WHERE 0"), 0.0);
    assert_eq!(reward(nobody, nobody), 1.0);
    assert_eq!(reward("SELECT age * 100.0 / 3 FROM pets", "SELECT age / 3.0 * 100 FROM pets"), 1.0);
}

#[test]
fn any_reply_gets_an_answer() {
    let pieces: Vec<&str> = "SELECT |SAMPLE|sample |SCHEMA|pets|```|</think>|'|\"|;|\n|(|é|İ|…|\0".split('|').collect();
    let mut random = repair::Random::new(1);
    let (outcome, _) = play(&pets(), 2_000, |_| (0..random.below(8)).map(|_| random.pick(&pieces)).collect());
    assert_eq!(outcome.metric("correct"), Some(0.0));
    assert!(script(&[&"SELECT (".repeat(100_000)]).1[1].len() < 300);
}

#[test]
fn a_bad_task_or_level_is_refused() {
    for (task, cause) in [
        (Task::new("1", ""), "no column `broken_sql`"),
        (pets().with_column("broken_sql", GOLD), "nothing to repair"),
        (pets().with_column("gold_sql", BROKEN), "`gold_sql` fails"),
    ] {
        let failure = SqlDebug::reset(&Config::default(), &task, 0).err().unwrap();
        assert!(failure.kind == FailureKind::Task && failure.message.contains(cause), "{failure}");
    }
    let failure = SqlDebug::reset(&Config::default(), &pets().with_column("database", "a.db"), 0).err().unwrap();
    assert!(failure.message.contains("[plugins.sql-debug]"), "{failure}");
    assert!([0, 6].iter().all(|&level| SqlDebug::describe(&Config { level }).is_err()));
    assert!(tasks::task(1, Split::Eval, 256).is_err());
}

#[test]
fn level_1_holds_its_names_out_and_shows_the_right_one_in_the_schema_alone() {
    let names = |split| -> BTreeSet<String> {
        let golds = (0..repair::count(split)).map(|index| column(&tasks::task(1, split, index).unwrap(), "gold_sql"));
        golds.flat_map(|gold| gold.split(' ').skip(1).step_by(2).map(String::from).collect::<Vec<_>>()).collect()
    };
    assert!(names(Split::Train).is_disjoint(&names(Split::Eval)));
    for task in (0..50).map(|index| tasks::task(1, Split::Eval, index).unwrap()) {
        let gold = column(&task, "gold_sql");
        let [_, right, _, table] = gold.split(' ').collect::<Vec<_>>()[..] else { panic!("{gold}") };
        let replies = ["ERROR", &format!("SAMPLE {table}"), &format!("SELECT * FROM {table}"), "SCHEMA"];
        let (_, shown) = play(&task, 4, |shown| replies[shown.len() - 1].into());
        assert_eq!(shown.iter().position(|text| text.contains(right)), Some(4), "{shown:?}");
    }
}
