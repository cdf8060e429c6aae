import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, parse } from "node:path";
import { build } from "esbuild";

const ROOT = join(import.meta.dirname, "../..");
const PROGRAMS = join(ROOT, "bench/programs");

/** Each file keeps the folder that it expects: the product's is dist, where the addon and the shim are. */
const keepFolders = {
  name: "keep-folders",
  setup({ onLoad }) {
    onLoad({ filter: /\.ts$/ }, ({ path }) => {
      const folder = path.startsWith(join(ROOT, "src/")) ? join(ROOT, "dist") : dirname(path);
      const contents = readFileSync(path, "utf8")
        .replaceAll("import.meta.dirname", JSON.stringify(folder))
        .replaceAll("import.meta.filename", JSON.stringify(join(folder, parse(path).base)));
      return { contents, loader: "ts" };
    });
  },
};

/** Bundles a benchmark and all of bench/programs, since Node.js 20 does not load `.ts` files. Returns what to run. */
export async function bundle(benchmark, outdir) {
  const programs = existsSync(PROGRAMS) ? readdirSync(PROGRAMS) : [];
  await build({
    entryPoints: {
      ...Object.fromEntries(programs.map((file) => [parse(file).name, join(PROGRAMS, file)])),
      "the-benchmark": benchmark,
      "the-frame": join(import.meta.dirname, "bench.ts"),
    },
    outdir,
    outExtension: { ".js": ".cjs" },
    bundle: true,
    packages: "external",
    platform: "node",
    target: "node20",
    supported: { "dynamic-import": false },
    plugins: [keepFolders],
  });
  const main = join(outdir, "the-main.cjs");
  const frame = 'require("./the-frame.cjs").benchOf(JSON.parse(process.argv[2]))';
  writeFileSync(main, `require("./the-benchmark.cjs").default(${frame});\n`);
  return main;
}
