// For `node --test`: stand-ins for the host's capabilities, and ways to try an expert.

import { Failure } from "./failure.js";
import { readMessage, writeMessage } from "./guest/convert.js";
import { host } from "./host.js";

export { playExpert, scoreExpert } from "./playing.js";

/** @import * as wit from "./guest/wit.js" */
/** @import { Claim, Entailment, Options } from "./models.js" */
/** @import { Message } from "./task.js" */

/**
 * @typedef {object} FakeModels
 * @property {(texts: string[], options: Options) => ArrayLike<number>[]} [embed]
 * @property {(claims: Claim[], options: Options) => Entailment[]} [entail]
 * @property {(messages: Message[], options: Options) => string | Message} [judge]
 */

/**
 * Makes `files` and `models` answer from these. One that is left out is denied, as without its grant.
 * @param {{ files?: Record<string, string | Uint8Array>, models?: FakeModels }} fakes `files` maps paths to contents.
 * @returns {() => void} Puts back what answered before.
 */
export function fake({ files, models }) {
  const before = { files: host.files, models: host.models };
  Object.assign(host, { files: files && fakeFiles(files), models: models && fakeModels(models) });
  return () => void Object.assign(host, before);
}

/** @param {string} path */
function normalize(path) {
  const parts = path.split("/").filter((part) => part !== "" && part !== ".");
  if (path.startsWith("/") || parts.includes("..")) throw new Failure("denied", `${path} leaves the granted folder`);
  return parts.join("/");
}

/**
 * @param {Record<string, string | Uint8Array>} contents
 * @returns {wit.Imports["files"]}
 */
function fakeFiles(contents) {
  const stored = new Map(Object.entries(contents).map(([path, content]) => [normalize(path), content]));
  const open = (/** @type {string} */ path) => {
    const content = stored.get(normalize(path));
    if (content === undefined) throw Failure.plugin(`there is no file ${path}`);
    return typeof content === "string" ? new TextEncoder().encode(content) : content;
  };
  return {
    entries(path) {
      const prefix = normalize(path) && `${normalize(path)}/`;
      const below = [...stored.keys()].filter((file) => file.startsWith(prefix));
      if (prefix && below.length === 0) throw Failure.plugin(`there is no folder ${path}`);
      return [...new Set(below.map((file) => file.slice(prefix.length).split("/")[0]))].sort();
    },
    size: (path) => BigInt(open(path).length),
    read: (path, offset, length) => open(path).slice(Number(offset), Number(offset) + length),
  };
}

/**
 * @param {FakeModels} models
 * @returns {wit.Imports["models"]}
 */
function fakeModels({ embed = absent, entail = absent, judge = absent }) {
  return {
    embed: (texts, options) => embed(texts, JSON.parse(options)).map((vector) => Float32Array.from(vector)),
    entail: (claims, options) => entail(claims, JSON.parse(options)),
    judge(messages, options) {
      const reply = judge(messages.map(readMessage), JSON.parse(options));
      return writeMessage(typeof reply === "string" ? { role: "assistant", content: reply } : reply);
    },
  };
}

/** @returns {never} */
function absent() {
  throw Failure.unavailable("this model has no fake");
}
