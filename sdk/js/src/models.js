import { readMessage, writeMessage } from "./guest/convert.js";
import { callHost } from "./host.js";

/** @import { Message } from "./task.js" */
/** @typedef {{ premise: string, hypothesis: string }} Claim */
/** @typedef {{ entails: number, neutral: number, contradicts: number }} Entailment */
/** @typedef {Record<string, unknown>} Options */

/** Models that the host runs. Input that is too long fails, and is never cut. */
export const models = {
  /**
   * A vector for each text.
   * @param {string[]} texts
   * @param {Options} [options]
   * @returns {Float32Array[]}
   */
  embed(texts, options = {}) {
    // The bindings would take a string for a list of its letters.
    if (!Array.isArray(texts)) throw new TypeError("`models.embed` takes an array of texts");
    return callHost("models", (host) => host.embed(texts, JSON.stringify(options)));
  },

  /**
   * For each claim, how likely its premise is to entail or contradict its hypothesis.
   * @param {Claim[]} claims
   * @param {Options} [options]
   * @returns {Entailment[]}
   */
  entail(claims, options = {}) {
    if (!Array.isArray(claims)) throw new TypeError("`models.entail` takes an array of claims");
    return callHost("models", (host) => host.entail(claims, JSON.stringify(options)));
  },

  /**
   * The judge's reply to a chat.
   * @param {Message[]} messages
   * @param {Options} [options]
   * @returns {Message}
   */
  judge(messages, options = {}) {
    return readMessage(callHost("models", (host) => host.judge(messages.map(writeMessage), JSON.stringify(options))));
  },
};
