import { host } from "./host.js";

/** @param {"debug" | "info" | "warn" | "error"} level */
function writer(level) {
  return (/** @type {string} */ text) => (host.log ? host.log.write(level, String(text)) : console[level](text));
}

/** The engine's log, with all four levels. `console` reaches it too, as "info" and "warn". */
export const log = { debug: writer("debug"), info: writer("info"), warn: writer("warn"), error: writer("error") };
