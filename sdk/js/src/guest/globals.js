// Runs before the author's modules, which may keep hold of these.

import { withFailures } from "./fetch.js";
import { random } from "./random.js";
import { noteThrow } from "./stack.js";

Math.random = random;

globalThis.fetch = withFailures(globalThis.fetch);

Object.defineProperty(globalThis, "__rolloutThrow", { value: noteThrow });
