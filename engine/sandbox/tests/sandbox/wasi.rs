//! What a guest sees of WASI.

use std::{io::ErrorKind, net::TcpListener, path::Path, process::Command};

use crate::support::*;

/// Runs `attempt` with the port of a listener on loopback, which nothing may reach.
fn assert_unreached(attempt: impl FnOnce(u16)) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    attempt(listener.local_addr().unwrap().port());
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn there_is_no_network() {
    let plugin = bare(ROOMY);
    assert_unreached(|port| {
        assert_fails(&ask(&plugin, &format!("tcp {port}")), FailureKind::Plugin, "access-denied");
        assert_fails(
            &ask(&plugin, &format!("wasi-http GET http://127.0.0.1:{port}/")),
            FailureKind::Denied,
            "no `http` grant",
        );
    });
    assert_fails(&ask(&plugin, "udp"), FailureKind::Plugin, "access-denied");
}

#[test]
fn output_becomes_log_lines() {
    let outcome = ask(&bare(ROOMY), "out on; err oops\n; out e\n\ntwo\n; log-error bad; out unfinished; trap");
    let expected = ["warn: oops", "info: one", "info: ", "info: two", "error: bad", "info: unfinished"];
    assert_eq!(lines(&outcome.log), expected);
}

#[test]
fn time_is_virtual_and_nans_are_canonical() {
    let plugin = bare(ROOMY);
    for (commands, expected) in [
        ("date", "0"),
        ("recurse 1000; now-ms", "0"),
        ("sleep 30; sleep 5; now-ms", "35"),
        ("race 3 2 2 3", "[1]"),
        ("race 3600000 4; now-ms", "4"),
        ("spin 1", "999"),
        ("nan", "7ff8000000000000"),
    ] {
        assert_eq!(answer(&plugin, commands), expected, "{commands}");
    }
}

#[test]
fn a_component_from_cargos_wasip2_target_loads_as_it_comes() {
    let target = ["--target", "wasm32-wasip2"];
    let library = Command::new("rustc").args(["--print", "target-libdir"]).args(target).output().unwrap().stdout;
    if !Path::new(String::from_utf8(library).unwrap().trim()).is_dir() {
        eprintln!("skipped: run `rustup target add wasm32-wasip2`");
        return;
    }
    let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join("wasip2");
    let mut cargo = Command::new("cargo");
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../plugins")).env("CARGO_TARGET_DIR", &built);
    assert!(
        cargo
            .args(["build", "--quiet", "--locked", "--release", "-p", "bare"])
            .args(target)
            .status()
            .unwrap()
            .success()
    );

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.txt"), "granted").unwrap();
    let bytes = fs::read(built.join("wasm32-wasip2/release/bare.wasm")).unwrap();
    let grants = Grants { files: Some(folder.path().into()), ..Grants::default() };
    let plugin = SANDBOX.load(&bytes, &JsonObject::new(), ROOMY, grants).unwrap();
    assert_eq!(answer(&plugin, "std-sleep 5; std-cat a.txt"), "granted");
    assert_eq!(lines(&ask(&plugin, "std-print hello").log), ["info: hello"]);
    assert_unreached(|port| assert_fails(&ask(&plugin, &format!("std-tcp {port}")), FailureKind::Plugin, "Denied"));
}
