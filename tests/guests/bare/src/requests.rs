//! The commands that send HTTP requests. One is `METHOD URL`, then any of `name:value`, `body=TEXT`, `kib=COUNT`,
//! `timeout-ms=COUNT` and `times=COUNT`. Its answer is the status, the header `x-note` and the body.

use wasip2::{
    clocks::monotonic_clock,
    http::{outgoing_handler, types as wasi},
    io::{poll, streams::StreamError},
};

use crate::{
    commands::number,
    rollout::plugin::{http, types::Failure},
    system::debug,
};

#[derive(Default)]
struct Request {
    method: String,
    url: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
    timeout_ms: Option<u64>,
    /// Through WASI, so many are sent before the first is awaited.
    times: usize,
}

fn parse(command: &str) -> Request {
    let mut words = command.split(' ');
    let [method, url] = [words.next(), words.next()].map(|word| word.unwrap().to_owned());
    let mut request = Request { method, url, times: 1, ..Request::default() };
    for word in words {
        match word.split_once('=') {
            Some(("body", text)) => request.body = text.into(),
            Some(("kib", count)) => request.body = vec![b'x'; number::<usize>(count) << 10],
            Some(("timeout-ms", count)) => request.timeout_ms = Some(number(count)),
            Some(("times", count)) => request.times = number(count),
            _ => request.headers.extend(word.split_once(':').map(|(name, value)| (name.into(), value.into()))),
        }
    }
    request
}

fn answer(status: u16, note: &[u8], body: &[u8]) -> String {
    format!("{status} [{}] {}", String::from_utf8_lossy(note), String::from_utf8_lossy(body))
}

pub fn send(command: &str) -> Result<String, Failure> {
    let Request { method, url, headers, body, timeout_ms, .. } = parse(command);
    let options = serde_json::json!({"timeout": timeout_ms.map(|count| count as f64 / 1e3)});
    let response = http::send(&method, &url, &headers, &body, &options.to_string())?;
    let note = response.headers.iter().find(|(name, _)| name == "x-note").map_or("", |(_, value)| value);
    Ok(answer(response.status, note.as_bytes(), &response.body))
}

pub fn send_by_wasi(command: &str) -> Result<String, String> {
    let request = parse(command);
    let futures = (0..request.times).map(|_| start(&request)).collect::<Result<Vec<_>, _>>()?;
    futures.iter().for_each(|future| future.subscribe().block());
    futures.iter().try_fold(String::new(), |_, future| read(future))
}

/// Which is first: the response, as 0, or a timer of 50 ms.
pub fn race(command: &str) -> Result<String, String> {
    let future = start(&parse(command))?;
    Ok(debug(poll::poll(&[&future.subscribe(), &monotonic_clock::subscribe_duration(50_000_000)])))
}

fn start(request: &Request) -> Result<wasi::FutureIncomingResponse, String> {
    let headers = wasi::Fields::new();
    for (name, value) in &request.headers {
        headers.append(name, value.as_bytes()).map_err(debug)?;
    }
    let (scheme, rest) = request.url.split_once("://").unwrap();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let scheme = if scheme == "http" { wasi::Scheme::Http } else { wasi::Scheme::Other(scheme.into()) };
    let method =
        if request.method == "POST" { wasi::Method::Post } else { wasi::Method::Other(request.method.clone()) };
    let outgoing = wasi::OutgoingRequest::new(headers);
    outgoing.set_method(&method).map_err(debug)?;
    outgoing.set_scheme(Some(&scheme)).map_err(debug)?;
    outgoing.set_authority(Some(authority)).map_err(debug)?;
    outgoing.set_path_with_query(Some(path)).map_err(debug)?;
    let options = wasi::RequestOptions::new();
    options.set_first_byte_timeout(request.timeout_ms.map(|count| count * 1_000_000)).map_err(debug)?;

    let body = outgoing.body().map_err(debug)?;
    let future = outgoing_handler::handle(outgoing, Some(options)).map_err(debug)?;
    let stream = body.write().map_err(debug)?;
    request.body.chunks(4096).try_for_each(|chunk| stream.blocking_write_and_flush(chunk)).map_err(debug)?;
    drop(stream);
    wasi::OutgoingBody::finish(body, None).map_err(debug)?;
    Ok(future)
}

fn read(future: &wasi::FutureIncomingResponse) -> Result<String, String> {
    let response = future.get().unwrap().unwrap().map_err(debug)?;
    assert!(matches!(future.get(), Some(Err(()))), "a response is given once");
    let headers = response.headers();
    assert!(matches!(headers.delete("x-note"), Err(wasi::HeaderError::Immutable)));
    let body = response.consume().map_err(debug)?;
    let stream = body.stream().map_err(debug)?;
    let mut bytes = Vec::new();
    loop {
        match stream.blocking_read(1 << 16) {
            Ok(chunk) => bytes.extend(chunk),
            Err(StreamError::Closed) => break,
            Err(StreamError::LastOperationFailed(error)) => return Err(debug(wasi::http_error_code(&error))),
        }
    }
    drop(stream);
    let trailers = wasi::IncomingBody::finish(body);
    trailers.subscribe().block();
    assert!(matches!(trailers.get(), Some(Ok(Ok(None)))));
    Ok(answer(response.status(), &headers.get("X-Note").concat(), &bytes))
}
