// A `Math.random` that follows the seed of the call. The engine's own is seeded once for each instance, so with a
// reused instance a score would depend on the rollouts before it.

/** @type {bigint | undefined} */
let pending = 0n;
let [a, b, c, counter] = [0, 0, 0, 0];

/** Most plugins draw nothing, so the work waits for the first draw. @param {bigint} seed */
export function reseed(seed) {
  pending = seed;
}

/** The generator is sfc32. */
function next() {
  const sum = (a + b + counter++) | 0;
  a = b ^ (b >>> 9);
  b = (c + (c << 3)) | 0;
  c = (((c << 21) | (c >>> 11)) + sum) | 0;
  return sum >>> 0;
}

export function random() {
  if (pending !== undefined) {
    [a, b, c, counter] = [0, Number(pending & 0xffffffffn) | 0, Number(pending >> 32n) | 0, 1];
    pending = undefined;
    for (let round = 0; round < 15; round++) next();
  }
  return ((next() >>> 11) * 2 ** 32 + next()) / 2 ** 53;
}
