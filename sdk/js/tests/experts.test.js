// Playing a plugin's expert, as an author's unit tests do.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Failure, Task } from "rollout-plugin";
import { playExpert, scoreExpert } from "rollout-plugin/testing";

const config = { scale: 1 };
const saying = (word) => new Task({ columns: { word } });
const demonstrate = async ({ prompt, columns: { word = prompt } }) => word;

/** Pays for the word of its opening, said twice. */
class Environment {
  said = 0;
  constructor({ scale }) {
    this.scale = scale;
  }
  reset = () => ({ prompt: "oak" });
  step = async ({ content }) => {
    this.said += content === "oak";
    return {
      reward: 0.25,
      ...(this.said === 2 ? { done: true } : { messages: [{ role: "user", content: "Again." }] }),
    };
  };
  finish = () => ({ reward: this.scale });
}

test("a reward scores its expert's reply", async () => {
  const reward = (_, { reply, seed }, { scale }) => scale * reply.length + Number(seed);
  const plugin = { reward, demonstrate, config };
  assert.equal(await scoreExpert(plugin, saying("elm"), { seed: 10n, config: { scale: 2 } }), 16);
  assert.equal(await scoreExpert(plugin, saying(null)), undefined);
  await assert.rejects(scoreExpert(plugin, saying(4)), /a string, a message or null, not 4/);
  await assert.rejects(scoreExpert({ reward }, saying("elm")), /provides no demonstrations/);
});

test("a groupwise reward scores it as a group of one, after init", async () => {
  let known;
  const groupwiseReward = (_, rollouts) => rollouts.map(({ reply }) => (reply === known ? 1 : Failure.task("unknown")));
  const plugin = { groupwiseReward, demonstrate, init: () => (known = "elm") };
  assert.equal(await scoreExpert(plugin, saying("elm")), 1);
  await assert.rejects(scoreExpert(plugin, saying("ash")), { kind: "task" });
});

test("an episode is played from its opening to its end", async () => {
  const task = new Task({ prompt: "not the opening" });
  const said = { role: "assistant", content: "oak" };
  assert.deepEqual(await playExpert({ Environment, demonstrate, config }, task, { config: { scale: 2 } }), {
    messages: [said, { role: "user", content: "Again." }, said],
    reward: 2.5,
    outcome: { reward: 2 },
  });
});

test("an expert may give up, but not go on for ever", async () => {
  assert.equal(await playExpert({ Environment, demonstrate }, saying(null)), undefined);
  await assert.rejects(playExpert({ Environment, demonstrate }, saying("elm")), /1000 turns/);
  await assert.rejects(playExpert({ reward() {}, demonstrate }, saying("elm")), /provides no environment/);
});
