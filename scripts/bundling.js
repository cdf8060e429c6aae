import { createHash } from "node:crypto";
import { renameSync, writeFileSync } from "node:fs";
import { buildSync } from "esbuild";

/** Node starts a CommonJS file faster than a module, and require() keeps each library unloaded until it is used. */
export const AS_PROGRAM = {
  format: "cjs",
  outExtension: { ".js": ".cjs" },
  supported: { "dynamic-import": false },
  define: { "import.meta.dirname": "__dirname", "import.meta.filename": "__filename" },
};

/** Under the project's `verbatimModuleSyntax`, `import { type T }` would still load its file, and with it a library such as zod. */
const tsconfigRaw = { compilerOptions: { strict: true, target: "es2023" } };

/** Replaces a file in one step, so that a pool running from this folder never sees half of it. */
export function replaceFile(path, contents) {
  const draft = `${path}.${process.pid}`;
  writeFileSync(draft, contents);
  renameSync(draft, path);
}

/** Writes bundles for Node.js, each with a digest of itself as its first line. */
export function bundle(options) {
  const common = { outdir: "dist", bundle: true, packages: "external", platform: "node", target: "node20" };
  for (const { path, text } of buildSync({ ...common, tsconfigRaw, ...options, write: false }).outputFiles)
    replaceFile(path, `// ${createHash("sha256").update(text).digest("hex")}\n${text}`);
}
