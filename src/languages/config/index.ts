/** HTCondor's configuration language. The linter, in check/, is kept apart so that commands need not load it. */

export type { Definition } from "./config.ts";
export { Config, hostNameFacts } from "./config.ts";
export { configFromText } from "./fixed-host.ts";
export type { ConfigHost, Facts } from "./host.ts";
export { type NegotiatorEntry, negotiatorsOf } from "./negotiators.ts";
export { type Identity, type ReadOptions, readConfig } from "./reader.ts";
export { DEFRAG_SPEEDS, restrictsNothing, unenforceableRestrictions } from "./restrictions.ts";
