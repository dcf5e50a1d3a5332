// The component's exports, called in Node as the generated bindings call them.

import assert from "node:assert/strict";
import { test } from "node:test";

import { component } from "../src/guest/component.js";
import { random, reseed } from "../src/guest/random.js";
import { authorFrames } from "../src/guest/stack.js";

const extra = "{}";
const task = { id: "1", prompt: { tag: "text", val: "Hi" }, data: extra, extra };
const message = (role, content, fields = {}) => ({ role, content, extra: JSON.stringify(fields) });
const rollout = (fields) => ({
  messages: [],
  prefill: "",
  stopReason: "stop",
  tokens: 0,
  seed: 0n,
  state: extra,
  extra,
  ...fields,
});

async function start(plugin, config = extra) {
  const exports = component(plugin, { name: "mine", version: "1", locations: [] }, {});
  assert.equal((await exports.lifecycle.init(config)).tag, "ok");
  return exports;
}

async function evaluate(reward, rollouts = [rollout()]) {
  return (await (await start({ reward })).reward.evaluate(task, rollouts)).val.map(({ val }) => val);
}

test("describe follows the exports and the settings", async () => {
  const { lifecycle } = await start({
    groupwiseReward() {},
    Environment: class {},
    tasks: { count() {}, get() {} },
    demonstrate() {},
    reusable: true,
    config: { column: "answer", anything: null },
    columns: ({ column }) => [column],
    needs: ["files"],
  });
  assert.deepEqual(lifecycle.describe('{"column": "gold", "anything": [1]}').val, {
    name: "mine",
    version: "1",
    provides: ["reward", "groupwise", "environment", "tasks", "demonstrations", "reusable"],
    needs: ["files"],
    columns: ["gold"],
    extra,
  });
  const refused = { kind: "config", message: "the setting `column` must be a string, not 3", extra };
  assert.deepEqual(lifecycle.describe('{"column": 3}').val, refused);
  assert.match(lifecycle.describe('{"toString": 3}').val.message, /unknown setting `toString`/);
});

test("wrong exports are refused", async () => {
  await assert.rejects(start({ reward: 1 }), /`reward` must be a function, not 1/);
  await assert.rejects(start({ tasks: { count() {} } }), /`tasks.get` must be a function/);
  await assert.rejects(start({ reward() {}, groupwiseReward() {} }), /not both/);
  await assert.rejects(start({ reward() {}, demonstrate: "yes" }), /`demonstrate` must be a function/);
  class Environment {
    demonstrate() {}
  }
  await assert.rejects(start({ Environment }), /export function demonstrate/);
});

test("init is awaited, and gets the settings", async () => {
  let loaded;
  const init = async ({ size }) => (loaded = await Promise.resolve(size));
  await start({ reward() {}, init, config: { size: 1 } }, '{"size": 7}');
  assert.equal(loaded, 7);
});

test("what a plugin does not provide fails as config", async () => {
  const { environment, tasks } = await start({ reward() {} });
  const { reward } = await start({ Environment: class {} });
  const calls = [
    environment.reset(task, 0n),
    environment.step(message("assistant", ""), "stop"),
    environment.finish("stop"),
  ];
  for (const call of [...calls, tasks.count("train"), tasks.get("train", 0n), reward.evaluate(task, [rollout()])]) {
    assert.equal((await call).val.kind, "config");
  }
});

test("a rollout shows its last reply, tool calls and state", async () => {
  const messages = [
    message("assistant", "first"),
    message("assistant", "last", { tool_calls: [1] }),
    message("user", "ok"),
  ];
  let seen;
  await evaluate((_, given) => (seen = given), [rollout({ messages, state: '{"won": true}', seed: 2n ** 64n - 1n })]);
  assert.deepEqual(
    [seen.reply, seen.messages[1].tool_calls, seen.state, seen.seed],
    ["last", [1], { won: true }, 2n ** 64n - 1n],
  );
});

test("zero, false and null are scores, and no slip passes for one", async () => {
  for (const [score, value] of [
    [0, 0],
    [false, 0],
    [true, 1],
    [null, undefined],
    [{ value: null }, undefined],
  ]) {
    assert.deepEqual(await evaluate(() => score), [{ value, metrics: [], note: undefined, extra }]);
  }
  const slips = [
    undefined,
    "1",
    1n,
    [],
    [1],
    {},
    { reward: 1 },
    { value: "1" },
    { value: 1, metric: {} },
    { value: 1, note: 2 },
  ];
  for (const slip of [...slips, { value: 1, metrics: { a: null } }, { value: 1, metrics: new Map([["a", 1]]) }]) {
    assert.equal((await evaluate(() => slip))[0].kind, "plugin");
  }
});

