// Finds jco, and the bundler and the rewriter of regular expressions that it depends on.

import { existsSync, readFileSync, realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, dirname, join } from "node:path";
import { pathToFileURL } from "node:url";

import { BuildError } from "./errors.js";

const JCO = "@bytecodealliance/jco";

/**
 * @typedef {object} Toolchain
 * @property {string} jco The path of its command's script.
 * @property {typeof import("rolldown")} rolldown
 * @property {typeof import("rolldown/utils")} syntax
 * @property {(pattern: string, flags: string, options: object) => string} rewritePattern
 */

/** @type {(folder: string) => string[]} */
const ancestors = (folder) => (dirname(folder) === folder ? [folder] : [folder, ...ancestors(dirname(folder))]);

/** @param {string} folder */
const manifestIn = (folder) => JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));

/**
 * Looks in the project, then on the PATH.
 * @param {string} project
 * @returns {Promise<Toolchain>}
 */
export async function findToolchain(project) {
  const sdk = createRequire(import.meta.url)("../package.json");
  const install = `npm install --global ${JCO}@${sdk.devDependencies[JCO]}`;

  const commands = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "jco"));
  const candidates = [
    ...ancestors(project).map((folder) => join(folder, "node_modules", JCO)),
    ...commands.filter(existsSync).flatMap((command) => ancestors(dirname(realpathSync(command))).slice(0, 3)),
  ];
  const home = candidates.find((folder) => existsSync(join(folder, "package.json")) && manifestIn(folder).name === JCO);
  if (!home) throw new BuildError(`building JavaScript needs jco. Install it with:\n  ${install}`);

  const { bin, version } = manifestIn(home);
  const jco = realpathSync(join(home, bin.jco));
  const load = (/** @type {string} */ name) => import(pathToFileURL(createRequire(jco).resolve(name)).href);
  try {
    const [rolldown, syntax, regexpu] = await Promise.all(["rolldown", "rolldown/utils", "regexpu-core"].map(load));
    return { jco, rolldown, syntax, rewritePattern: regexpu.default };
  } catch (error) {
    const [cause] = String(error).split("\n");
    throw new BuildError(
      `cannot use jco ${version} in ${home} (${cause}). With Node ${sdk.engines.node}, replace it:\n  ${install}`,
    );
  }
}
