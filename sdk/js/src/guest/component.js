// The component's exports, made from those of the author's module.

import { Failure } from "../failure.js";
import { host } from "../host.js";
import * as convert from "./convert.js";
import { declared, provides, settings } from "./definition.js";
import { reseed } from "./random.js";
import { writeFailure } from "./stack.js";

/** @import * as wit from "./wit.js" */
/** @import { Config, Definition, Episode } from "./definition.js" */
/** @typedef {{ name: string, version: string, locations: import("./stack.js").Locations }} Build */

/** @param {string} role */
const notProvided = (role) => Failure.config(`this plugin provides no ${role}`);

/** @param {string} name */
function splitNamed(name) {
  if (name === "train" || name === "eval") return name;
  throw Failure.config(`there is no split \`${name}\`: use \`train\` or \`eval\``);
}

/**
 * @param {Definition} plugin
 * @param {Build} build
 * @param {Partial<wit.Imports>} imports
 */
export function component(plugin, { name, version, locations }, imports) {
  const roles = provides(plugin);
  const { reward, groupwiseReward, Environment, tasks, demonstrate, init, config: defaults = {} } = plugin;
  /** @type {Config} */
  let config;
  /** @type {Episode | undefined} */
  let episode;

  /** @type {(thrown: unknown) => wit.Result<never>} */
  const failed = (thrown) => ({ tag: "err", val: writeFailure(thrown, locations) });

  /**
   * Runs the author's code, and checks its answer. It waits only for a promise, since each wait costs time.
   * @template T
   * @param {() => unknown} call
   * @param {(answer: unknown) => T} write
   * @returns {wit.Result<T> | Promise<wit.Result<T>>}
   */
  function attempt(call, write) {
    try {
      const answer = call();
      if (answer instanceof Promise) return answer.then((value) => attempt(() => value, write), failed);
      return { tag: "ok", val: write(answer) };
    } catch (thrown) {
      return failed(thrown);
    }
  }

  function started() {
    if (!episode) throw Environment ? Failure.plugin("the host did not call `reset`") : notProvided("environment");
    return episode;
  }

  /** @type {(task: wit.Task, rollouts: wit.Rollout[]) => unknown} */
  function scoreGroup(task, rollouts) {
    if (!groupwiseReward) throw notProvided("reward");
    reseed(rollouts[0]?.seed ?? 0n);
    return groupwiseReward(convert.readTask(task), rollouts.map(convert.readRollout), config);
  }

  /** @param {unknown} score */
  function writeResult(score) {
    try {
      return score instanceof Error ? failed(score) : { tag: "ok", val: convert.writeScore(score) };
    } catch (thrown) {
      return failed(thrown);
    }
  }

  return {
    lifecycle: {
      /** @param {string} json */
      describe(json) {
        host.log = imports.log;
        const info = () => {
          const config = settings(defaults, convert.readJson(json));
          const [needs, columns] = [declared(plugin, "needs", config), declared(plugin, "columns", config)];
          return { name, version, provides: roles, needs, columns, extra: convert.NO_EXTRA };
        };
        return attempt(info, (answer) => answer);
      },

      /** @param {string} json */
      init(json) {
        Object.assign(host, imports);
        const start = () => {
          config = settings(defaults, convert.readJson(json));
          return init?.(config);
        };
        return attempt(start, () => undefined);
      },
    },

    reward: {
      /** @type {(task: wit.Task, rollouts: wit.Rollout[]) => Promise<wit.Result<unknown[]>>} */
      async evaluate(task, rollouts) {
        if (!reward) {
          const write = (/** @type {unknown} */ scores) => Array.from(convert.list("the scores", scores), writeResult);
          return attempt(() => scoreGroup(task, rollouts), write);
        }
        const results = [];
        for (const rollout of rollouts) {
          reseed(rollout.seed);
          const score = () => reward(convert.readTask(task), convert.readRollout(rollout), config);
          const result = attempt(score, convert.writeScore);
          results.push(result instanceof Promise ? await result : result);
        }
        return { tag: "ok", val: results };
      },
    },

    environment: {
      reset: (/** @type {wit.Task} */ task, /** @type {bigint} */ seed) =>
        attempt(() => {
          if (!Environment) throw notProvided("environment");
          reseed(seed);
          episode = new Environment(config);
          return episode.reset(convert.readTask(task), seed);
        }, convert.writeOpening),

      step: (/** @type {wit.Message} */ reply, /** @type {string} */ stopReason) =>
        attempt(() => started().step(convert.readMessage(reply), stopReason), convert.writeTurn),

      finish: (/** @type {string} */ stopReason) =>
        attempt(() => (started().finish ? started().finish?.(stopReason) : {}), convert.writeOutcome),
    },

    tasks: {
      count: (/** @type {string} */ split) =>
        attempt(() => {
          if (!tasks) throw notProvided("tasks");
          return tasks.count(splitNamed(split), config);
        }, convert.writeCount),

      get: (/** @type {string} */ split, /** @type {bigint} */ index) =>
        attempt(
          () => {
            if (!tasks) throw notProvided("tasks");
            // Held-out tasks drawn with `Math.random` must not repeat the training ones.
            reseed(split === "eval" ? index | (1n << 63n) : index);
            return tasks.get(splitNamed(split), Number(index), config);
          },
          (task) => convert.writeTask(task, `${split}-${index}`),
        ),
    },

    demonstrations: {
      demonstrate: (
        /** @type {wit.Task} */ task,
        /** @type {wit.Message[]} */ transcript,
        /** @type {bigint} */ seed,
      ) =>
        attempt(() => {
          if (!demonstrate) return null;
          reseed(seed);
          return demonstrate(convert.readTask(task), transcript.map(convert.readMessage), seed, config);
        }, convert.writeDemonstration),
    },
  };
}
