//! Whether the token may write to the repository, found by reading alone.

use std::time::Duration;

use reqwest::StatusCode;
use serde_json::Value;

use crate::http::service::{self, Key, RequestError};
use crate::{Error, Result};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Repository {
    pub owner: String,
    pub name: String,
    pub exists: bool,
}

/// The repository that the settings ask for.
pub(super) struct Destination<'a> {
    pub endpoint: &'a str,
    pub token: &'a Key,
    /// It may lack the owner.
    pub id: &'a str,
    /// "models", "datasets" or "spaces".
    pub collection: &'a str,
    pub private: bool,
}

impl Destination<'_> {
    /// The error may quote the server, and with it the token.
    pub fn writable_repository(&self) -> Result<Repository> {
        let client = service::client(REQUEST_TIMEOUT).map_err(Error::Engine)?;
        let get = |path: &str| {
            service::send(client.get(format!("{}/api/{path}", self.endpoint)).bearer_auth(self.token.reveal()))
        };
        let account = get("whoami-v2").map_err(refusal("the hub does not accept the token in HF_TOKEN"))?;
        let user = account["name"].as_str().ok_or_else(|| Error::Engine("the hub's answer names no user".into()))?;
        let (owner, name) = self.id.split_once('/').unwrap_or((user, self.id));
        let path = format!("{}/{owner}/{name}", self.collection);
        let exists = match get(&path) {
            Ok(repository) if self.private && repository["private"] != true => {
                let problem = "it exists and is public. Set `hub_private_repo` to false to upload there all the same";
                return Err(Error::bad_setting(problem.to_owned()));
            }
            Ok(_) => {
                get(&format!("{path}/auth-check/write"))
                    .map_err(refusal("the token in HF_TOKEN may not write there"))?;
                true
            }
            Err(RequestError { status: Some(StatusCode::NOT_FOUND), .. }) => false,
            Err(RequestError { status: Some(status), .. }) if status.is_redirection() => {
                return Err(Error::bad_setting(
                    "it has moved, or is spelt otherwise. Give its present name".to_owned(),
                ));
            }
            Err(error) => return Err(refusal("the token in HF_TOKEN may not read it")(error)),
        };
        if !exists && !may_create(&account, owner) {
            let problem = format!("it does not exist, and {user}'s token in HF_TOKEN may not create it under {owner}");
            return Err(Error::bad_setting(problem));
        }
        Ok(Repository { owner: owner.to_owned(), name: name.to_owned(), exists })
    }
}

fn refusal(meaning: &str) -> impl FnOnce(RequestError) -> Error {
    move |RequestError { status, message, .. }| match status {
        Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Error::bad_setting(format!("{meaning}: {message}")),
        _ => Error::Engine(message),
    }
}

fn may_create(account: &Value, owner: &str) -> bool {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let is_owner = |entity: &Value| entity["name"].as_str().is_some_and(|name| name.eq_ignore_ascii_case(owner));
    let is_member = list(&account["orgs"]).iter().any(|org| is_owner(org) && org["roleInOrg"] != "read");
    let token = &account["auth"]["accessToken"];
    match token["role"].as_str() {
        Some("read") => false,
        Some("fineGrained") => list(&token["fineGrained"]["scoped"])
            .iter()
            .any(|scope| is_owner(&scope["entity"]) && list(&scope["permissions"]).contains(&"repo.write".into())),
        _ => is_owner(account) || is_member,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn creating_takes_both_the_membership_and_the_token() {
        let orgs = json!([{"name": "lab", "roleInOrg": "write"}, {"name": "club", "roleInOrg": "read"}]);
        let owners = |token: Value| {
            let account = json!({"name": "ada", "orgs": orgs, "auth": {"accessToken": token}});
            ["Ada", "lab", "club", "other"].map(|owner| may_create(&account, owner))
        };
        assert_eq!(owners(json!({"role": "write"})), [true, true, false, false]);
        assert_eq!(owners(json!({"role": "read"})), [false; 4]);
        let scope = |name, permission| json!({"entity": {"name": name}, "permissions": [permission]});
        let scoped = json!({"scoped": [scope("ada", "repo.content.read"), scope("lab", "repo.write")]});
        assert_eq!(owners(json!({"role": "fineGrained", "fineGrained": scoped})), [false, true, false, false]);
    }
}
