/** What every launcher loads. It runs the commands' bundle from V8's compiled code, which halves their own start-up time. */
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { Script } from "node:vm";
import type * as commands from "./cli.ts";

const BUNDLE = `${import.meta.dirname}/commands.cjs`;
const CACHE = `${import.meta.dirname}/commands.cache`;

const source = readFileSync(BUNDLE, "utf8");
/** The bundle's first line is a digest of it. V8 itself would take the code of any source of the same length. */
const stamp = Buffer.from(source.slice(0, source.indexOf("\n")));
const script = new Script(`(function (module, require, __filename, __dirname) {${source}\n})`, {
  filename: BUNDLE,
  cachedData: readCache(),
});

/** Another release of Node.js refuses the code, and then compiles as usual. */
function readCache(): Buffer | undefined {
  try {
    const cache = readFileSync(CACHE);
    return cache.subarray(0, stamp.length).equals(stamp) ? cache.subarray(stamp.length) : undefined;
  } catch {
    return undefined;
  }
}

/** For the build: the code of all that has run so far. */
export function compiledCode(): Buffer {
  return Buffer.concat([stamp, script.createCachedData()]);
}

const loaded: { exports?: typeof commands } = {};
script.runInThisContext()(loaded, createRequire(BUNDLE), BUNDLE, import.meta.dirname);

export const main: typeof commands.main | undefined = loaded.exports?.main;
