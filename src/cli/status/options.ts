import type { Arguments, Option } from "../../client/command.ts";
import { POOL_OPTIONS } from "../../client/connection.ts";
import { LISTING_OPTIONS, PRINT_FORMAT_OPTION } from "../listing/options.ts";

const absent = (what: string, shortest: number): Option => ({
  help: `Kuntur has no ${what}; condor_status -any lists all that the pool holds`,
  shortest,
  unsupported: true,
});

const ASK_THE_MANAGER = "daemons report every change to the manager at once; leave the option out";

export const OPTIONS = {
  ...POOL_OPTIONS,
  ads: { help: "Read the ads from a file in place of the pool", values: ["FILE"], modifiers: "FORM", shortest: 2 },
  constraint: { help: "Only ads for which EXPR is true; may be repeated", values: ["EXPR"], shortest: 3 },
  limit: { help: "At most N ads", values: ["N"], shortest: 2 },

  slots: { help: "Slots, which is the default", shortest: 2, aliases: { startd: 4 } },
  avail: { help: "Slots that have room for a job", shortest: 2 },
  claimed: { help: "Claimed slots and their users", shortest: 2 },
  state: { help: "Slots and how long they have been in their state", shortest: 4 },
  server: { help: "Slots and their resources", shortest: 2 },
  gpus: { help: "Slots that have GPUs", shortest: 1 },
  compact: { help: "One line per machine", shortest: 3 },
  schedd: { help: "Access points and their job counts", shortest: 2 },
  run: { help: "Access points that have running jobs", shortest: 1 },
  submitters: { help: "Submitters and their job counts", shortest: 4 },
  negotiator: { help: "Negotiators", shortest: 1 },
  master: { help: "Supervisors", shortest: 1 },
  collector: { help: "The manager", shortest: 3 },
  any: { help: "Ads of every type", shortest: 2 },
  subsystem: { help: "Ads of this type, such as schedd or Machine", values: ["TYPE"], shortest: 4 },
  absent: { help: "Only slots whose Absent attribute is true", shortest: 2 },
  offline: { help: "Only slots with a universe that is offline", shortest: 2 },
  java: { help: "Only slots that advertise Java", shortest: 2 },
  vm: { help: "Only slots that advertise virtual machines" },

  totals: { help: "Only the summary", shortest: 1 },
  sort: { help: 'Order by EXPR, or not at all with "no"; may be repeated', values: ["EXPR"], shortest: 2 },
  natural: { help: "Order slot2 before slot10, which is the default", modifiers: "off", shortest: 3 },
  target: { help: "Evaluate -af and -format against the ad in FILE", values: ["FILE"], shortest: 2 },
  ...LISTING_OPTIONS,
  ...PRINT_FORMAT_OPTION,
  json: { ...LISTING_OPTIONS.json, shortest: 1 },
  diagnose: { help: "Print the request in place of sending it", shortest: 3 },
  expert: { help: "Changes nothing: error messages are always short", shortest: 1 },

  direct: { help: ASK_THE_MANAGER, shortest: 3, unsupported: true },
  statistics: { help: ASK_THE_MANAGER, shortest: 5, unsupported: true },
  snapshot: { help: ASK_THE_MANAGER, shortest: 2, unsupported: true },
  merge: { help: "compare the output of two runs with diff", shortest: 2, unsupported: true },
  broken: { help: "look for such slots with -constraint", shortest: 2, unsupported: true },
  healthy: { help: "look for such slots with -constraint", modifiers: "verbose", shortest: 3, unsupported: true },
  annex: absent("annexes", 3),
  cod: absent("computing on demand", 3),
  defrag: absent("defragmentation daemon", 3),
  grid: absent("grid resources", 2),
  license: absent("license ads", 3),
  lvm: absent("logical volumes", 2),
  storage: absent("storage ads", 3),
} as const satisfies Record<string, Option>;

export type StatusOption = keyof typeof OPTIONS;
export type StatusArguments = Arguments<StatusOption>;
