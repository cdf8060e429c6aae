export { wouldFitIfEmpty } from "./eligibility.ts";
export { prospectOf } from "./room.ts";
