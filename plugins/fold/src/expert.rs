//! Replies with the creases that the request lists.

pub fn reply(request: &str) -> Option<String> {
    let folds: Vec<String> = creases::request::creases(request)?.iter().map(ToString::to_string).collect();
    Some(format!("<folds>[{}]</folds>", folds.join(", ")))
}
