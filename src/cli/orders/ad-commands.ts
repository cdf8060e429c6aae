import { nearestName } from "../../base/names.ts";
import { usageError } from "../../client/command.ts";
import { AD_TYPES } from "../../protocol/ad-types.ts";

export interface AdCommand {
  readonly kind: "advertise" | "invalidate";
  /** The `MyType` that it acts on. A generic command leaves that to each ad. */
  readonly type?: string;
}

export function adCommandNamed(name: string): AdCommand {
  const commands = new Map<string, AdCommand>([
    ["UPDATE_AD_GENERIC", { kind: "advertise" }],
    ["INVALIDATE_ADS_GENERIC", { kind: "invalidate" }],
    ["UPDATE_STARTD_AD_WITH_ACK", { kind: "advertise", type: "Machine" }],
    ["UPDATE_OWN_SUBMITTOR_AD", { kind: "advertise", type: "Submitter" }],
  ]);
  for (const [word, type] of Object.entries(AD_TYPES)) {
    commands.set(`UPDATE_${word}_AD`, { kind: "advertise", type });
    commands.set(`INVALIDATE_${word}_ADS`, { kind: "invalidate", type });
  }
  const command = commands.get(name.toUpperCase());
  if (command) return command;
  const nearest = nearestName(name, commands.keys());
  const cure = nearest ? `did you mean ${nearest}?` : `use one of ${[...commands.keys()].sort().join(", ")}`;
  throw usageError(`Unknown command name ${name}`, cure);
}
