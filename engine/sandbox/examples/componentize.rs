//! Wraps a core module made with wit-bindgen into a component: `componentize IN.wasm OUT.wasm`.

use std::{env, error::Error, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [input, output] = arguments.as_slice() else {
        return Err("usage: componentize IN.wasm OUT.wasm".into());
    };
    let module = fs::read(input).map_err(|error| format!("cannot read {}: {error}", input.display()))?;
    let component = rollout_sandbox::componentize(&module)?;
    fs::write(output, component).map_err(|error| format!("cannot write {}: {error}", output.display()))?;
    Ok(())
}
