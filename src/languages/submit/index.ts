/** Submit descriptions: `readDescription` reads one, and `draftClusters` turns it into job ads. */
export { type ClusterDraft, type Drafts, draftClusters } from "./clusters.ts";
export { type Description, type DescriptionText, readDescription } from "./description.ts";
export type { SubmitFiles, SubmitOptions, Submitter } from "./job.ts";
export { argumentsOf } from "./job-arguments.ts";
export { environmentOf } from "./job-environment.ts";
export { expandMatchMacros, withoutMatchMacros } from "./match-macros.ts";
export { joinQuotedWords } from "./quoted-words.ts";
export { parseRemaps } from "./remaps.ts";
export { SimilarDrafter } from "./similar.ts";
export { checkNetwork, gapsIn } from "./steps/support.ts";
