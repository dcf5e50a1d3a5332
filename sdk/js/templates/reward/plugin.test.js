import assert from "node:assert/strict";
import { test } from "node:test";

import { Rollout, Task } from "#rollout-plugin";
import { reward } from "./plugin.js";

const task = new Task({ prompt: "What is the capital of France?", columns: { answer: "Paris" } });

test("a short right reply earns 1", () => {
  assert.deepEqual(reward(task, new Rollout("It is Paris.")), { value: 1, metrics: { words: 3 } });
});

test("a long one earns less", () => {
  assert.equal(reward(task, new Rollout("Paris ".repeat(40))).value, 0.5);
});

test("a wrong or empty one earns 0", () => {
  assert.equal(reward(task, new Rollout("Lyon")).value, 0);
  assert.equal(reward(new Task(), new Rollout(" ")).value, 0);
});
