import type { Facts, KnobReader } from "./host.ts";

/** `FULL_HOSTNAME` and `HOSTNAME`, from the system's own idea of its name and the knobs that override it. */
export function hostNameFacts(systemName: () => string): Facts {
  function fullName(knob: KnobReader): string {
    const domain = knob("DEFAULT_DOMAIN_NAME")?.replace(/^\./, "");
    const isFromAddress = domain && /^(true|1)$/i.test(knob("NO_DNS") ?? "");
    const name = knob("NETWORK_HOSTNAME") ?? (isFromAddress && knob("IP_ADDRESS")?.replace(/[.:]/g, "-"));
    const chosen = name || systemName();
    return domain && !chosen.includes(".") ? `${chosen}.${domain}` : chosen;
  }
  return { FULL_HOSTNAME: fullName, HOSTNAME: (knob) => fullName(knob).split(".")[0] };
}
