import type * as Csv from "csv-parse/sync";
import type * as Levenshtein from "fastest-levenshtein";

// Every command could need these and few do, so each is loaded at its first use.
const loaded: { csv?: typeof Csv; levenshtein?: typeof Levenshtein } = {};
const ownRequire = (): NodeJS.Require => process.getBuiltinModule("node:module").createRequire(import.meta.filename);

export const csv = (): typeof Csv => (loaded.csv ??= ownRequire()("csv-parse/sync"));
export const levenshtein = (): typeof Levenshtein => (loaded.levenshtein ??= ownRequire()("fastest-levenshtein"));

/** For a process that is about to become a user, who may not be able to read the installation. */
export function loadLibraries(): void {
  csv();
  levenshtein();
}
