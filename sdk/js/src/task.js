/**
 * One message of a chat.
 * @typedef {object} Message
 * @property {string} role Usually "system", "user", "assistant" or "tool".
 * @property {string} content
 * @property {unknown[]} [tool_calls]
 * @property {string} [tool_call_id]
 * @property {string} [name]
 */

/** @typedef {string | Message[]} Prompt Text goes to the model as it is, and a chat through the model's template. */

/** One row of a dataset. */
export class Task {
  /** @param {{ id?: string, prompt?: Prompt, level?: string | null, columns?: Record<string, unknown> }} [fields] */
  constructor({ id = "", prompt = "", level = null, columns = {} } = {}) {
    this.id = id;
    this.prompt = prompt;
    /** How hard the task is, in the dataset's own terms. */
    this.level = level;
    /** The row's other columns, which the model never sees. */
    this.columns = columns;
  }
}

/** What the model did with a task. */
export class Rollout {
  /**
   * @param {string | Message[]} reply One reply, or all the messages that followed the prompt.
   * @param {{ prefill?: string, stopReason?: string, tokens?: number, seed?: bigint,
   *   state?: Record<string, unknown> }} [fields]
   */
  constructor(reply, { prefill = "", stopReason = "stop", tokens = 0, seed = 0n, state = {} } = {}) {
    /** All that followed the prompt. @type {Message[]} */
    this.messages = typeof reply === "string" ? [{ role: "assistant", content: reply }] : reply;
    /** What the chat template had already written of the last reply, such as an opened think tag. */
    this.prefill = prefill;
    /** "stop" when the model ended its reply, "length" or "turns" when a budget did. */
    this.stopReason = stopReason;
    /** How many tokens were sampled. */
    this.tokens = tokens;
    /** All 64 bits of the seed that `Math.random` follows. */
    this.seed = seed;
    /** What the environment said at `finish`. */
    this.state = state;
  }

  /** The model's last reply, without the prefill. It is empty if there was none. */
  get reply() {
    return this.messages.findLast((message) => message.role === "assistant")?.content ?? "";
  }
}
