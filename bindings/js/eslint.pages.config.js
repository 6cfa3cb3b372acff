// Lints the repository's JavaScript that has no type check, also that inside HTML. Run it from the repository's root.

import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";

const browserGlobals = [
  "AbortSignal", "addEventListener", "clearInterval", "console", "dispatchEvent", "document", "fetch", "location", "PageTransitionEvent",
  "parent", "performance", "queueMicrotask", "requestAnimationFrame", "setInterval", "setTimeout", "TextDecoder", "TextEncoder", "URL",
  "URLSearchParams", "WebAssembly",
];

/** Makes each inline script a block, padded so that it keeps its line numbers. @type {import("eslint").Linter.Processor} */
const inlineScripts = {
  preprocess: (html) =>
    [...html.matchAll(/(?<=<script[^>]*>).*?(?=<\/script>)/gs)].map((script) => html.slice(0, script.index).replace(/[^\n]/g, " ") + script[0]),
  postprocess: (messages) => messages.flat(),
};

export default defineConfig(
  // eslint.config.js covers the first two, and the others are build output.
  globalIgnores(["bindings/js", "examples/dodgeball", "bin", "dist"]),
  js.configs.recommended,
  { languageOptions: { globals: Object.fromEntries(browserGlobals.map((name) => [name, "readonly"])) } },
  { files: ["**/*.html"], processor: inlineScripts },
);
