// Has jco run the bundle's top level, and snapshot the JavaScript engine into a component.

import { spawnSync } from "node:child_process";
import { copyFileSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";

import { authorFrames, BUNDLE_NAME } from "../src/guest/stack.js";
import { BuildError, Mistake } from "./errors.js";

/** @import { Bundle } from "./bundle.js" */

/**
 * @param {Bundle} bundle
 * @param {import("./toolchain.js").Toolchain} toolchain
 */
export function componentize({ code, locations }, { jco }) {
  const scratch = mkdtempSync(join(tmpdir(), "rollout-plugin-"));
  try {
    // componentize-js loses the source if its temporary folder lies below the working one.
    const folder = join(scratch, "source");
    mkdirSync(folder);
    writeFileSync(join(folder, BUNDLE_NAME), code);
    copyFileSync(new URL("../wit/plugin.wit", import.meta.url), join(folder, "plugin.wit"));
    const options = ["--wit", "plugin.wit", "--out", "plugin.wasm", "--disable", "fetch-event"];
    const run = spawnSync(process.execPath, [jco, "componentize", BUNDLE_NAME, ...options], {
      cwd: folder,
      env: { ...process.env, TMPDIR: scratch },
      encoding: "utf8",
      maxBuffer: Infinity,
    });
    if (run.status !== 0)
      throw explain(stripVTControlCharacters(run.stderr || String(run.error ?? run.signal)), locations);
    return readFileSync(join(folder, "plugin.wasm"));
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}

/** @type {(stderr: string, locations: Bundle["locations"]) => BuildError} */
function explain(stderr, locations) {
  const [, report] = stderr.split("Exception while evaluating top-level script\n");
  if (!report) return new BuildError(`jco failed:\n${stderr.trim()}`);
  const [thrown] = report.split(/^(?:Additionally, some promises|Stack:| {4}at )/m);
  const message = thrown.replace(/^\S+:\d+:\d+ (Failure: )?/, "").trim();
  const frames = authorFrames(report.split("Stack:")[1] ?? "", locations);
  return new Mistake([`the plugin failed as it was loaded: ${message}`, ...frames].join("\n"));
}
