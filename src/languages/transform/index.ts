/** HTCondor's language for rewriting ads, as in `JOB_TRANSFORM_<Name>`. */
export { applyTransform } from "./apply.ts";
export { knobsReadBy, transformTextOf } from "./macros.ts";
export { parseTransform, type Transform } from "./parse.ts";
