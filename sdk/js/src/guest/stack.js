// Turns what was thrown into a failure whose stack names the author's files and lines, not the bundle's.

import { Failure } from "../failure.js";
import { NO_EXTRA, show } from "./convert.js";

/** @import * as wit from "./wit.js" */

/**
 * For each line of the bundle, where its stretches came from. The SDK's own have no place.
 * @typedef {[column: number, place: string | null][][]} Locations
 */

export const BUNDLE_NAME = "bundle.js";
const MAX_FRAMES = 20;
const MAX_CAUSES = 5;

/** @type {{ value: unknown, stack?: string } | undefined} */
let lastThrown;

/** The build passes the value of each `throw` through this, since only an `Error` carries a stack.
 * @param {unknown} value */
export function noteThrow(value) {
  if (!(value instanceof Error)) lastThrown = { value, stack: new Error().stack };
  return value;
}

/**
 * The author's frames in a SpiderMonkey stack, innermost first.
 * @param {string} stack
 * @param {Locations} locations
 */
export function authorFrames(stack, locations) {
  const frames = stack.split("\n").flatMap((frame) => {
    const [, name, file, line, column] = /^\s*(?:async\*)?(.*?)@(.*):(\d+):(\d+)$/.exec(frame) ?? [];
    if (!file?.endsWith(BUNDLE_NAME)) return [];
    const stretches = locations[+line - 1] ?? [];
    const place = (stretches.findLast(([start]) => start < +column) ?? stretches[0])?.[1];
    if (!place) return [];
    // The bundler numbers names that clash.
    return [name ? `    at ${name.replace(/\$\d+$/, "")} (${place})` : `    at ${place}`];
  });
  const hidden = frames.length - MAX_FRAMES;
  return hidden > 0 ? [...frames.slice(0, MAX_FRAMES), `    and ${hidden} more`] : frames;
}

/** @type {(thrown: unknown, locations: Locations, depth?: number) => string} */
function describe(thrown, locations, depth = 0) {
  if (!(thrown instanceof Error)) {
    const stack = Object.is(lastThrown?.value, thrown) ? lastThrown?.stack : "";
    return [`threw ${show(thrown)}`, ...authorFrames(stack ?? "", locations)].join("\n");
  }
  const heading = thrown instanceof Failure ? thrown.message : `${thrown.name}: ${thrown.message}`;
  const lines = [heading, ...authorFrames(String(thrown.stack), locations)];
  if (thrown.cause !== undefined && depth < MAX_CAUSES) {
    lines.push(`caused by ${describe(thrown.cause, locations, depth + 1)}`);
  }
  return lines.join("\n");
}

/** @type {(thrown: unknown, locations: Locations) => wit.Failure} */
export function writeFailure(thrown, locations) {
  const kind = thrown instanceof Failure ? thrown.kind : "plugin";
  // Whoever reads of a bad row or setting has no use for the plugin's stack.
  const plain = thrown instanceof Failure && kind !== "plugin";
  return { kind, message: plain ? thrown.message : describe(thrown, locations), extra: NO_EXTRA };
}
