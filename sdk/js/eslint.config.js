import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["templates/*/rollout-sdk/"] },
  js.configs.recommended,
  { languageOptions: { globals: globals["shared-node-browser"] }, rules: { "prefer-const": "error" } },
  { files: ["build.mjs", "builder/**", "tests/**"], languageOptions: { globals: globals.nodeBuiltin } },
];
