import css from "@eslint/css";
import js from "@eslint/js";
import globals from "globals";

export default [
  { files: ["**/*.js"], ...js.configs.recommended, languageOptions: { sourceType: "script", globals: globals.browser } },
  { files: ["**/*.mjs"], ...js.configs.recommended },
  {
    files: ["**/*.css"],
    language: "css/css",
    plugins: { css },
    rules: {
      ...css.configs.recommended.rules,
      // The variables are all in base.css, and the files are served as one.
      "css/no-invalid-properties": ["error", { allowUnknownVariables: true }],
      // Without it, a checkbox merely has the browser's own colour.
      "css/use-baseline": ["error", { allowProperties: ["accent-color"] }],
    },
  },
];
