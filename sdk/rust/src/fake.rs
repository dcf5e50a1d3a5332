//! Stands in for the engine in a plugin's own tests.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::rc::Rc;

use crate::http::{Request, Response};
use crate::models::{Entailment, Options};
use crate::{Failure, Message, Result, python};

type Embed = dyn Fn(&str) -> Result<Vec<f32>>;
type Entail = dyn Fn(&str, &str) -> Result<Entailment>;
type Judge = dyn Fn(&[Message]) -> Result<Message>;
type Server = dyn Fn(&Request) -> Result<Response>;

#[derive(Default)]
struct State {
    log: Vec<(String, String)>,
    files: BTreeMap<String, Vec<u8>>,
    embed: Option<Rc<Embed>>,
    entail: Option<Rc<Entail>>,
    judge: Option<Rc<Judge>>,
    server: Option<Rc<Server>>,
}

thread_local! {
    static STATE: RefCell<State> = RefCell::default();
}

/// Answers this thread's calls to [`log`](crate::log), [`files`](crate::files), [`models`](crate::models) and
/// [`http`](crate::http) until it is dropped. What it is not given fails as denied, as it does without a grant.
///
/// ```
/// use rollout_plugin::{FakeHost, files, models};
///
/// let _host = FakeHost::new().with_file("words.txt", "ash elm").with_embed(|text| Ok(vec![text.len() as f32]));
/// assert_eq!(files::read_text("words.txt").unwrap(), "ash elm");
/// assert_eq!(models::embed(&["oak"]).unwrap(), [[3.0]]);
/// ```
#[must_use = "the fake ends when it is dropped: keep it in a variable"]
pub struct FakeHost(PhantomData<Rc<State>>);

impl FakeHost {
    pub fn new() -> Self {
        STATE.take();
        Self(PhantomData)
    }

    /// Puts a file into the granted folder.
    pub fn with_file(self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        STATE.with_borrow_mut(|state| state.files.insert(normalised(path), content.into()));
        self
    }

    /// Embeds each text with this function.
    pub fn with_embed(self, embed: impl Fn(&str) -> Result<Vec<f32>> + 'static) -> Self {
        STATE.with_borrow_mut(|state| state.embed = Some(Rc::new(embed)));
        self
    }

    /// Judges each premise and hypothesis with this function.
    pub fn with_entail(self, entail: impl Fn(&str, &str) -> Result<Entailment> + 'static) -> Self {
        STATE.with_borrow_mut(|state| state.entail = Some(Rc::new(entail)));
        self
    }

    /// Replies to each chat with this function.
    pub fn with_judge(self, judge: impl Fn(&[Message]) -> Result<Message> + 'static) -> Self {
        STATE.with_borrow_mut(|state| state.judge = Some(Rc::new(judge)));
        self
    }

    /// Answers each HTTP request with this function.
    pub fn with_http(self, server: impl Fn(&Request) -> Result<Response> + 'static) -> Self {
        STATE.with_borrow_mut(|state| state.server = Some(Rc::new(server)));
        self
    }

    /// The level and text of each line that was logged.
    pub fn log(&self) -> Vec<(String, String)> {
        STATE.with_borrow(|state| state.log.clone())
    }
}

impl Default for FakeHost {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for FakeHost {
    fn drop(&mut self) {
        STATE.take();
    }
}

fn normalised(path: &str) -> String {
    path.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/")
}

fn denied(method: &str) -> Failure {
    Failure::denied(format!("there is no host outside the engine: in a test, use `FakeHost::{method}`"))
}

fn look_up<T>(path: &str, find: impl FnOnce(&BTreeMap<String, Vec<u8>>, String) -> Option<T>) -> Result<T> {
    STATE.with_borrow(|state| {
        if state.files.is_empty() {
            Err(denied("with_file"))
        } else if path.starts_with('/') || path.split('/').any(|part| part == "..") {
            Err(Failure::denied(format!("{path} is outside the granted folder")))
        } else {
            find(&state.files, normalised(path)).ok_or_else(|| Failure::plugin(format!("there is no {path}")))
        }
    })
}

/// The native twin of `guest::imports`.
pub(crate) mod imports {
    use super::*;

    pub fn log(level: &str, text: &str) {
        std::eprintln!("{level}: {text}");
        STATE.with_borrow_mut(|state| state.log.push((level.into(), text.into())));
    }

