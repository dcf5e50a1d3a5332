// The JavaScript engine's own `fetch` goes through wasi:http. This gives its errors the kinds that the engine knows.

import { Failure } from "../failure.js";
import { host } from "../host.js";

/** @type {(fetch: typeof globalThis.fetch) => typeof globalThis.fetch} */
export const withFailures = (fetch) => async (resource, options) => {
  // `init` connects the host. During the build, a request would trap without a word.
  if (!host.files) {
    throw new Failure(
      "denied",
      "`fetch` is out of reach here: call it from `init` or later, not at the top of a module",
    );
  }
  try {
    return await fetch(resource, options);
  } catch (error) {
    // An outage is not the completion's fault, and a bare `TypeError` would count against it.
    if (!(error instanceof Error && error.message.startsWith("NetworkError"))) throw error;
    const { origin } = new URL(resource instanceof Request ? resource.url : resource);
    throw Failure.unavailable(`no answer from ${origin}; the plugin's log has the cause`);
  }
};
