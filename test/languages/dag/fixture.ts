import { readDag } from "../../../src/languages/dag/index.ts";

export function readingOf(text, others = {}, input = {}) {
  const files = { "main.dag": text, ...others };
  const read = (path) => (Object.hasOwn(files, path) ? Buffer.from(files[path]) : undefined);
  return readDag({ files: ["main.dag"], ...input }, { read });
}

export const dagOf = (...given) => readingOf(...given).dag;
