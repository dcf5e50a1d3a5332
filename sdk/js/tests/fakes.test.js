import assert from "node:assert/strict";
import { test } from "node:test";

import { files, models } from "rollout-plugin";
import { fake } from "rollout-plugin/testing";

test("faked files are listed and read, until they are put back", () => {
  const large = Uint8Array.from({ length: 2_500_000 }, (_, index) => index % 251);
  const restore = fake({ files: { "words/en.txt": "café", "words/de.txt": "", large } });
  assert.deepEqual(
    [files.entries(), files.entries("words")],
    [
      ["large", "words"],
      ["de.txt", "en.txt"],
    ],
  );
  assert.deepEqual([files.readText("./words/en.txt"), files.size("words/en.txt")], ["café", 5]);
  assert.deepEqual(files.read("large"), large);
  assert.deepEqual(files.read("large", { offset: 2_499_998, length: 5 }), large.slice(-2));
  assert.equal(files.read("large", { offset: 3_000_000 }).length, 0);
  assert.throws(() => files.read("absent"), { kind: "plugin" });
  assert.throws(() => files.read("../large"), { kind: "denied" });
  assert.throws(() => models.embed(["a"]), { kind: "denied" });
  restore();
  assert.throws(() => files.size("large"), { kind: "denied" });
});

test("faked models get the input and the options", (t) => {
  const embed = (texts, { scale }) => texts.map((text) => [text.length * scale]);
  t.after(fake({ models: { embed, judge: ([{ content }]) => `${content}!` } }));
  assert.deepEqual(models.embed(["ab"], { scale: 2 }), [Float32Array.of(4)]);
  assert.deepEqual(models.judge([{ role: "user", content: "yes" }]), { role: "assistant", content: "yes!" });
  assert.throws(() => models.entail([]), { kind: "unavailable" });
  assert.throws(() => models.embed("ab"), /an array of texts/);
});
