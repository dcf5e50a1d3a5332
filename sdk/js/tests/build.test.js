// What the driver says about a project that cannot be built, and the templates as an author gets them.

import assert from "node:assert/strict";
import { cpSync, existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { build, folderWith, run, sdk, succeeds } from "./support.js";

const project = (files) => folderWith({ "package.json": "{}", ...files });
const reward = "export function reward() { return 1; }";

const mistakes = {
  "a part of Node": [{ "index.js": `import "node:fs"; ${reward}` }, /index\.js imports "node:fs".*`files`.*`models`/],
  "a part of Node in a dependency": [
    { "index.js": `import "deep"; ${reward}`, "node_modules/deep/index.js": 'require("child_process");' },
    /node_modules\/deep\/index\.js imports "child_process", a part of Node/,
  ],
  "a native addon": [
    {
      "index.js": `import "fast"; ${reward}`,
      "node_modules/fast/index.js": 'require("./fast.node");',
      "node_modules/fast/fast.node": "\x7fELF",
    },
    /imports "\.\/fast\.node", a native addon.*`models`/,
  ],
  "a package that is not installed": [{ "index.js": `import "absent"; ${reward}` }, /"absent".*npm install/],
  "a syntax error": [{ "index.js": "\n\nexport function reward( {{" }, /index\.js:3:/],
  "a name that the SDK lacks": [
    { "index.js": 'export { nope as reward } from "rollout-plugin";' },
    /"nope" is not exported/,
  ],
  "a missing export": [{ "index.js": "export default () => 1;" }, /exports default, but none of reward/],
  "an exception at the top level": [
    { "index.js": `function load() {\n  JSON.parse("{");\n}\nload();\n${reward}` },
    /failed as it was loaded: SyntaxError.*\n {4}at load \(index\.js:2\)\n {4}at index\.js:4\n$/,
  ],
  "a missing main module": [{}, /set "main" in package\.json/],
  "a broken package.json": [{ "package.json": "{" }, /package\.json/],
};

for (const [name, [files, message]] of Object.entries(mistakes)) {
  test(`${name} is the author's mistake`, async () => {
    const out = join(folderWith(), "out.wasm");
    const { status, stderr } = await build(project(files), out);
    assert.match(stderr, message);
    assert.equal(status, 2);
    assert.ok(!existsSync(out));
  });
}

test("without jco, the error gives the command that installs it", async () => {
  const { status, stderr } = await build(project({ "index.js": reward }), "out.wasm", { env: { PATH: "" } });
  assert.match(stderr, /npm install --global @bytecodealliance\/jco@\d+\.\d+\.\d+\n/);
  assert.equal(status, 1);
});

for (const template of ["reward", "environment"]) {
  test(`the ${template} template passes its tests with nothing installed`, async () => {
    const cwd = folderWith();
    cpSync(join(sdk, "templates", template), cwd, { recursive: true });
    for (const part of ["package.json", "src"])
      cpSync(join(sdk, part), join(cwd, "rollout-sdk", part), { recursive: true });
    const { stdout } = await succeeds(run(process.execPath, ["--test", "--test-reporter=tap"], { cwd }));
    assert.match(stdout, /^# pass [1-9]/m);
  });
}
