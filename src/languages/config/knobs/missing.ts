import type { Family } from "./knob.ts";

export const MISSING_FAMILIES: readonly Family[] = [];
