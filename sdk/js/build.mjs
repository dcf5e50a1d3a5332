// Builds a plugin: node build.mjs SOURCE OUT. SOURCE is a project's folder or one module.
// The exit status is 2 for a mistake of the author's, and 1 for any other.

import { writeFileSync } from "node:fs";

import { bundle } from "./builder/bundle.js";
import { componentize } from "./builder/componentize.js";
import { BuildError, Mistake } from "./builder/errors.js";
import { readProject } from "./builder/project.js";
import { findToolchain } from "./builder/toolchain.js";

try {
  const [source, out, ...rest] = process.argv.slice(2);
  if (!out || rest.length > 0) throw new Mistake("usage: node build.mjs SOURCE OUT");
  const project = readProject(source);
  const toolchain = await findToolchain(project.folder);
  writeFileSync(out, componentize(await bundle(project, toolchain), toolchain));
} catch (error) {
  const expected = error instanceof BuildError || (error instanceof Error && "syscall" in error);
  if (!expected) throw error;
  // Messages quote the author's code, which must not drive the terminal.
  console.error(`error: ${error.message.replace(/[^\P{Cc}\n\t]/gu, "\uFFFD")}`);
  process.exitCode = error instanceof Mistake ? 2 : 1;
}
