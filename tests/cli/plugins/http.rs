//! The `http` grant, through the `http` import and through `wasi:http`, against servers on loopback.

use std::fs;
use std::net::TcpListener;
use std::sync::Barrier;

use serde_json::{Value, json};

use super::grants::BARE;
use crate::mocks::judge::response;
use crate::mocks::service::{KEY, MockService, Request, hang, run_with};
use crate::support::{Project, column};

/// The bare guest's commands for the two.
const IMPORTS: [&str; 2] = ["http", "wasi-http"];

/// `/STATUS/URL` redirects there. Any other path is answered with the request, and its `Authorization` as `x-note`.
fn server() -> MockService {
    MockService::start(|request, _| {
        let path = request.line.split_once(" /").unwrap().1;
        match path.split_once('/') {
            Some((status, "loop")) => response(&format!("{status} Moved\r\nLocation: /{path}"), ""),
            Some((status, target)) => response(&format!("{status} Moved\r\nLocation: {target}"), ""),
            None if path == "missing" => response("404 Not Found", "gone"),
            None if path == "hang" => hang(),
            None if path == "drip" => "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort".to_owned(),
            None if path == "flood" => format!("HTTP/1.1 200 OK\r\n\r\n{}", "x".repeat((16 << 20) + 1)),
            None => {
                let token = request.credentials.trim_start_matches("Bearer ");
                let body = format!("{} <{}> <{token}>", request.line, request.body);
                response(&format!("200 OK\r\nX-Note: {}", request.credentials), &body)
            }
        }
    })
}

fn host(server: &MockService) -> &str {
    server.url.trim_start_matches("http://")
}

fn granting(hosts: &[&str], more: &str) -> Project {
    let project = Project::empty();
    project.write("bare.wasm", fs::read(BARE).expect("run scripts/build-guests"));
    let table = format!("[plugins.bare]\ntimeout = '60s'\nhttp = {hosts:?}\n{more}");
    project.write("engine.toml", format!("plugin_paths = ['bare.wasm']\n{table}"));
    project
}

