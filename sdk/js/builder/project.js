import { existsSync, realpathSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname, join, parse, resolve } from "node:path";

import { Mistake } from "./errors.js";

/** @typedef {{ folder: string, main: string, name: string, version: string }} Project */

/**
 * @param {string} source A folder with a package.json, or one module.
 * @returns {Project}
 */
export function readProject(source) {
  if (!existsSync(source)) throw new Mistake(`there is no file or folder ${source}`);
  const path = realpathSync(source);
  if (statSync(path).isFile()) return { folder: dirname(path), main: path, name: parse(source).name, version: "0.0.0" };

  const manifest = join(path, "package.json");
  if (!existsSync(manifest)) throw new Mistake(`${source} has no package.json: add one, or name the plugin's file`);
  let fields;
  try {
    fields = createRequire(manifest)(manifest);
  } catch (error) {
    throw new Mistake(/** @type {Error} */ (error).message);
  }
  const main = resolve(path, String(fields?.main ?? "index.js"));
  if (!statSync(main, { throwIfNoEntry: false })?.isFile()) {
    throw new Mistake(`there is no file ${main}: set "main" in package.json to the module that exports the plugin`);
  }
  const [name, version] = [fields?.name ?? basename(path), fields?.version ?? "0.0.0"].map(String);
  return { folder: path, main, name, version };
}
