/** @typedef {"task" | "config" | "unavailable" | "denied" | "plugin"} FailureKind */

/** Why a call gave no answer, and whose fault that was. A bad reply is never a failure: give it a low score. */
export class Failure extends Error {
  /**
   * @param {FailureKind} kind
   * @param {string} message
   */
  constructor(kind, message) {
    super(message);
    this.name = "Failure";
    this.kind = kind;
  }

  /** The dataset's row is broken. @param {string} message */
  static task(message) {
    return new Failure("task", message);
  }

  /** The plugin's settings are wrong. @param {string} message */
  static config(message) {
    return new Failure("config", message);
  }

  /** Something that the plugin relies on is down. @param {string} message */
  static unavailable(message) {
    return new Failure("unavailable", message);
  }

  /** The plugin itself went wrong. @param {string} message */
  static plugin(message) {
    return new Failure("plugin", message);
  }
}
