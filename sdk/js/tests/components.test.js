// Built components, run through the engine's binary.

import assert from "node:assert/strict";
import { once } from "node:events";
import { cpSync, readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { before, describe, test } from "node:test";

import { build, folderWith, run, sdk, succeeds } from "./support.js";

const fixtures = join(sdk, "tests/fixtures");
const built = folderWith();
const wasm = (name) => join(built, `${name}.wasm`);
const jsonLines = (rows) => rows.map((row) => `${JSON.stringify(row)}\n`).join("");

function runScore(name, rows, settings = []) {
  const cwd = folderWith({ rows: jsonLines(rows.map((row) => (typeof row === "string" ? { completion: row } : row))) });
  const flags = settings.flatMap((setting) => ["--set", setting]);
  const args = ["score", "rows", "--plugins", wasm(name), "--set", `plugins.${name}.timeout=60s`, ...flags];
  return run(process.env.ROLLOUT_ENGINE, args, { cwd });
}

async function score(name, rows, settings) {
  const { stdout } = await succeeds(runScore(name, rows, settings));
  return stdout.match(/.+/g).map((line) => JSON.parse(line).plugins[name]);
}

/** Starts a server for the length of a test, and gives its URL and the setting that grants it to a plugin. */
async function serve(t, name, respond) {
  const server = createServer(respond);
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  const host = `127.0.0.1:${server.address().port}`;
  return { url: `http://${host}/`, grant: [`plugins.${name}.http=["${host}"]`] };
}

/** The error of a plugin that fetches from a listener of ours, which must see no connection from it. */
async function fetchError(name) {
  let connections = 0;
  const server = createServer((_, response) => response.end()).on("connection", () => connections++);
  await once(server.listen(0, "127.0.0.1"), "listening");
  try {
    const url = `http://127.0.0.1:${server.address().port}/`;
    const [{ value, error }] = await score(name, [{ completion: "fetch", url }]);
    // Our own request shows that the listener works, and is accepted after any of the plugin's.
    await fetch(url);
    assert.deepEqual({ value, connections }, { value: null, connections: 1 });
    return error;
  } finally {
    server.close();
    server.closeAllConnections();
  }
}

describe("a project with several files and a CommonJS dependency", () => {
  const project = folderWith({
    "node_modules/shout/package.json": '{ "name": "shout", "main": "main.js" }',
    "node_modules/shout/main.js": 'module.exports = (text) => text.match(/\\p{L}+/gu).join(require("./mark.json"));',
    "node_modules/shout/mark.json": '"!"',
  });
  cpSync(join(fixtures, "probe"), project, { recursive: true });
  const sources = readdirSync(project, { recursive: true });
  const probe = (...args) => score("probe", ...args);
  const notes = async (...args) => (await probe(...args)).map(({ note }) => JSON.parse(note));

  /** The place of the line that ends in this comment. */
  function place(file, comment) {
    const lines = readFileSync(join(project, file), "utf8").split("\n");
    return `${file}:${lines.findIndex((line) => line.endsWith(`// ${comment}`)) + 1}`;
  }

  before(() => succeeds(build(project, wasm("probe"))));

  test("an integer past 2^53 in a column is exact", async () => {
    const cwd = folderWith({
      rows:
        '{"completion": "digits", "a": 9007199254740993, "b": [-9007199254740995], "c": 9007199254740991, "d": 1e21}\n' +
        '{"completion": "digits", "task": {"plugin": "probe", "split": "train", "index": 9}}\n',
    });
    const args = ["score", "rows", "--plugins", wasm("probe"), "--set", "plugins.probe.timeout=60s"];
    const { stdout } = await succeeds(run(process.env.ROLLOUT_ENGINE, args, { cwd }));
    // Each row gets the other's columns.
    const missing = "object null";
    assert.deepEqual(
      stdout.match(/.+/g).map((line) => JSON.parse(JSON.parse(line).plugins.probe.note)),
      [
        ["bigint 9007199254740993", "object -9007199254740995", "number 9007199254740991", "number 1e+21", missing],
        ["bigint 9007199254740993", missing, missing, missing, missing],
      ],
    );
  });

  test("the build leaves the project as it was, and its path out of the component", () => {
    assert.deepEqual(readdirSync(project, { recursive: true }), sources);
    assert.ok(!readFileSync(wasm("probe")).includes(project));
  });

  test("scores come back, each from a fresh instance", async () => {
    const scores = await probe(["scale", "skip", "later", "calls", "calls"]);
    assert.deepEqual(
      scores.map(({ value, error }) => error ?? value),
      [1, null, 0.25, 1, 1],
    );
    assert.deepEqual(scores[2].metrics, { late: 1 });
  });

  test("the dependency runs, with its Unicode classes", async () => {
    assert.deepEqual(await notes(["dependency"]), ["straße!ωμέγα"]);
  });

  test("untrusted Python runs in an interpreter of its own", async () => {
    const [[wrong, right]] = await notes(["python"]);
    assert.deepEqual(right, ["solution in\n", 1, null, "output"]);
    assert.match(wrong[2], /the program returned 4/);
  });

  test("rows and own tasks arrive whole", async () => {
    const prompt = [{ role: "user", content: "héllo 😀" }];
    const [row, own] = await notes([
      { completion: "echo", prompt, answer: [1, { a: null }] },
      { completion: "echo", task: { plugin: "probe", split: "eval", index: 1 } },
    ]);
    assert.deepEqual([row.task.prompt, row.task.columns], [prompt, { prompt, answer: [1, { a: null }], task: null }]);
    assert.deepEqual(row.messages, [{ role: "assistant", content: "echo" }]);
    assert.deepEqual([own.task.prompt, own.task.level, own.task.columns.index], ["eval 1", "easy", 1]);
  });

  test("settings arrive, and a wrong one stops the load", async () => {
    assert.equal((await probe(["scale"], ["plugins.probe.config.scale=2.5"]))[0].value, 2.5);
    const { status, stderr } = await runScore("probe", ["scale"], ["plugins.probe.config.skale=2"]);
    assert.equal(status, 2);
    assert.match(stderr, /unknown setting `skale`: the settings are scale, grants/);
  });

  test("whatever is thrown comes back with the author's files and lines", async () => {
    const errors = (await probe(["crash", "throwText", "reject", "badRow", "forget"])).map(({ error }) => error);
    assert.deepEqual(
      errors.map(({ kind }) => kind),
      ["plugin", "plugin", "plugin", "task", "plugin"],
    );
    const [crash, text, rejected, badRow, forgot] = errors.map(({ message }) => message.split("\n"));
    assert.match(crash[0], /^TypeError: .*missing/);
    assert.deepEqual(crash.slice(1, 3), [
      `    at crash (${place("lib/faults.js", "crash")})`,
      `    at crash (${place("plugin.js", "call")})`,
    ]);
    assert.match(crash.at(-1), /at reward \(plugin\.js:\d+\)/);
    assert.deepEqual(text.slice(0, 2), ['threw "just text"', `    at throwText (${place("lib/faults.js", "text")})`]);
    assert.deepEqual(rejected.slice(0, 2), [
      "RangeError: too late",
      `    at reject (${place("lib/faults.js", "reject")})`,
    ]);
    assert.ok(rejected.includes("caused by Error: the root"));
    assert.deepEqual(badRow, ["no answer here"]);
    assert.match(forgot[0], /the score is undefined/);
  });

  test("the console reaches the log", async () => {
    const { stderr } = await succeeds(runScore("probe", ["print"]));
    for (const line of [/printed \{ a: 1 \}/, /complained/, /logged/]) assert.match(stderr, line);
  });

  test("Math.random differs between rollouts and repeats for a seed", async () => {
    const rows = Array(8).fill("random");
    const first = await notes(rows, ["seed=1"]);
    assert.deepEqual(await notes(rows, ["seed=1"]), first);
    const all = [...first, ...(await notes(rows, ["seed=2"]))];
    assert.equal(new Set(all.flatMap(({ draws }) => draws)).size, 32);
    assert.ok(all.some(({ seed }) => BigInt(seed) >= 2n ** 63n && BigInt(Number(seed)) !== BigInt(seed)));
  });

  test("files need their grant", async () => {
    const grant = `plugins.probe.files=${folderWith({ "a.txt": "abcé" })}`;
    assert.deepEqual(await notes(["read"], [grant]), [[["a.txt"], "abcé", [98, 99]]]);
    assert.equal((await probe(["read"]))[0].error.kind, "denied");
    const { status, stderr } = await runScore("probe", ["read"], ['plugins.probe.config.grants=["files"]']);
    assert.equal(status, 2);
    assert.match(stderr, /files/);
  });

  test("models answer, and their failures keep their kind", async () => {
    const kinds = async (settings) =>
      (await probe(["embed", "entail", "judge"], settings)).map(({ value, error }) => value ?? error.kind);
    assert.deepEqual(await kinds([]), Array(3).fill("denied"));
    assert.deepEqual(await kinds(["plugins.probe.models=true"]), [1, 1, "unavailable"]);
  });

  test("an episode keeps its state and all 64 bits of its seed", async () => {
    const seed = String(2n ** 64n - 1n);
    const played = {
      opening: { prompt: `seed ${seed}`, tools: [{ name: "look" }] },
      turns: [{ messages: [seed], done: false }, { done: true }],
      outcome: { metrics: { ended: 1 }, state: { seed } },
      return: 3,
    };
    const crashed = { error: { kind: "plugin", message: place("lib/faults.js", "crash") } };
    const cases = jsonLines([
      { seed: "SEED", replies: ["go", "end"], expect: played },
      { replies: ["crash"], expect: crashed },
    ]);
    const cwd = folderWith({ cases: cases.replace('"SEED"', seed) });
    const args = ["plugin", "test", wasm("probe"), "--cases", "cases", "--set", "plugins.probe.timeout=60s"];
    await succeeds(run(process.env.ROLLOUT_ENGINE, args, { cwd }));
  });

  test("without the grant fetch is denied, though the plugin catches errors", async () => {
    assert.equal((await fetchError("probe")).kind, "denied");
  });

  test("fetch sends headers and a body, and follows a redirect", async (t) => {
    const { url, grant } = await serve(t, "probe", async (request, response) => {
      const body = Buffer.concat(await request.toArray());
      if (request.url === "/") response.writeHead(307, { Location: "/echo" }).end();
      else response.writeHead(201, { "X-Seen": request.headers["x-own"] }).end(body);
    });
    assert.deepEqual(await notes([{ completion: "post", url }], grant), [[201, "mine", true]]);
  });

  test("fetches overlap, and one can be aborted", async (t) => {
    const waiting = [];
    const { url, grant } = await serve(t, "probe", (request, response) => {
      if (request.url !== "/") waiting.push(() => response.end(request.url.slice(2)));
      if (waiting.length === 3) for (const answer of waiting.splice(0)) answer();
    });
    const rows = ["together", "impatient"].map((completion) => ({ completion, url }));
    assert.deepEqual(await notes(rows, grant), [[1, 2, 3], "TimeoutError"]);
  });

  test("one instance can read a large response, and many", async (t) => {
    let requests = 0;
    const { url, grant } = await serve(t, "probe", (_, response) =>
      response.end(Buffer.alloc(requests++ ? 1 : 2 ** 24)),
    );
    const [{ value, error }] = await probe([{ completion: "download", url }], grant);
    assert.equal(error ?? value, 2 ** 24 + 599);
  });

  test("a server that hangs up is an outage, and its cause is logged", async (t) => {
    const { url, grant } = await serve(t, "probe", (request) => request.socket.destroy());
    const { stdout, stderr } = await succeeds(runScore("probe", [{ completion: "together", url }], grant));
    assert.equal(JSON.parse(stdout).plugins.probe.error.kind, "unavailable");
    assert.match(stderr, /no answer from http:.*: connection (closed|reset)/i);
  });
});

test("a single groupwise file scores its group at once", async () => {
  await succeeds(build(join(fixtures, "ranks.mjs"), wasm("ranks")));
  const scores = await score("ranks", ["ccc", "a", "", "bb"]);
  assert.deepEqual(
    scores.map(({ value, error }) => error?.kind ?? value),
    [3, 1, "plugin", 2],
  );
});

test("a stock jco component loads and scores, and its fetch needs the grant", async (t) => {
  const source = join(fixtures, "stock.js");
  await succeeds(run("jco", ["componentize", source, "--wit", join(sdk, "../../wit"), "--out", wasm("stock")]));
  assert.ok(readFileSync(wasm("stock")).includes("wasi:http/outgoing-handler"));
  assert.equal((await score("stock", ["four"]))[0].value, 4);
  assert.match((await fetchError("stock")).message, /no `http` grant/);
  let requests = 0;
  const { url, grant } = await serve(t, "stock", (_, response) => response.end(String(++requests)));
  assert.equal((await score("stock", [{ completion: "four", url }], grant))[0].value, 4);
  assert.equal(requests, 1);
});
