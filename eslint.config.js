import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

export default defineConfig(
  globalIgnores(["**/dist", "**/vendor", ".cache", "bin"]),
  js.configs.recommended,
  typescript.configs.recommended,
  { files: ["internal/console/**"], languageOptions: { globals: globals.browser } },
  { ignores: ["internal/console/**"], languageOptions: { globals: globals.node } },
);