    pub fn entries(path: &str) -> Result<Vec<String>> {
        look_up(path, |files, folder| {
            let prefix = if folder.is_empty() { folder } else { folder + "/" };
            let names = files.keys().filter_map(|file| file.strip_prefix(&prefix)?.split('/').next());
            let names: BTreeSet<&str> = names.collect();
            (!names.is_empty()).then(|| names.into_iter().map(Into::into).collect())
        })
    }

    pub fn size(path: &str) -> Result<u64> {
        look_up(path, |files, file| Some(files.get(&file)?.len() as u64))
    }

    pub fn read(path: &str, offset: u64, length: u32) -> Result<Vec<u8>> {
        look_up(path, |files, file| {
            Some(files.get(&file)?.iter().skip(offset as usize).take(length as usize).copied().collect())
        })
    }

    pub fn embed(texts: &[&str], _: &Options) -> Result<Vec<Vec<f32>>> {
        let embed = STATE.with_borrow(|state| state.embed.clone()).ok_or_else(|| denied("with_embed"))?;
        texts.iter().map(|text| embed(text)).collect()
    }

    pub fn entail(claims: &[(&str, &str)], _: &Options) -> Result<Vec<Entailment>> {
        let entail = STATE.with_borrow(|state| state.entail.clone()).ok_or_else(|| denied("with_entail"))?;
        claims.iter().map(|(premise, hypothesis)| entail(premise, hypothesis)).collect()
    }

    pub fn judge(messages: &[Message], _: &Options) -> Result<Message> {
        STATE.with_borrow(|state| state.judge.clone()).ok_or_else(|| denied("with_judge"))?(messages)
    }

    pub fn send(request: &Request) -> Result<Response> {
        let server = STATE.with_borrow(|state| state.server.clone()).ok_or_else(|| denied("with_http"))?;
        let response = server(request)?;
        Ok(if response.url.is_empty() { Response { url: request.url.clone(), ..response } } else { response })
    }

    /// None is ever started.
    pub enum Interpreter {}

    impl Interpreter {
        pub fn start(_: &python::Options) -> Result<Self> {
            Err(Failure::unavailable("only the engine has the Python interpreter: test with `engine plugin test`"))
        }

        pub fn run(&self, _: &str, _: &str, _: &python::Options) -> Result<python::Execution> {
            match *self {}
        }

        pub fn test(&self, _: &str, _: &python::Options) -> Result<python::TestReport> {
            match *self {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FailureKind, files, models};

    #[test]
    fn files_are_listed_and_read_whole_or_in_part() {
        let large: Vec<u8> = (0..2_500_000_u32).map(|index| (index % 251) as u8).collect();
        let _host = FakeHost::new().with_file("b/c.txt", "hello").with_file("b/d", "").with_file("a", large.clone());
        assert_eq!(files::entries(".").unwrap(), ["a", "b"]);
        assert_eq!(files::entries("./b/").unwrap(), ["c.txt", "d"]);
        assert_eq!(files::read_at("b/c.txt", 3, 10).unwrap(), b"lo");
        assert!(files::read("a").unwrap() == large);
        assert!(files::read_text("a").unwrap_err().message.contains("a is not UTF-8"));
        assert_eq!(files::size("missing").unwrap_err().kind, FailureKind::Plugin);
        assert_eq!(files::size("../a").unwrap_err().kind, FailureKind::Denied);
    }

    #[test]
    fn only_what_is_faked_is_granted_and_only_while_the_fake_lives() {
        let host = FakeHost::new().with_judge(|chat| Ok(Message::assistant(chat.len().to_string())));
        assert_eq!(models::judge(&[Message::user("?")]).unwrap().content, "1");
        assert_eq!(models::entail(&[("a", "b")]).unwrap_err().kind, FailureKind::Denied);
        assert_eq!(files::size("a").unwrap_err().kind, FailureKind::Denied);
        drop(host);
        assert_eq!(models::judge(&[]).unwrap_err().kind, FailureKind::Denied);
    }

    #[test]
    fn printed_lines_are_logged() {
        use crate::{eprintln, println};
        let host = FakeHost::new();
        println!("{} apples", 2);
        eprintln!("careful");
        assert_eq!(host.log(), [("info".into(), "2 apples".into()), ("warn".into(), "careful".into())]);
    }
}
