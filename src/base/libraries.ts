import type * as Csv from "csv-parse/sync";
import type * as Levenshtein from "fastest-levenshtein";

/** Every command could need these and few do, so each is loaded at its first use. */
function onDemand<Library>(name: string): () => Library {
  let library: Library | undefined;
  return () => (library ??= process.getBuiltinModule("node:module").createRequire(import.meta.filename)(name));
}

export const csv: () => typeof Csv = onDemand("csv-parse/sync");
export const levenshtein: () => typeof Levenshtein = onDemand("fastest-levenshtein");

/** For a process that is about to become a user, who may not be able to read the installation. */
export function loadLibraries(): void {
  csv();
  levenshtein();
}
