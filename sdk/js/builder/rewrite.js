// Edits to a module's source before it is bundled. None moves a line, so stacks stay true.

/** @import { Toolchain } from "./toolchain.js" */

/**
 * @param {string} code
 * @param {string} file
 * @param {Toolchain} toolchain
 */
export function rewrite(code, file, { syntax, rewritePattern }) {
  const { program, errors } = syntax.parseSync(file, code);
  // The bundler reports these, with their place.
  if (errors.length > 0) return code;

  /** @type {{ start: number, end: number, text: string }[]} */
  const edits = [];
  const insert = (/** @type {number} */ at, /** @type {string} */ text) => edits.push({ start: at, end: at, text });
  new syntax.Visitor({
    ThrowStatement({ argument }) {
      // Some libraries throw to steer their own work, and a stack for each throw would slow them.
      if (file.includes("node_modules")) return;
      insert(argument.start, " __rolloutThrow((");
      insert(argument.end, "))");
    },
    Literal(node) {
      // The JavaScript engine in a component has no Unicode tables for \p{...}.
      if (!("regex" in node) || !/\\p\{/i.test(node.regex.pattern)) return;
      let { flags } = node.regex;
      const pattern = rewritePattern(node.regex.pattern, flags, {
        unicodePropertyEscapes: "transform",
        unicodeSetsFlag: "transform",
        onNewFlags: (/** @type {string} */ changed) => (flags = changed),
      });
      edits.push({ start: node.start, end: node.end, text: `/${pattern}/${flags}` });
    },
  }).visit(program);

  edits.sort((a, b) => b.start - a.start || b.end - a.end);
  return edits.reduce((edited, { start, end, text }) => edited.slice(0, start) + text + edited.slice(end), code);
}
