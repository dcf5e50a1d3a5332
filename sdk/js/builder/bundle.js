// Joins the author's modules, their dependencies and the SDK into the one module that becomes the component.

import { isBuiltin, SourceMap } from "node:module";
import { join, relative, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { stripVTControlCharacters } from "node:util";

import { Mistake } from "./errors.js";
import { rewrite } from "./rewrite.js";

/** @import { Locations } from "../src/guest/stack.js" */
/** @import { Project } from "./project.js" */
/** @import { Toolchain } from "./toolchain.js" */
/** @typedef {{ code: string, locations: Locations }} Bundle */

const SDK = fileURLToPath(new URL("../src/", import.meta.url));
const ENTRY = "\0entry";
const LOCATIONS = "__rolloutLocations__";

/** @param {Project} project */
function entry({ main, name, version }) {
  const quote = JSON.stringify;
  return `
    import ${quote(join(SDK, "guest/globals.js"))};
    import { component } from ${quote(join(SDK, "guest/component.js"))};
    import { warmUp } from ${quote(join(SDK, "guest/warm-up.js"))};
    import * as plugin from ${quote(main)};
    import { write } from "rollout:plugin/log@0.1.0";
    import { entries, size, read } from "rollout:plugin/files@0.1.0";
    import { embed, entail, judge } from "rollout:plugin/models@0.1.0";
    import { Interpreter } from "rollout:plugin/python@0.1.0";
    await warmUp(write);
    export const { lifecycle, reward, environment, tasks, demonstrations } = component(
      plugin,
      { name: ${quote(name)}, version: ${quote(version)}, locations: ${LOCATIONS} },
      { log: { write }, files: { entries, size, read }, models: { embed, entail, judge }, python: { Interpreter } },
    );`;
}

/**
 * @param {Project} project
 * @param {Toolchain} toolchain
 * @param {Set<string>} refusals Gains a line for each import that cannot be bundled.
 * @returns {import("rolldown").Plugin}
 */
function resolver(project, toolchain, refusals) {
  return {
    name: "rollout-plugin",
    async resolveId(id, importer = ENTRY, { kind }) {
      if (id === ENTRY) return id;
      if (importer === ENTRY && id.startsWith("rollout:")) return { id, external: true };
      // There must be one copy of the SDK, whichever others are installed.
      if (/^#?rollout-plugin$/.test(id)) return join(SDK, "index.js");

      const found = id.startsWith("node:") ? null : await this.resolve(id, importer, { kind });
      const native = (found?.id ?? id).endsWith(".node");
      if (found && !found.external && !native) return found;
      const advice = "Read data through `files`, run models through `models`, and call servers with `fetch`";
      const reason =
        native || isBuiltin(id)
          ? `${native ? "a native addon" : "a part of Node"}, which cannot run in WASM. ${advice}`
          : `which was not found: ${id.startsWith(".") ? "check the path" : "install it with `npm install`"}`;
      refusals.add(`${relative(project.folder, importer)} imports "${id}", ${reason}`);
      return { id, external: true };
    },
    load: (id) => (id === ENTRY ? entry(project) : null),
    transform(code, id) {
      if (id.startsWith(SDK) || !/\.[cm]?[jt]s$/.test(id)) return null;
      return { code: rewrite(code, id, toolchain), map: null };
    },
  };
}

/**
 * @param {import("rolldown").OutputChunk} chunk
 * @param {string} folder
 * @returns {Locations}
 */
function locate({ code, map, moduleIds }, folder) {
  const sourceMap = new SourceMap(JSON.parse(String(map)));
  const authors = new Set(moduleIds.filter((id) => !id.startsWith(SDK)));
  return code.split("\n").map((text, line) => {
    /** @type {Locations[number]} */
    const stretches = [];
    for (const { index } of text.matchAll(/[\w$]+/g)) {
      const origin = sourceMap.findEntry(line, index);
      const mapped = "originalSource" in origin && origin.generatedLine === line;
      const known = mapped && authors.has(resolve(folder, origin.originalSource));
      const place = known ? `${origin.originalSource.replaceAll(sep, "/")}:${origin.originalLine + 1}` : null;
      if (place !== (stretches.at(-1)?.[1] ?? null)) stretches.push([index, place]);
    }
    return stretches;
  });
}

/**
 * @param {Project} project
 * @param {Toolchain} toolchain
 * @returns {Promise<Bundle>}
 */
export async function bundle(project, toolchain) {
  /** @type {Set<string>} */
  const refusals = new Set();
  const built = await toolchain.rolldown
    .build({
      input: ENTRY,
      cwd: project.folder,
      // Packages offer their builds without Node under these names.
      platform: "browser",
      resolve: { conditionNames: ["worker", "browser", "default"] },
      plugins: [resolver(project, toolchain, refusals)],
      logLevel: "silent",
      // Its comments would hold this machine's paths.
      experimental: { attachDebugInfo: "none" },
      write: false,
      output: { dir: project.folder, format: "esm", codeSplitting: false, sourcemap: "hidden", minify: false },
    })
    .catch((/** @type {Error & { errors?: Error[] }} */ error) => {
      const messages = (error.errors ?? [error]).map(({ message }) => stripVTControlCharacters(message).trim());
      throw new Mistake([...refusals, ...messages].join("\n"));
    });
  if (refusals.size > 0) throw new Mistake([...refusals].sort().join("\n"));

  const [chunk] = built.output;
  const locations = locate(chunk, project.folder);
  return { code: chunk.code.replace(LOCATIONS, () => JSON.stringify(locations)), locations };
}
