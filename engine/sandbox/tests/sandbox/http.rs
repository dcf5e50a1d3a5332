//! The `http` grant's limits, with a client that opens no socket. The tests of the binary use real servers.

use std::sync::{
    Barrier,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use crate::support::*;

/// The bare guest's commands for the `http` import and for `wasi:http`.
const IMPORTS: [&str; 2] = ["http", "wasi-http"];

/// It runs a function, and answers with the bytes that this gives.
struct Fake<F>(F);

impl<F: Fn(&HttpRequest, Duration) -> Result<Vec<u8>, HttpError> + Send + Sync> HttpClient for Fake<F> {
    fn send(&self, request: &HttpRequest, timeout: Duration, _: usize) -> Result<HttpResponse, HttpError> {
        let body = self.0(request, timeout)?.into();
        Ok(HttpResponse { status: ::http::StatusCode::OK, headers: ::http::HeaderMap::new(), body })
    }
}

fn granted(server: impl Fn(&HttpRequest, Duration) -> Result<Vec<u8>, HttpError> + Send + Sync + 'static) -> Grants {
    let grant = HttpGrant { hosts: vec!["localhost:1".parse().unwrap()], client: Box::new(Fake(server)) };
    Grants { http: Some(Arc::new(grant)), ..Grants::default() }
}

/// Takes as many milliseconds as its path says.
fn slow(request: &HttpRequest, timeout: Duration) -> Result<Vec<u8>, HttpError> {
    let time = Duration::from_millis(request.url.path()[1..].parse().unwrap());
    thread::sleep(time.min(timeout));
    if time > timeout { Err(HttpError::TimedOut) } else { Ok(b"late".to_vec()) }
}

fn load_with(limits: Limits, grants: Grants) -> Plugin {
    load_bare(json!({}), limits, grants).unwrap()
}

#[test]
fn the_grant_can_be_needed_and_describe_lacks_it() {
    let needy = json!({"needs": ["http"], "on_init": "http GET http://localhost:1/0"});
    assert!(load_bare(needy.clone(), ROOMY, granted(slow)).is_ok());
    assert!(matches!(load_bare(needy, ROOMY, Grants::default()), Err(LoadError::MissingGrant(need)) if need == "http"));
    let early = load_bare(json!({"on_describe": "http GET http://localhost:1/0"}), ROOMY, granted(slow));
    assert!(early.err().unwrap().to_string().contains("no `http` grant"));
}

#[test]
fn waiting_is_not_the_guests_time() {
    let plugin = load_with(HURRIED, granted(slow));
    for import in IMPORTS {
        assert_eq!(answer(&plugin, &format!("{import} GET http://localhost:1/800")), "200 [] late");
        let then_sleeps = format!("{import} GET http://localhost:1/0; sleep 3600000");
        assert_fails(&ask(&plugin, &then_sleeps), FailureKind::Timeout, "`timeout`");
    }
}

#[test]
fn waiting_has_one_budget_per_call_which_no_guest_can_catch() {
    let plugin = load_with(Limits { http_timeout: Duration::from_millis(400), ..ROOMY }, granted(slow));
    for import in IMPORTS {
        let wait = |milliseconds: u32| format!("ignoring {import} GET http://localhost:1/{milliseconds}");
        for commands in [wait(u32::MAX), vec![wait(100); 20].join("; ")] {
            assert_fails(&ask(&plugin, &commands), FailureKind::Unavailable, "400ms; the plugin's `http_timeout`");
        }
    }
    let mut episode = plugin.episode(0);
    episode.reset(&task()).unwrap();
    for _ in 0..5 {
        episode.step(&Message::new("assistant", "http GET http://localhost:1/100"), StopReason::Stop).unwrap();
    }
}

#[test]
fn a_guest_can_give_up_on_a_request_and_go_on() {
    let plugin = load_with(ROOMY, granted(slow));
    for import in IMPORTS {
        let outcome = ask(&plugin, &format!("ignoring {import} GET http://localhost:1/9000 timeout-ms=20; say on"));
        assert_eq!(lines(&outcome.log), ["unavailable: no answer from http://localhost:1: timed out after 20ms"]);
        assert_eq!(outcome.value(), Some(1.0));
    }
    assert_eq!(answer(&plugin, "wasi-http-race GET http://localhost:1/5000"), "[1]");
}

#[test]
fn a_waiting_guest_gives_up_its_core() {
    for import in IMPORTS {
        // No request is answered until all are under way, and there is one permit.
        let all_waiting = Barrier::new(3);
        let server = move |_: &HttpRequest, _| {
            all_waiting.wait();
            Ok(Vec::new())
        };
        let plugin = load_with(ROOMY, granted(server));
        let cores = Semaphore::new(1);
        let call = || cores.run_guest(|| answer(&plugin, &format!("{import} GET http://localhost:1/")));
        thread::scope(|scope| {
            for caller in [(); 3].map(|()| scope.spawn(call)) {
                assert_eq!(caller.join().unwrap(), "200 [] ");
            }
        });
    }
}

#[test]
fn six_requests_of_an_instance_are_under_way_at_once() {
    static OPEN: AtomicUsize = AtomicUsize::new(0);
    static MOST_OPEN: AtomicUsize = AtomicUsize::new(0);
    let server = |request: &HttpRequest, timeout| {
        MOST_OPEN.fetch_max(OPEN.fetch_add(1, SeqCst) + 1, SeqCst);
        let body = slow(request, timeout);
        OPEN.fetch_sub(1, SeqCst);
        body
    };
    let plugin = load_with(ROOMY, granted(server));
    assert_eq!(answer(&plugin, "wasi-http GET http://localhost:1/400 times=14"), "200 [] late");
    assert_eq!(MOST_OPEN.load(SeqCst), 6);
}

#[test]
fn what_the_host_holds_for_a_guest_is_bounded() {
    let plugin = load_with(ROOMY, granted(|_, _| Ok(vec![b'x'; MIB as usize])));
    assert_eq!(answer(&plugin, &format!("{}say on", "wasi-http GET http://localhost:1/; ".repeat(20))), "on");
    let unread = "ignoring wasi-http GET http://localhost:1/ times=20";
    assert_fails(&ask(&plugin, unread), FailureKind::Memory, "responses past its limit of 16.00 MiB");
    let headers = format!("ignoring wasi-http GET http://localhost:1/ times=400 name:{}", "x".repeat(60 << 10));
    let empty = load_with(ROOMY, granted(|_, _| Ok(Vec::new())));
    assert_fails(&ask(&empty, &headers), FailureKind::Memory, "responses past its limit of 16.00 MiB");
    let leaking = |count: u32| ask(&empty, &format!("wasi-http GET http://localhost:1/; handles {count}"));
    assert_eq!(leaking(60_000).value(), Some(1.0));
    assert_fails(&leaking(70_000), FailureKind::Memory, "65536 WASI handles");

    let long = "x".repeat(65 << 10);
    for (command, kind) in [
        (format!("http GET http://localhost:1/{long}"), FailureKind::Plugin),
        (format!("http GET http://localhost:1/ name:{long}"), FailureKind::Plugin),
        (format!("wasi-http GET http://localhost:1/{long}"), FailureKind::Invalid),
        (format!("wasi-http GET http://localhost:1/ name:{long}"), FailureKind::Invalid),
    ] {
        assert_fails(&ask(&plugin, &command), kind, "64 KiB");
    }
    let roomier = load_with(Limits { memory: 64 * MIB, ..ROOMY }, granted(|_, _| Ok(Vec::new())));
    for import in IMPORTS {
        let outcome = ask(&roomier, &format!("{import} POST http://localhost:1/ kib=16385"));
        assert_fails(&outcome, FailureKind::Invalid, "16 MiB");
    }
}

#[test]
fn a_malformed_request_is_the_plugins_fault_and_is_not_sent() {
    let plugin = load_with(ROOMY, granted(|_, _| panic!("it was sent")));
    for (command, words) in [
        ("http GET localhost", "bad URL"),
        ("http G(T http://localhost:1/", "`G(T` is no method"),
        ("http GET http://localhost:1/ a:b\r\nHost:c", "the header `a`"),
        ("http GET http://me:pw@localhost:1/", "a user or a password"),
        ("http GET http://localhost:1/ timeout-ms=0", "above zero"),
        ("wasi-http GET http://localhost:1/ a:b\r\nHost:c", "InvalidSyntax"),
        ("wasi-http GET http://me:pw@localhost:1/", "a user or a password"),
    ] {
        assert_fails(&ask(&plugin, command), FailureKind::Plugin, words);
    }
    assert_fails(&ask(&plugin, "http GET http://localhost:1/"), FailureKind::Unavailable, "crashed");
}
