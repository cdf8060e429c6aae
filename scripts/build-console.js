import { readFileSync } from "node:fs";
import { buildSync } from "esbuild";
import { replaceFile } from "./bundling.js";

/** The licences of the libraries and the typeface ask to travel with their copies. */
function licences(inputs) {
  const folders = new Set(inputs.flatMap((path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? []));
  return [...folders]
    .map((folder) => `${folder.replace(/^.*node_modules\//, "")}\n\n${readFileSync(`${folder}/LICENSE`, "utf8")}`)
    .join(`\n${"-".repeat(80)}\n`);
}

/** Writes the files that src/api/server.ts serves. */
export function buildConsole() {
  const { outputFiles, metafile } = buildSync({
    entryPoints: { console: "src/web/main.tsx", index: "src/web/index.html", icon: "src/web/icon.svg" },
    outdir: "dist/console",
    assetNames: "typeface",
    loader: { ".html": "copy", ".svg": "copy", ".woff2": "file" },
    bundle: true,
    minify: true,
    format: "esm",
    target: ["chrome123", "firefox124", "safari17.5"],
    legalComments: "none",
    metafile: true,
    write: false,
  });
  for (const { path, contents } of outputFiles) replaceFile(path, contents);
  replaceFile("dist/console/licences.txt", licences(Object.keys(metafile.inputs)));
}
