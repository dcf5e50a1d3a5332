use rollout_plugin::{Result, Rollout, Score, Task};

/// Rewards a reply that holds the task's answer, and the more the shorter it is.
fn reward(task: &Task, rollout: &Rollout) -> Result<Score> {
    let reply = rollout.reply();
    let words = reply.split_whitespace().count() as f64;
    let answer = task.column::<String>("answer").ok().flatten();
    let is_wrong = words == 0.0 || answer.is_some_and(|answer| !reply.contains(&answer));
    let value = if is_wrong {
        0.0
    } else {
        20.0 / words.max(20.0)
    };
    Ok(Score::new(value).with_metric("words", words))
}

rollout_plugin::export!(fn reward);

#[cfg(test)]
mod tests {
    use super::*;

    fn score(reply: &str) -> Score {
        let task = Task::new("1", "What is the capital of France?").with_column("answer", "Paris");
        reward(&task, &Rollout::new(reply)).unwrap()
    }

    #[test]
    fn a_short_right_reply_earns_one() {
        assert_eq!(score("It is Paris.").value, Some(1.0));
        assert_eq!(score("It is Paris.").metric("words"), Some(3.0));
    }

    #[test]
    fn a_long_reply_earns_less() {
        assert_eq!(score(&"Paris ".repeat(40)).value, Some(0.5));
    }

    #[test]
    fn a_wrong_or_empty_reply_earns_nothing() {
        assert_eq!(score("Lyon").value, Some(0.0));
        assert_eq!(score("").value, Some(0.0));
    }
}
