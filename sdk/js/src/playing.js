// Plays a plugin's expert through the plugin itself, as the engine does before it trains on a demonstration.

import { Failure } from "./failure.js";
import * as convert from "./guest/convert.js";
import { provides, settings } from "./guest/definition.js";
import { Rollout, Task } from "./task.js";

/** @import { Config, Definition } from "./guest/definition.js" */
/** @import { Message, Outcome, Prompt, Score } from "./index.js" */
/** @typedef {{ seed?: bigint, config?: Config }} Options */

/** An expert that needs more turns than this is taken to be stuck. */
const MAX_TURNS = 1000;

/**
 * What a reward gives its own expert's reply. `undefined` if the expert has none for this task.
 * @param {Definition} plugin The module's exports.
 * @param {Task} task
 * @param {Options} [options]
 * @returns {Promise<Score | undefined>}
 */
export async function scoreExpert(plugin, task, { seed = 0n, config: given = {} } = {}) {
  const config = await start(plugin, "reward", given);
  const reply = await nextReply(plugin, task, [], seed, config);
  if (!reply) return undefined;
  const rollout = new Rollout([reply], { seed });
  if (plugin.reward) return plugin.reward(task, rollout, config);
  const [score] = (await plugin.groupwiseReward?.(task, [rollout], config)) ?? [];
  if (score instanceof Error) throw score;
  return score;
}

/**
 * Plays an episode with the environment's own expert. `undefined` if at some turn the expert has no reply.
 * @param {Definition} plugin The module's exports.
 * @param {Task} task
 * @param {Options} [options]
 * @returns {Promise<{ messages: Message[], reward: number, outcome: Outcome } | undefined>} `reward` is the return.
 */
export async function playExpert(plugin, task, { seed = 0n, config: given = {} } = {}) {
  const config = await start(plugin, "environment", given);
  const Environment = /** @type {NonNullable<Definition["Environment"]>} */ (plugin.Environment);
  const episode = new Environment(config);
  const { prompt } = /** @type {{ prompt: Prompt }} */ (await episode.reset(task, seed));
  const shown = new Task({ ...task, prompt });
  /** @type {Message[]} */
  const messages = [];
  let reward = 0;
  for (let turns = 0; turns < MAX_TURNS; turns++) {
    const reply = await nextReply(plugin, shown, [...messages], seed, config);
    if (!reply) return undefined;
    const turn = convert.writeTurn(await episode.step(reply, "stop"));
    messages.push(reply, ...turn.messages.map(convert.readMessage));
    reward += turn.reward;
    if (turn.done) {
      const outcome = /** @type {Outcome} */ (episode.finish ? await episode.finish("stop") : {});
      return { messages, reward: reward + convert.writeOutcome(outcome).reward, outcome };
    }
  }
  throw Failure.plugin(`the expert has not ended the episode after ${MAX_TURNS} turns`);
}

/** Checks the exports and the settings, and calls `init`.
 * @type {(plugin: Definition, role: string, given: Config) => Promise<Config>} */
async function start(plugin, role, given) {
  const missing = [role, "demonstrations"].find((needed) => !provides(plugin).includes(needed));
  if (missing) throw Failure.config(`this plugin provides no ${missing}`);
  const config = settings(plugin.config ?? {}, given);
  await plugin.init?.(config);
  return config;
}

/** @type {(plugin: Definition, task: Task, transcript: Message[], seed: bigint, config: Config)
 *   => Promise<Message | undefined>} */
async function nextReply(plugin, task, transcript, seed, config) {
  const reply = convert.writeDemonstration(await plugin.demonstrate?.(task, transcript, seed, config));
  return reply && convert.readMessage(reply);
}
