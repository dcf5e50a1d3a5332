import assert from "node:assert/strict";
import { test } from "node:test";

import { Task } from "#rollout-plugin";
import { playExpert } from "#rollout-plugin/testing";
import { demonstrate, Environment } from "./plugin.js";

test("the hints lead to the secret", () => {
  const game = new Environment();
  const guess = (content) => game.step({ role: "assistant", content });
  game.reset(new Task(), 41n);

  assert.equal(guess("Hmm.").messages[0].content, "Reply with a number.");
  assert.equal(guess("Is it 10?").messages[0].content, "Higher.");
  assert.equal(guess("50").messages[0].content, "Lower.");
  assert.deepEqual(guess("42"), { reward: 1, done: true });
  assert.deepEqual(game.finish(), { metrics: { guesses: 4 } });
});

test("the expert finds every secret in seven guesses", async () => {
  for (let seed = 0n; seed < 100n; seed++) {
    const { reward, outcome } = await playExpert({ Environment, demonstrate }, new Task(), { seed });
    assert.ok(reward === 1 && outcome.metrics.guesses <= 7);
  }
});