/// Runs a command with a key in `SERVICE_KEY` and every proxy at `proxy`. The key must be in no output and no file.
fn run(project: &Project, proxy: &MockService, line: &str, status: i32) -> String {
    let key = format!("Bearer {KEY}");
    let mut variables = vec![("SERVICE_KEY", key.as_str()), ("NO_PROXY", ""), ("no_proxy", "")];
    variables.extend(["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "ALL_PROXY"].map(|name| (name, proxy.url.as_str())));
    run_with(&variables, &proxy.url, "unused", project, line, status)
}

/// For each command, its answer, or its failure as "kind: message". None may go through a proxy.
fn ask(project: &Project, commands: &[String]) -> Vec<String> {
    let rows: Vec<_> = commands.iter().map(|command| json!({"completion": command}).to_string()).collect();
    project.write("rows.jsonl", rows.join("\n"));
    let proxy = server();
    let printed = run(project, &proxy, "score rows.jsonl", 0);
    assert!(proxy.requests().is_empty());
    let answer = |line: &str| {
        let score = &line.parse::<Value>().unwrap()["plugins"]["bare"];
        let text = |pointer| score.pointer(pointer).and_then(Value::as_str);
        match text("/error/kind") {
            Some(kind) => format!("{kind}: {}", text("/error/message").unwrap()),
            None => text("/note").unwrap().to_owned(),
        }
    };
    printed.lines().take(commands.len()).map(answer).collect()
}

/// Sends each request through both imports. Its answer must start with the text beside it.
#[track_caller]
fn check(project: &Project, prefix: &str, cases: &[(String, String)]) {
    for import in IMPORTS {
        let commands: Vec<_> = cases.iter().map(|(request, _)| format!("{prefix}{import} {request}")).collect();
        for (answer, (request, expected)) in ask(project, &commands).iter().zip(cases) {
            assert!(answer.starts_with(expected), "{import} {request}: {answer}");
        }
    }
}

fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

#[test]
fn requests_reach_a_granted_host_and_any_status_comes_back() {
    let server = server();
    let url = &server.url;
    let by_name = host(&server).replace("127.0.0.1", "localhost");
    let cases = [
        (format!("GET {url}/a?b=c"), "200 [] GET /a?b=c <>".to_owned()),
        (format!("POST {url}/a body=héllo Authorization:mine"), "200 [mine] POST /a <héllo>".to_owned()),
        (format!("PUT {url}/a kib=200"), format!("200 [] PUT /a <{}>", "x".repeat(200 << 10))),
        (format!("GET {url}/missing"), "404 [] gone".to_owned()),
        (format!("GET http://{}/a", by_name.to_uppercase()), "200 [] GET /a".to_owned()),
    ];
    check(&granting(&[host(&server), &by_name], ""), "", &cases);
}

#[test]
fn any_other_host_ends_the_call_though_the_guest_ignores_errors() {
    let granted = server();
    let other = server();
    let refusal = format!(
        "denied: tried to reach {}, which is not in the plugin's `http` setting. To allow that, add \"{}\" to it",
        other.url,
        host(&other)
    );
    let by_name = granted.url.replace("127.0.0.1", "localhost");
    let cases = [
        (format!("GET {}/private", other.url), refusal.clone()),
        (format!("GET {}@{}/", granted.url, host(&other)), refusal.clone()),
        (format!("GET {}/ Host:{}", other.url, host(&granted)), refusal),
        (format!("GET {by_name}/"), format!("denied: tried to reach {by_name}, ")),
        (format!("GET ftp://{}/", host(&granted)), "denied: tried to reach ftp://".to_owned()),
        (format!("CONNECT {}/", granted.url), "denied: tried the method CONNECT".to_owned()),
        (format!("trace {}/", granted.url), "denied: tried the method trace".to_owned()),
    ];
    check(&granting(&[host(&granted)], ""), "ignoring ", &cases);

    let plain = format!("GET {}/", granted.url);
    let only_https = granting(&[&format!("https://{}", host(&granted))], "");
    check(&only_https, "ignoring ", &[(plain.clone(), "denied: ".to_owned())]);
    let no_grant = format!(
        "denied: tried to reach {}, and this plugin has no `http` grant. To allow that, give it the setting \
         `http = [\"{}\"]`",
        granted.url,
        host(&granted)
    );
    check(&granting(&[], ""), "ignoring ", &[(plain, no_grant)]);
    assert!(granted.requests().is_empty() && other.requests().is_empty());
}

#[test]
fn a_guest_cannot_set_the_headers_of_the_connection() {
    let server = server();
    let forged =
        "Host:elsewhere Content-Length:1 Transfer-Encoding:chunked Upgrade:h2c Accept-Encoding:gzip X-Own:kept";
    let case = (format!("POST {}/a body=whole {forged}", server.url), "200 [] POST /a <whole>".to_owned());
    check(&granting(&[host(&server)], ""), "", &[case]);
    assert_eq!(server.requests().len(), 2);
    for request in server.requests() {
        let sent =
            ["host", "x-own", "transfer-encoding", "upgrade", "accept-encoding"].map(|name| header(&request, name));
        assert_eq!(sent, [Some(host(&server)), Some("kept"), None, None, None]);
    }
}

#[test]
fn redirects_are_followed_within_the_list_and_cannot_leave_it() {
    let [first, second, other] = [(); 3].map(|()| server());
    let project = granting(&[host(&first), host(&second)], "");
    let post = |path: &str| format!("POST {}/{path} body=data Authorization:mine", first.url);
    let followed = [
        (post("302//a"), "200 [mine] GET /a <>".to_owned()),
        (post("303//a"), "200 [mine] GET /a <>".to_owned()),
        (post("307//a"), "200 [mine] POST /a <data>".to_owned()),
        (post(&format!("308/{}/a", second.url)), "200 [] POST /a <data>".to_owned()),
    ];
    check(&project, "", &followed);
    assert!(ask(&project, &[format!("http {}", post("307/loop"))])[0].ends_with("redirected more than 10 times"));

    let refusal = |by: &MockService| format!("denied: was redirected by {} to {}, which is not in", by.url, other.url);
    let refused = [
        (post(&format!("302/{}/", other.url)), refusal(&first)),
        (post(&format!("307///{}/", host(&other))), refusal(&first)),
        (post(&format!("301/{}/308/{}/", second.url, other.url)), refusal(&second)),
        (post("302/data:,text"), format!("denied: was redirected by {} to a `data:` URL", first.url)),
    ];
    check(&project, "ignoring ", &refused);
    assert!(other.requests().is_empty());
}

#[test]
fn a_response_is_bounded_in_size_and_time() {
    let server = server();
    let url = &server.url;
    let flood = (format!("GET {url}/flood"), format!("invalid: {url} sent more than the limit of 16 MiB"));
    check(&granting(&[host(&server)], ""), "ignoring ", &[flood]);
    let late = (format!("GET {url}/hang"), "unavailable: waited for HTTP responses past its limit of 300ms".to_owned());
    check(&granting(&[host(&server)], "http_timeout = '300ms'"), "ignoring ", &[late]);
}

#[test]
fn a_response_that_never_ends_is_given_up() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        use std::io::{Read, Write};
        let mut stream = listener.accept().unwrap().0;
        assert!(stream.read(&mut [0; 1024]).unwrap() > 0);
        let mut piece = "HTTP/1.1 200 OK\r\n\r\n";
        while stream.write_all(piece.as_bytes()).is_ok() {
            piece = "x";
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    });
    let answers = ask(&granting(&[&address], ""), &[format!("http GET http://{address}/ timeout-ms=500")]);
    assert_eq!(answers, [format!("unavailable: no answer from http://{address}: timed out after 500ms")]);
}

