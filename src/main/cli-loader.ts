/** Every launcher loads this file. Reading and compiling code is most of a command's own time, so it does little of either. */
import { existsSync, readFileSync } from "node:fs";
import { Script } from "node:vm";
import type { Main } from "../cli/dispatch.ts";

interface Bundle {
  readonly main: Main;
  /** For the build: where the compiled code is kept, and that of all that has run so far. */
  readonly cache: { readonly path: string; contents(): Buffer };
}

export const main: Main = (program) => load(program).main(program);

/** `program` is `kuntur` or one of HTCondor's names. The most frequent commands have bundles of their own. */
export function load(program: string): Bundle {
  const name = program === "kuntur" ? `condor_${process.argv[2]}` : program;
  const hasOwn = /^\w+$/.test(name) && existsSync(`${import.meta.dirname}/${name}.cjs`);
  const stem = `${import.meta.dirname}/${hasOwn ? name : "commands"}`;
  const [filename, path] = [`${stem}.cjs`, `${stem}.cache`];
  const source = readFileSync(filename);
  // The first line is a digest of the bundle. V8 itself would take the code of any source of the same length.
  const stamp = source.subarray(0, source.indexOf("\n"));
  const script = new Script(source.toString(), { filename, cachedData: readCache(path, stamp) });
  const loaded = { exports: { main } };
  script.runInThisContext()(loaded, require, filename, import.meta.dirname);
  const contents = (): Buffer => Buffer.concat([stamp, script.createCachedData()]);
  return { main: loaded.exports.main, cache: { path, contents } };
}

/** Another release of Node.js refuses the code, and then compiles as usual. */
function readCache(path: string, stamp: Buffer): Buffer | undefined {
  try {
    const cache = readFileSync(path);
    return cache.subarray(0, stamp.length).equals(stamp) ? cache.subarray(stamp.length) : undefined;
  } catch {
    return undefined;
  }
}
