//! Small components that would take gigabytes or minutes to compile. The sandbox's own tests use them too.

fn each(count: usize, text: impl Fn(usize) -> String) -> String {
    (0..count).map(text).collect::<Vec<_>>().join(" ")
}

fn module(items: &str) -> Vec<u8> {
    wat::parse_str(format!("(component (core module (memory 1) {items}))")).unwrap()
}

fn function(locals: usize, body: &str) -> String {
    format!("(func (param i32) (local {}) {body})", "i32 ".repeat(locals))
}

/// 20,000 locals, each set under a branch.
pub fn many_locals() -> Vec<u8> {
    let set = each(20_000, |local| format!("(if (local.get 0) (then (local.set {local} (i32.const 1))))"));
    let used = each(20_000, |local| format!("(i32.store (i32.const 0) (local.get {local}))"));
    module(&function(20_000, &(set + &used)))
}

/// Each with its name.
pub fn all() -> Vec<(&'static str, Vec<u8>)> {
    let many = |text: &str, count| format!("{text} ").repeat(count);
    let wide = format!("(type $wide (func (param {0}) (result {0})))", many("i32", 1000));
    let block_parameters = many("local.get 0", 1000) + &many("block (type $wide) local.get 0 br_if 0 end", 10_000);
    let doubling = each(40, |inner| {
        let twice = many("(instance (instantiate $inner))", 2);
        format!("(component (alias outer 1 {inner} (component $inner)) {twice})")
    });
    let sparse = r#"(core module (memory 256) (data (i32.const 0) "a") (data (i32.const 16000000) "a"))"#;
    let wide_function = format!("{wide} {}", many("(func (type $wide) unreachable)", 20_000));
    vec![
        ("locals", many_locals()),
        ("nesting", module(&function(0, &(many("loop", 50_000) + &many("local.get 0 br_if 0 end", 50_000))))),
        (
            "br_table",
            module(&function(0, &many(&format!("block local.get 0 br_table {} end", many("0 1", 30_000)), 40))),
        ),
        ("block parameters", module(&(wide + &function(0, &(block_parameters + "unreachable"))))),
        ("functions", module(&many("(func)", 1_000_000))),
        ("signatures", module(&format!("{wide_function} (elem declare func {})", each(20_000, |it| it.to_string())))),
        ("elements", module(&format!("(func) (elem func {})", many("0", 1_000_000)))),
        (
            "instances",
            wat::parse_str(format!("(component (component) {doubling} (instance (instantiate 40)))")).unwrap(),
        ),
        ("memory images", wat::parse_str(format!("(component {})", many(sparse, 900))).unwrap()),
    ]
}

/// It passes the estimate, and takes over 200 MiB.
#[allow(dead_code, reason = "only a child process can be stopped")]
pub fn hungry() -> Vec<u8> {
    module(&"(func) ".repeat(100_000))
}

/// It passes the estimate, and takes several seconds.
#[allow(dead_code, reason = "only a child process can be stopped")]
pub fn slow() -> Vec<u8> {
    let branches = "(if (i32.load (local.get 0)) (then (i32.store (local.get 0) (i32.const 1)))) ".repeat(500);
    module(&function(0, &branches).repeat(1000))
}
