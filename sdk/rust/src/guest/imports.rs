//! The host's capabilities, in the SDK's types.

use super::bindings::rollout::plugin::{files, http, log, models, python};
use super::convert::{all_into, json_text};
use crate::http::{Request, Response};
use crate::models::{Entailment, Options};
use crate::python::{Execution, Options as PythonOptions, TestReport};
use crate::{Message, Result};

pub fn log(level: &str, text: &str) {
    log::write(level, text);
}

pub fn entries(path: &str) -> Result<Vec<String>> {
    files::entries(path).map_err(|failure| failure.into_sdk())
}

pub fn size(path: &str) -> Result<u64> {
    files::size(path).map_err(|failure| failure.into_sdk())
}

pub fn read(path: &str, offset: u64, length: u32) -> Result<Vec<u8>> {
    files::read(path, offset, length).map_err(|failure| failure.into_sdk())
}

pub fn embed(texts: &[&str], options: &Options) -> Result<Vec<Vec<f32>>> {
    let texts: Vec<String> = all_into(texts.iter().copied());
    models::embed(&texts, &json_text(options.0.clone())).map_err(|failure| failure.into_sdk())
}

pub fn entail(claims: &[(&str, &str)], options: &Options) -> Result<Vec<Entailment>> {
    let claim = |&(premise, hypothesis): &(&str, &str)| models::Claim {
        premise: premise.into(),
        hypothesis: hypothesis.into(),
    };
    let claims: Vec<_> = claims.iter().map(claim).collect();
    let verdicts = models::entail(&claims, &json_text(options.0.clone())).map_err(|failure| failure.into_sdk())?;
    let verdict = |models::Entailment { entails, neutral, contradicts }| Entailment { entails, neutral, contradicts };
    Ok(verdicts.into_iter().map(verdict).collect())
}

pub fn judge(messages: &[Message], options: &Options) -> Result<Message> {
    let reply = models::judge(&all_into(messages.iter().cloned()), &json_text(options.0.clone()));
    reply.map_err(|failure| failure.into_sdk())?.try_into()
}

pub fn send(request: &Request) -> Result<Response> {
    let Request { method, url, headers, body, timeout } = request;
    let options = crate::json!({"timeout": timeout.map(|timeout| timeout.as_secs_f64())}).to_string();
    let response = http::send(method, url, headers, body, &options).map_err(|failure| failure.into_sdk())?;
    let http::Response { status, url, headers, body, .. } = response;
    Ok(Response { status, url, headers, body })
}

pub struct Interpreter(python::Interpreter);

impl Interpreter {
    pub fn start(options: &PythonOptions) -> Result<Self> {
        python::Interpreter::start(&json_text(options.0.clone())).map(Self).map_err(|failure| failure.into_sdk())
    }

    pub fn run(&self, code: &str, stdin: &str, options: &PythonOptions) -> Result<Execution> {
        let execution = self.0.run(code, stdin, &json_text(options.0.clone())).map_err(|failure| failure.into_sdk())?;
        let python::Execution { status, stdout, stderr, error, stopped, memory, work, .. } = execution;
        Ok(Execution { status, stdout, stderr, error, stopped, memory, work })
    }

    pub fn test(&self, tests: &str, options: &PythonOptions) -> Result<TestReport> {
        let report = self.0.test(tests, &json_text(options.0.clone())).map_err(|failure| failure.into_sdk())?;
        let python::TestReport { passed, total, returned, failure, work, .. } = report;
        Ok(TestReport { passed, total, returned, failure, work })
    }
}
