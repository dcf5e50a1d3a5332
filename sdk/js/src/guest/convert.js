// Between the contract's records and the author's values. All that goes out is checked here, since the generated
// bindings either coerce a wrong value or trap without a word.

import { Failure } from "../failure.js";
import { Rollout, Task } from "../task.js";
import { readColumns, writeColumns } from "./columns.js";

/** @import * as wit from "./wit.js" */
/** @import { Message } from "../task.js" */

export const NO_EXTRA = "{}";

/** A value as an error message shows it. @param {unknown} value */
export function show(value) {
  try {
    if (typeof value === "bigint") return `${value}n`;
    if (value instanceof Promise) return "a promise";
    const text = typeof value === "object" || typeof value === "string" ? JSON.stringify(value) : String(value);
    return text.length > 200 ? `${text.slice(0, 200)}...` : text;
  } catch {
    return Object.prototype.toString.call(value);
  }
}

/** @type {(what: string, expected: string, value: unknown) => Failure} */
export const wrong = (what, expected, value) => Failure.plugin(`${what} must be ${expected}, not ${show(value)}`);

/** @type {(what: string, value: unknown) => string} */
export function text(what, value) {
  if (typeof value !== "string") throw wrong(what, "a string", value);
  return value;
}

/** @type {(what: string, value: unknown) => number} */
function number(what, value) {
  if (typeof value !== "number" && typeof value !== "boolean") throw wrong(what, "a number", value);
  return +value;
}

/** @type {(what: string, value: unknown) => boolean} */
export function flag(what, value = false) {
  if (typeof value !== "boolean") throw wrong(what, "true or false", value);
  return value;
}

/** @type {(what: string, value: unknown) => unknown[]} */
export function list(what, value) {
  if (!Array.isArray(value)) throw wrong(what, "an array", value);
  return value;
}

/** With `keys`, any other is refused: a misspelt one would pass for a default.
 * @type {(what: string, value: unknown, keys?: string[]) => Record<string, unknown>} */
export function record(what, value, keys) {
  // Arrays, maps and promises are objects too, and would all look empty.
  if (Object.prototype.toString.call(value) !== "[object Object]") throw wrong(what, "a plain object", value);
  const fields = /** @type {Record<string, unknown>} */ (value);
  if (keys) {
    for (const key in fields) {
      if (!keys.includes(key)) throw Failure.plugin(`${what} has no \`${key}\`: its keys are ${keys.join(", ")}`);
    }
  }
  return fields;
}

/** @type {(json: string) => Record<string, unknown>} */
export const readJson = (json) => (json === NO_EXTRA || json === "" ? {} : JSON.parse(json));

/** @type {(message: wit.Message) => Message} */
export const readMessage = ({ role, content, extra }) => ({ ...readJson(extra), role, content });

/** @param {wit.Task} task */
export function readTask({ id, prompt, level, data }) {
  const shown = prompt.tag === "text" ? prompt.val : prompt.val.map(readMessage);
  return new Task({ id, prompt: shown, level, columns: readColumns(data) });
}

/** @param {wit.Rollout} rollout */
export function readRollout({ messages, prefill, stopReason, tokens, seed, state }) {
  return new Rollout(messages.map(readMessage), { prefill, stopReason, tokens, seed, state: readJson(state) });
}

/** @type {(message: unknown) => wit.Message} */
export function writeMessage(message) {
  const { role, content, ...extra } = record("a message", message);
  return {
    role: text("a message's `role`", role),
    content: text("a message's `content`", content),
    extra: JSON.stringify(extra),
  };
}

/** @type {(prompt: unknown) => wit.Prompt} */
function writePrompt(prompt) {
  if (typeof prompt === "string") return { tag: "text", val: prompt };
  if (Array.isArray(prompt)) return { tag: "chat", val: Array.from(prompt, writeMessage) };
  throw wrong("a prompt", "a string or an array of messages", prompt);
}

/** @type {(metrics: unknown) => wit.Metric[]} */
function writeMetrics(metrics = {}) {
  const values = record("`metrics`", metrics);
  return Object.keys(values).map((name) => ({ name, value: number(`the metric \`${name}\``, values[name]) }));
}

/** @type {(score: unknown) => wit.Score} */
export function writeScore(score) {
  const fields = typeof score === "object" && score !== null ? score : { value: score };
  const { value, metrics, note } = record("a score", fields, ["value", "metrics", "note"]);
  if (value === undefined) throw Failure.plugin("the score is undefined: return a number, or null if none applies");
  return {
    value: value === null ? undefined : number("a score", value),
    metrics: writeMetrics(metrics),
    note: note == null ? undefined : text("`note`", note),
    extra: NO_EXTRA,
  };
}

/** @type {(task: unknown, fallbackId: string) => wit.Task} */
export function writeTask(task, fallbackId) {
  const { id, prompt, level, columns = {} } = record("a task", task, ["id", "prompt", "level", "columns"]);
  return {
    id: text("a task's `id`", id ?? "") || fallbackId,
    prompt: writePrompt(prompt),
    level: level == null ? undefined : text("a task's `level`", level),
    data: writeColumns(record("a task's `columns`", columns)),
    extra: NO_EXTRA,
  };
}

/** @param {unknown} opening */
export function writeOpening(opening) {
  const { prompt, tools = [] } = record("an opening", opening, ["prompt", "tools"]);
  const schemas = Array.from(list("`tools`", tools), (tool) => JSON.stringify(record("a tool", tool)));
  return { prompt: writePrompt(prompt), tools: schemas, extra: NO_EXTRA };
}

/** @param {unknown} turn */
export function writeTurn(turn) {
  const keys = ["messages", "freshContext", "reward", "done", "metrics"];
  const { messages = [], freshContext, reward = 0, done, metrics } = record("a turn", turn, keys);
  return {
    messages: Array.from(list("`messages`", messages), writeMessage),
    freshContext: flag("`freshContext`", freshContext),
    reward: number("`reward`", reward),
    done: flag("`done`", done),
    metrics: writeMetrics(metrics),
    extra: NO_EXTRA,
  };
}

/** @param {unknown} outcome */
export function writeOutcome(outcome) {
  const { reward = 0, metrics, state = {} } = record("an outcome", outcome, ["reward", "metrics", "state"]);
  return {
    reward: number("`reward`", reward),
    metrics: writeMetrics(metrics),
    state: JSON.stringify(record("`state`", state)),
    extra: NO_EXTRA,
  };
}

/** @param {unknown} count */
export function writeCount(count) {
  if (!Number.isSafeInteger(count) || Number(count) < 0) throw wrong("a count of tasks", "a whole number", count);
  return BigInt(Number(count));
}

/** @type {(reply: unknown) => wit.Message | undefined} */
export function writeDemonstration(reply) {
  if (reply === null) return undefined;
  if (typeof reply === "string") return { role: "assistant", content: reply, extra: NO_EXTRA };
  if (typeof reply !== "object") throw wrong("a demonstration", "a string, a message or null", reply);
  return writeMessage(reply);
}
