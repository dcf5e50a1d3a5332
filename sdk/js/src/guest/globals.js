// Runs before the author's modules, which may keep hold of these.

import { Failure } from "../failure.js";
import { random } from "./random.js";
import { noteThrow } from "./stack.js";

Math.random = random;

// The component has no HTTP imports, and the engine's own `fetch` would trap without a word.
globalThis.fetch = async () => {
  throw new Failure("denied", "a plugin has no network: use `files` for data, and `models` for a judge");
};

Object.defineProperty(globalThis, "__rolloutThrow", { value: noteThrow });
