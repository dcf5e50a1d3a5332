import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

export const sdk = fileURLToPath(new URL("..", import.meta.url));

const scratch = realpathSync(mkdtempSync(join(tmpdir(), "rollout-js-test-")));
process.on("exit", () => rmSync(scratch, { recursive: true }));

/** A new folder that holds these files. */
export function folderWith(files = {}) {
  const folder = mkdtempSync(join(scratch, "case-"));
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  }
  return folder;
}

export function run(program, args, { cwd = scratch, env } = {}) {
  // With NODE_TEST_CONTEXT, a nested `node --test` would run nothing.
  const options = { cwd, env: { ...process.env, NODE_TEST_CONTEXT: undefined, ...env } };
  return new Promise((resolve) => {
    execFile(program, args, options, (error, stdout, stderr) => {
      resolve({ status: error ? (error.code ?? error.signal) : 0, stdout, stderr });
    });
  });
}

export async function succeeds(running) {
  const result = await running;
  assert.equal(result.status, 0, result.stdout + result.stderr);
  return result;
}

export const build = (source, out, options) => run(process.execPath, [join(sdk, "build.mjs"), source, out], options);
