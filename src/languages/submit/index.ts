/** Submit descriptions: `readDescription` reads one, and `draftClusters` turns it into job ads. */
export { type ClusterDraft, type Drafts, draftClusters } from "./clusters.ts";
export { type Description, type DescriptionText, readDescription } from "./description.ts";
export type { SubmitFiles, SubmitOptions, Submitter } from "./job.ts";
export { expandMatchMacros, parseRemaps, withoutMatchMacros } from "./paths.ts";
export { argumentsOf, environmentOf, joinQuotedWords } from "./quoting.ts";
export { SimilarDrafter } from "./similar.ts";
export { checkNetwork, gapsIn } from "./steps/support.ts";
