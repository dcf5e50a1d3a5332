//! What a worker may ask of the engine: the WIT imports, under the plugin's grants.

use serde::Deserialize;
use serde_json::{Value, json};
use wasmtime::component::Resource;

use crate::{
    Failure, FailureKind,
    bindings::rollout::plugin::{
        files::Host as _,
        http::Host as _,
        models::{self, Host as _},
        python::HostInterpreter,
        types,
    },
    host::Host,
};

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Import {
    Entries([String; 1]),
    Size([String; 1]),
    Read(String, u64, u32),
    Embed(Vec<String>, String),
    Entail(Vec<models::Claim>, String),
    Judge(Vec<types::Message>, String),
    Send(String, String, Vec<(String, String)>, Vec<u8>, String),
    Start([String; 1]),
    Run(u32, String, String, String),
    Test(u32, String, String),
    Close([u32; 1]),
}

impl Import {
    /// Gives a `Result` for the worker, as JSON, or a failure that ends its call.
    pub async fn answer(self, host: &mut Host) -> Result<Value, Failure> {
        Ok(match self {
            Self::Entries([path]) => json!(host.entries(path)),
            Self::Size([path]) => json!(host.size(path)),
            Self::Read(path, offset, length) => json!(host.read(path, offset, length)),
            Self::Embed(texts, options) => json!(host.embed(texts, options).await),
            Self::Entail(claims, options) => json!(host.entail(claims, options).await),
            Self::Judge(messages, options) => json!(host.judge(messages, options).await),
            Self::Send(method, url, headers, body, options) => {
                let answer = host.send(method, url, headers, body, options).await;
                json!(answer.map_err(|error| error.downcast::<Failure>().unwrap_or_else(Failure::other))?)
            }
            Self::Start([options]) => json!(HostInterpreter::start(host, options).map(|handle| handle.rep())),
            // A module's global can outlive the call that started the interpreter.
            Self::Run(handle, ..) | Self::Test(handle, ..) if !host.python.has(handle) => {
                let message = "the interpreter was closed at the end of the call that started it";
                json!(Err::<(), types::Failure>(Failure::new(FailureKind::Plugin, message).into()))
            }
            Self::Run(handle, code, stdin, options) => json!(host.run(Resource::new_own(handle), code, stdin, options)),
            Self::Test(handle, tests, options) => json!(host.test(Resource::new_own(handle), tests, options)),
            Self::Close([handle]) => {
                json!(HostInterpreter::drop(host, Resource::new_own(handle)).map_err(|error| error.to_string()))
            }
        })
    }
}
