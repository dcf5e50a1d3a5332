/** @import { Demonstrate, Message, Opening, Outcome, Task, Turn } from "#rollout-plugin" */

/** The model guesses a number. One instance plays one episode. */
export class Environment {
  secret = 0;
  guesses = 0;

  /**
   * @param {Task} _task
   * @param {bigint} seed
   * @returns {Opening}
   */
  reset(_task, seed) {
    this.secret = Number(seed % 100n) + 1;
    return { prompt: [{ role: "user", content: "Guess my number, from 1 to 100." }] };
  }

  /**
   * @param {Message} reply
   * @returns {Turn}
   */
  step(reply) {
    this.guesses += 1;
    const digits = reply.content.match(/[0-9]+/)?.[0];
    if (Number(digits) === this.secret) return { reward: 1, done: true };
    const hint = !digits ? "Reply with a number." : Number(digits) < this.secret ? "Higher." : "Lower.";
    return { messages: [{ role: "user", content: hint }] };
  }

  /** @returns {Outcome} */
  finish() {
    return { metrics: { guesses: this.guesses } };
  }
}

/**
 * Optional: an expert's next reply, for `engine sft`. It halves the range at each hint.
 * @type {Demonstrate}
 */
export function demonstrate(_task, transcript) {
  let low = 1;
  let high = 100;
  const middle = () => Math.floor((low + high) / 2);
  for (const { content } of transcript) {
    if (content === "Higher.") low = middle() + 1;
    if (content === "Lower.") high = middle() - 1;
  }
  return String(middle());
}