#[test]
fn a_server_that_breaks_off_is_an_outage() {
    let server = server();
    let answers = ask(&granting(&[host(&server)], ""), &[format!("http GET {}/drip", server.url)]);
    assert!(answers[0].starts_with(&format!("unavailable: no answer from {}: ", server.url)), "{answers:?}");
}

fn key_for(host: &str) -> String {
    format!("http_headers_env = {{ '{host}' = {{ Authorization = 'SERVICE_KEY' }} }}")
}

#[test]
fn a_key_goes_only_to_its_host_and_the_guest_never_sees_it() {
    let keyed = server();
    let plain = server();
    let cases = [
        (format!("GET {}/a Authorization:mine", keyed.url), "200 [Bearer [key]] GET /a <> <[key]>".to_owned()),
        (format!("GET {}/307/{}/a", keyed.url, plain.url), "200 [] GET /a <> <>".to_owned()),
        (format!("GET {}/a", plain.url), "200 [] GET /a <> <>".to_owned()),
    ];
    check(&granting(&[host(&keyed), host(&plain)], &key_for(host(&keyed))), "", &cases);
    let credentials = |server: &MockService| Vec::from_iter(server.requests().into_iter().map(|it| it.credentials));
    assert_eq!(credentials(&keyed), vec![format!("Bearer {KEY}"); 4]);
    assert_eq!(credentials(&plain), [""; 4]);
}

#[test]
fn a_run_trains_on_a_servers_scores_and_records_no_key() {
    let server = MockService::start(|request, _| {
        assert_eq!(request.credentials, format!("Bearer {KEY}"));
        response("200 OK", "0.25")
    });
    let project = Project::tiny();
    let settings =
        project.read("engine.toml").replace("config = {", &format!("config = {{ always = 'post {}',", server.url));
    let grant = format!("plugins.probe = {{ http = ['{}'], {},", host(&server), key_for(host(&server)));
    project.write("engine.toml", settings.replace("plugins.probe = {", &grant));
    run(&project, &self::server(), "run --out r", 0);
    assert_eq!(column(&project.samples("r", "train"), "/reward"), vec![json!(0.25); 16]);
    assert!(project.read("r/config.toml").contains("SERVICE_KEY"));
    assert!(server.requests().iter().all(|request| request.json()["reply"].is_string()));

    let down = MockService::start(|_, _| response("503 Down", "starting"));
    project.write("engine.toml", project.read("engine.toml").replace(host(&server), host(&down)));
    assert!(
        run(&project, &self::server(), "run --out down", 1).contains("`probe` cannot score: the server answered 503")
    );
}

#[test]
fn more_calls_wait_at_once_than_there_are_threads() {
    let all_waiting = Barrier::new(8);
    let server = MockService::start(move |_, _| {
        all_waiting.wait();
        response("200 OK", "together")
    });
    let project = granting(&[host(&server)], "");
    project.write("engine.toml", format!("threads = 1\n{}", project.read("engine.toml")));
    assert_eq!(ask(&project, &vec![format!("http GET {}/", server.url); 8]), ["200 [] together"; 8]);
}

#[test]
fn a_wrong_grant_stops_the_load_and_quotes_no_key() {
    let unused = server();
    let as_value = format!("http_headers_env = {{ 'localhost:1' = {{ Authorization = '{}' }} }}", &KEY[..15]);
    let with_password = format!("me:{}@localhost:1", &KEY[..15]);
    for (hosts, more, words) in [
        (&[][..], "config.needs = ['http']".to_owned(), r#"`http = ["HOST:PORT"]` under [plugins.bare]"#),
        (&["localhost:1/mcp"], String::new(), "plugins.bare.http: a host has no path"),
        (&[with_password.as_str()], String::new(), "no user or password"),
        (&["localhost:1"], as_value, "in capitals"),
        (&["localhost:1"], key_for("localhost:2"), r#""localhost:2" is not in the plugin's `http` setting"#),
        (&["localhost:1"], key_for("localhost:1").replace("SERVICE", "UNSET"), "UNSET_KEY is not set"),
        (&["service.invalid:1"], key_for("service.invalid:1"), r#"Write "https://service.invalid:1""#),
    ] {
        let project = granting(hosts, &more);
        project.write("rows.jsonl", r#"{"completion": "say hello"}"#);
        let printed = run(&project, &unused, "score rows.jsonl", 2);
        assert!(printed.contains(words), "{printed}");
    }
}
