//! The `files` grant, through the contract and through WASI.

use std::{os::unix::fs::symlink, process::Command};

use tempfile::TempDir;

use crate::support::*;

/// A plugin that may read `granted/`, beside which lies `secret`.
fn granted() -> (Plugin, TempDir) {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("granted");
    fs::create_dir_all(folder.join("sub")).unwrap();
    for (name, text) in [("../secret", "hidden"), ("b", "0123456789"), ("a", ""), ("sub/é", "deep")] {
        fs::write(folder.join(name), text).unwrap();
    }
    symlink("sub/é", folder.join("inside")).unwrap();
    symlink("../secret", folder.join("out")).unwrap();
    symlink("..", folder.join("up")).unwrap();
    symlink(root.path().join("secret"), folder.join("far")).unwrap();
    assert!(Command::new("mkfifo").arg(folder.join("pipe")).status().unwrap().success());
    (load_bare(json!({}), ROOMY, Grants { files: Some(folder), ..Grants::default() }).unwrap(), root)
}

#[test]
fn files_below_the_folder_can_be_read() {
    let (plugin, _root) = granted();
    let listing = "a b far inside out pipe sub up";
    for (command, expected) in [
        ("entries .", listing),
        ("entries", listing),
        ("ls", listing),
        ("entries sub", "é"),
        ("size b", "10"),
        ("read b 2 3", "234"),
        ("read b 8 4294967295", "89"),
        ("read b 18446744073709551615 1", ""),
        ("read sub/../inside 0 9", "deep"),
        ("cat sub/../inside", "deep"),
        ("times b", "0"),
    ] {
        assert_eq!(answer(&plugin, command), expected, "{command}");
    }
    assert_fails(&ask(&plugin, "size gone"), FailureKind::Plugin, "cannot read `gone`");
}

#[test]
fn no_path_leaves_the_folder() {
    let (plugin, root) = granted();
    let absolute = root.path().join("secret");
    for path in ["../secret", "sub/../../secret", "../granted/b", "out", "far", "up/secret", absolute.to_str().unwrap()]
    {
        assert_fails(&ask(&plugin, &format!("read {path} 0 9")), FailureKind::Denied, path);
        assert_fails(&ask(&plugin, &format!("size {path}")), FailureKind::Denied, path);
        assert_fails(&ask(&plugin, &format!("cat {path}")), FailureKind::Plugin, "not-permitted");
    }
    for path in ["..", "up", root.path().to_str().unwrap()] {
        assert_fails(&ask(&plugin, &format!("entries {path}")), FailureKind::Denied, path);
    }
}

#[test]
fn nothing_can_be_written() {
    let (plugin, _root) = granted();
    let before = answer(&plugin, "ls");
    for command in ["create new", "create b", "remove b"] {
        assert_fails(&ask(&plugin, command), FailureKind::Plugin, "not-permitted");
    }
    assert_eq!(answer(&plugin, "ls"), before);
}

#[test]
fn a_fifo_does_not_block() {
    let (plugin, _root) = granted();
    assert_fails(&ask(&plugin, "read pipe 0 1"), FailureKind::Plugin, "not a regular file");
    assert_fails(&ask(&plugin, "entries pipe"), FailureKind::Plugin, "`pipe`");
    assert_fails(&ask(&plugin, "cat pipe"), FailureKind::Plugin, "not-permitted");
}

#[test]
fn one_read_is_bounded() {
    let (plugin, root) = granted();
    fs::File::create(root.path().join("granted/large")).unwrap().set_len(64 * MIB + 1).unwrap();
    assert_eq!(answer(&plugin, "read large 67108862 4294967295"), "\0\0\0");
    assert_fails(&ask(&plugin, "read large 0 4294967295"), FailureKind::Plugin, "limit of 64 MiB");
}

#[test]
fn open_files_are_bounded() {
    let (plugin, _root) = granted();
    assert_eq!(answer(&plugin, &["cat b"; 100].join("; ")), "0123456789");
    assert_eq!(answer(&plugin, &["hold b"; 16].join("; ")), "");
    assert_fails(&ask(&plugin, &["hold b"; 17].join("; ")), FailureKind::Memory, "limit of 16 open files");
}

#[test]
fn a_folder_that_vanishes_is_an_outage() {
    let (plugin, root) = granted();
    drop(root);
    assert_fails(&ask(&plugin, "size b"), FailureKind::Unavailable, "cannot be opened");
}
