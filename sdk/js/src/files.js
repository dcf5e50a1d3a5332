import { callHost } from "./host.js";

const CHUNK_BYTES = 1 << 20;

/** Read-only files below the granted folder. */
export const files = {
  /** The names in a folder. @param {string} [path] */
  entries(path = ".") {
    return callHost("files", (host) => host.entries(path));
  },

  /** A file's size in bytes. @param {string} path */
  size(path) {
    return Number(callHost("files", (host) => host.size(path)));
  },

  /**
   * A file's bytes: all of them, or as many of a range as it has.
   * @param {string} path
   * @param {{ offset?: number, length?: number }} [range]
   */
  read(path, { offset = 0, length = Infinity } = {}) {
    if (!(offset >= 0 && length >= 0)) throw new RangeError("`offset` and `length` must be 0 or more");
    const bytes = new Uint8Array(Math.max(0, Math.min(length, files.size(path) - offset)));
    let filled = 0;
    while (filled < bytes.length) {
      const wanted = Math.min(CHUNK_BYTES, bytes.length - filled);
      const chunk = callHost("files", (host) => host.read(path, BigInt(offset + filled), wanted));
      if (chunk.length === 0) break;
      bytes.set(chunk, filled);
      filled += chunk.length;
    }
    return bytes.subarray(0, filled);
  },

  /** A whole UTF-8 file. @param {string} path */
  readText(path) {
    return new TextDecoder().decode(files.read(path));
  },
};
