// What a plugin's main module may export, and the checks of it and of its settings.

import { Failure } from "../failure.js";
import { flag, list, record, show, text, wrong } from "./convert.js";

/** @import { Demonstrate, GroupwiseReward, Message, Reward, Task, Tasks } from "../index.js" */
/** @typedef {Record<string, unknown>} Config */

/**
 * @typedef {object} Episode
 * @property {(task: Task, seed: bigint) => unknown} reset
 * @property {(reply: Message, stopReason: string) => unknown} step
 * @property {(stopReason: string) => unknown} [finish]
 */

/**
 * @typedef {object} Definition
 * @property {Reward} [reward]
 * @property {GroupwiseReward} [groupwiseReward]
 * @property {new (config: Config) => Episode} [Environment]
 * @property {Tasks} [tasks]
 * @property {Demonstrate} [demonstrate]
 * @property {Config} [config]
 * @property {(config: Config) => unknown} [init]
 * @property {string[] | ((config: Config) => string[])} [columns]
 * @property {string[] | ((config: Config) => string[])} [needs]
 * @property {boolean} [reusable]
 */

/** What the plugin provides, in the contract's words. It throws if the exports are wrong.
 * @param {Definition} plugin */
export function provides(plugin) {
  const { reward, groupwiseReward, Environment, tasks, demonstrate, init } = plugin;
  if (!(reward || groupwiseReward || Environment || tasks)) {
    const found = Object.keys(plugin).join(", ") || "nothing";
    throw Failure.plugin(
      `the plugin exports ${found}, but none of reward, groupwiseReward, Environment and tasks: ` +
        "write `export function reward(task, rollout)`",
    );
  }
  if (reward && groupwiseReward) throw Failure.plugin("export either `reward` or `groupwiseReward`, not both");

  if (!demonstrate && Environment?.prototype?.demonstrate) {
    throw Failure.plugin(
      "an expert has no episode: write `export function demonstrate(task, transcript)`, not a method",
    );
  }

  const functions = { reward, groupwiseReward, Environment, demonstrate, init };
  const optional = Object.entries(functions).filter(([, f]) => f !== undefined);
  const required = tasks ? Object.entries({ "tasks.count": tasks.count, "tasks.get": tasks.get }) : [];
  for (const [name, value] of [...optional, ...required]) {
    if (typeof value !== "function") throw wrong(`\`${name}\``, "a function", value);
  }
  record("`config`", plugin.config ?? {});

  const reusable = flag("`reusable`", plugin.reusable);
  const roles = { reward: reward ?? groupwiseReward, groupwise: groupwiseReward, environment: Environment, tasks };
  const offers = { ...roles, demonstrations: demonstrate, reusable };
  return Object.entries(offers).flatMap(([role, offered]) => (offered ? [role] : []));
}

/** @type {(plugin: Definition, name: "columns" | "needs", config: Config) => string[]} */
export function declared(plugin, name, config) {
  const names = plugin[name] ?? [];
  const given = list(`\`${name}\``, typeof names === "function" ? names(config) : names);
  return Array.from(given, (item) => text(`each of \`${name}\``, item));
}

/** @type {(value: unknown) => string} */
const typeName = (value) =>
  Array.isArray(value) ? "an array" : typeof value === "object" ? "a table" : `a ${typeof value}`;

/** The user's settings over the plugin's defaults. Each takes the type of its default, or any if that is null.
 * @type {(defaults: Config, given: Config) => Config} */
export function settings(defaults, given) {
  for (const key in given) {
    if (!Object.hasOwn(defaults, key)) {
      const known = Object.keys(defaults).join(", ");
      throw Failure.config(`unknown setting \`${key}\`: ${known ? `the settings are ${known}` : "there are none"}`);
    }
    if (defaults[key] != null && typeName(given[key]) !== typeName(defaults[key])) {
      throw Failure.config(`the setting \`${key}\` must be ${typeName(defaults[key])}, not ${show(given[key])}`);
    }
  }
  return { ...defaults, ...given };
}
