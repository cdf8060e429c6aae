import type { Family } from "./knob.ts";

export const HARMLESS_FAMILIES: readonly Family[] = [
  { support: "harmless", reason: "Kuntur acts on events", names: "COLLECTOR_PORT=9618 TRUST_DOMAIN=$(UID_DOMAIN)" },
];
