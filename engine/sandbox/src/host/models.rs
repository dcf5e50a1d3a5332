//! The `models` import: models that the host runs for a guest.

use std::sync::Arc;

use crate::{
    Caller, Failure, FailureKind, JsonObject, Message,
    bindings::{
        self,
        rollout::plugin::{models, types},
    },
    host::Host,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Claim {
    pub premise: String,
    pub hypothesis: String,
}

/// Three probabilities.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entailment {
    pub entails: f32,
    pub neutral: f32,
    pub contradicts: f32,
}

/// The host's models. Each call runs on a thread of its own and may block. One that outlasts the plugin's
/// `models_timeout` is left to finish, and its answer is dropped: `caller` tells it when to give up.
pub trait Models: Send + Sync {
    /// One vector per text.
    fn embed(&self, texts: &[String], options: &JsonObject, caller: &Caller) -> Result<Vec<Vec<f32>>, Failure>;
    /// One entailment per claim.
    fn entail(&self, claims: &[Claim], options: &JsonObject, caller: &Caller) -> Result<Vec<Entailment>, Failure>;
    /// The judge's reply to a chat.
    fn judge(&self, messages: &[Message], options: &JsonObject, caller: &Caller) -> Result<Message, Failure>;
}

/// Fails every call as `unavailable`.
pub struct NoModels;

impl Models for NoModels {
    fn embed(&self, _: &[String], _: &JsonObject, _: &Caller) -> Result<Vec<Vec<f32>>, Failure> {
        Err(unavailable("this host has no embedding model"))
    }

    fn entail(&self, _: &[Claim], _: &JsonObject, _: &Caller) -> Result<Vec<Entailment>, Failure> {
        Err(unavailable("this host has no entailment model"))
    }

    fn judge(&self, _: &[Message], _: &JsonObject, _: &Caller) -> Result<Message, Failure> {
        Err(unavailable("this host has no judge model"))
    }
}

fn unavailable(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Unavailable, message)
}

impl Host {
    async fn ask<T: Send + 'static>(
        &mut self,
        options: String,
        question: impl FnOnce(&dyn Models, &JsonObject, &Caller) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, types::Failure> {
        let models = Arc::clone(self.grants.models.as_ref().ok_or_else(|| self.lacks("models"))?);
        let options = serde_json::from_str(&options).map_err(|error| {
            Failure::new(FailureKind::Plugin, format!("the options for a model are no JSON object: {error}"))
        })?;
        let open = self.caller.ask();
        // On the watchdog's runtime, which bounds the number of threads that a stuck model can hold.
        let answer = tokio::task::spawn_blocking(move || question(&*models, &options, open.caller())).await;
        Ok(answer.map_err(|error| unavailable(format!("the host's model crashed: {error}")))??)
    }
}

impl models::Host for Host {
    async fn embed(&mut self, texts: Vec<String>, options: String) -> Result<Vec<Vec<f32>>, types::Failure> {
        self.ask(options, move |models, options, caller| models.embed(&texts, options, caller)).await
    }

    async fn entail(
        &mut self,
        claims: Vec<models::Claim>,
        options: String,
    ) -> Result<Vec<models::Entailment>, types::Failure> {
        let claims: Vec<_> =
            claims.into_iter().map(|models::Claim { premise, hypothesis }| Claim { premise, hypothesis }).collect();
        let answers = self.ask(options, move |models, options, caller| models.entail(&claims, options, caller)).await?;
        let lower = |Entailment { entails, neutral, contradicts }| models::Entailment { entails, neutral, contradicts };
        Ok(answers.into_iter().map(lower).collect())
    }

    async fn judge(&mut self, chat: Vec<types::Message>, options: String) -> Result<types::Message, types::Failure> {
        let reply = self
            .ask(options, move |models, options, caller| models.judge(&bindings::messages(chat)?, options, caller))
            .await?;
        Ok((&reply).into())
    }
}
