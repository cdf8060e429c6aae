import { UserError } from "../../base/errors.ts";
import { type AdRecord, ClassAd } from "../../languages/classad/index.ts";
import { hostOf } from "../../protocol/addresses.ts";
import type { FromAgent } from "../../protocol/agent-messages.ts";

/** Throws if an agent's slots are unreadable, or would pass for another machine's and so attract its jobs. */
export function requireOwnSlots(machine: string, message: FromAgent): void {
  const offered = "slots" in message ? message.slots.map(({ ad }) => ad) : [];
  const read = "readings" in message ? [message.readings.shared, ...Object.values(message.readings.bySlot)] : [];
  for (const ad of [...offered, ...read]) requireOwnNames(machine, ad);
  // Readings are kept, so one that cannot be parsed would fail all that is done to the machine from then on.
  for (const ad of read) ClassAd.fromRecord(ad);
}

function requireOwnNames(machine: string, ad: AdRecord): void {
  for (const [attribute, value] of Object.entries(ad)) {
    if (!/^(name|machine)$/i.test(attribute)) continue;
    if (typeof value === "string" && hostOf(value) === hostOf(machine)) continue;
    const problem = `${machine} gives a slot the ${attribute} ${JSON.stringify(value)}, but speaks only for itself`;
    throw new UserError({ code: "wrong-machine", problem });
  }
}
