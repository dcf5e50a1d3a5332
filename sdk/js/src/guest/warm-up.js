// The JavaScript engine prepares much on first use. Done at build time, that lands in the snapshot, and no rollout
// pays for it. The author's own functions are never called here, since they may keep state.

import { component } from "./component.js";
import { NO_EXTRA as extra } from "./convert.js";

/** @param {Function} binding Any function of the generated bindings, which have a global object of their own. */
export async function warmUp(binding) {
  // A global's classes are made on first use, or when they are listed.
  const bindingsGlobal = binding.constructor("return globalThis")();
  for (const global of [globalThis, bindingsGlobal]) Object.getOwnPropertyNames(global);
  await binding.constructor("return (async () => await new Uint8Array(new ArrayBuffer(1), 0, 1))()")();

  /** @type {import("../index.js").Reward} */
  const reward = (_, { reply }) => {
    const words = reply.trim().toLowerCase().replace(/\s+/g, " ").replaceAll(",", "").split(/\s/).filter(Boolean);
    const found = [reply.match(/\S+/g), [...reply.matchAll(/\S/g)], /\S/.test(reply), reply.split(" ")];
    return { value: Math.max(0, words.length), metrics: { found: found.some(Boolean) && reply.includes("a") } };
  };
  const sample = component({ reward }, { name: "", version: "", locations: [] }, {});
  const messages = [{ role: "assistant", content: "a b", extra }];
  await sample.lifecycle.init(extra);
  await sample.reward.evaluate({ id: "", prompt: { tag: "chat", val: messages }, data: '{"answer":"a"}', extra }, [
    { messages, prefill: "", stopReason: "stop", tokens: 0, seed: 0n, state: extra, extra },
  ]);
}