test("any thrown value is a failure of that rollout alone", async () => {
  const loop = new Error("loop");
  loop.cause = loop;
  const circular = {};
  circular.self = circular;
  for (const thrown of [undefined, null, 1n, Symbol("s"), circular, Object.create(null), loop]) {
    const [first, second] = await evaluate(
      (_, { seed }) => (seed ? 1 : Promise.reject(thrown)),
      [rollout(), rollout({ seed: 1n })],
    );
    assert.deepEqual([first.kind, typeof first.message, second.value], ["plugin", "string", 1]);
  }
});

test("an episode's opening, turns and outcome reach the host", async () => {
  class Environment {
    reset = (_, seed) => ({ prompt: `${seed}`, tools: [{ name: "look" }] });
    step = async ({ content }) => ({
      messages: [{ role: "tool", content, name: "look" }],
      freshContext: true,
      metrics: { a: 1 },
    });
    finish = (stopReason) => ({ reward: 2, state: { stopReason } });
  }
  const { environment } = await start({ Environment });
  assert.deepEqual(environment.reset(task, 2n ** 64n - 1n).val, {
    prompt: { tag: "text", val: "18446744073709551615" },
    tools: ['{"name":"look"}'],
    extra,
  });
  assert.deepEqual((await environment.step(message("assistant", "hi"), "stop")).val, {
    messages: [message("tool", "hi", { name: "look" })],
    freshContext: true,
    reward: 0,
    done: false,
    metrics: [{ name: "a", value: 1 }],
    extra,
  });
  assert.deepEqual(environment.finish("turns").val, { reward: 2, metrics: [], state: '{"stopReason":"turns"}', extra });
});

test("a demonstration is a string, a message or null, and no slip passes for one", async () => {
  const demonstrated = async (demonstrate) => {
    const { demonstrations } = await start({ reward() {}, demonstrate, config: { tone: "dry" } });
    return demonstrations.demonstrate(task, [message("tool", "oak", { name: "look" })], 7n);
  };
  const echo = async ({ prompt }, [{ name, content }], seed, { tone }) => [prompt, name, content, seed, tone].join();
  assert.deepEqual((await demonstrated(echo)).val, message("assistant", "Hi,look,oak,7,dry"));
  const call = await demonstrated(() => ({ role: "assistant", content: "", tool_calls: [1] }));
  assert.deepEqual(call.val, message("assistant", "", { tool_calls: [1] }));
  for (const none of [() => null, undefined]) assert.deepEqual(await demonstrated(none), { tag: "ok", val: undefined });
  for (const slip of [undefined, 4, ["a"], { content: "a" }]) {
    assert.equal((await demonstrated(() => slip)).val.kind, "plugin");
  }
  const draw = () => `${random()}`;
  assert.deepEqual(await demonstrated(draw), await demonstrated(draw));
});

test("random draws depend on the rollout's seed alone, and on each of its bits", async () => {
  const seeds = [0n, ...Array.from({ length: 64 }, (_, bit) => 1n << BigInt(bit))];
  const draws = async (order) =>
    (
      await evaluate(
        random,
        order.map((seed) => rollout({ seed })),
      )
    ).map(({ value }) => value);
  const forward = await draws(seeds);
  assert.equal(new Set(forward).size, 65);
  assert.deepEqual(await draws(seeds.toReversed()), forward.toReversed());
});

test("the first draws of neighbouring seeds are uniform", () => {
  const bins = Array(10).fill(0);
  for (let seed = 0n; seed < 10_000n; seed++) {
    reseed(seed);
    bins[Math.floor(random() * 10)]++;
  }
  const chiSquared = bins.reduce((sum, count) => sum + (count - 1000) ** 2 / 1000, 0);
  assert.ok(chiSquared < 27.88, `${bins} is past the 0.1% point`);
});

test("random tasks repeat for an index, and differ between the splits", async () => {
  const { tasks } = await start({ tasks: { count: () => -1, get: () => ({ prompt: `${random()}` }) } });
  assert.deepEqual(tasks.get("train", 3n), tasks.get("train", 3n));
  assert.notEqual(tasks.get("train", 3n).val.prompt.val, tasks.get("eval", 3n).val.prompt.val);
  assert.match(tasks.count("train").val.message, /a whole number, not -1/);
});

test("a deep stack is cut short", () => {
  const frames = authorFrames("dive$1@bundle.js:1:9\n".repeat(100), [
    [
      [0, "a.js:1"],
      [8, "a.js:2"],
    ],
  ]);
  assert.deepEqual([frames[0], frames.length, frames.at(-1)], ["    at dive (a.js:2)", 21, "    and 80 more"]);
});
