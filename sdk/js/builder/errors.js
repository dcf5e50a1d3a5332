/** A failed build, with a message that needs no stack. */
export class BuildError extends Error {}

/** One that the author can mend in the plugin's source. */
export class Mistake extends BuildError {}
