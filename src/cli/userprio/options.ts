import type { Arguments, Option } from "../../client/command.ts";
import { POOL_OPTIONS } from "../../client/connection.ts";
import { LISTING_OPTIONS } from "../listing/options.ts";

const ONE_SOURCE = "Changes nothing: the manager always answers with current figures";

const lease = (shortest: number): Option => ({
  help: "settings do not expire; set the old value again when the time is up",
  shortest,
  unsupported: true,
});

const groupOrder = (shortest: number): Option => ({
  help: "groups are served by the part of their quota that they use; see -quotas",
  shortest,
  unsupported: true,
});

export const OPTIONS = {
  name: { help: "Only this negotiator's accounts", values: ["NAME"], shortest: 1 },
  ...POOL_OPTIONS,
  inputfile: { help: "Read the accounts from the output of -long", values: ["FILE"], modifiers: "FORM", shortest: 1 },

  all: { help: "All columns" },
  allusers: { help: "Include users who have run nothing in the last day", shortest: 4 },
  activefrom: {
    help: "Only users who have run something since this date",
    values: ["MONTH", "DAY", "YEAR"],
    shortest: 2,
  },
  constraint: { help: "Only records for which EXPR is true; may be repeated", values: ["EXPR"], shortest: 3 },
  most: { help: "The usual columns", shortest: 1 },
  priority: { help: "The columns on priority", shortest: 2 },
  usage: { help: "The columns on usage", shortest: 1 },
  quotas: { help: "The columns on groups' quotas", shortest: 1 },
  surplus: { help: "The column on whether groups accept surplus", shortest: 2 },
  hierarchical: { help: "List users under their groups, which is the default", shortest: 2 },
  flat: { help: "List users by priority, whatever their groups", shortest: 2 },
  grouporder: { help: "List the groups first, and then the users", shortest: 6 },
  grouprollup: { help: "A group's usage includes that of its subgroups", shortest: 6 },
  getreslist: { help: "List the slots that USER is charged for", values: ["USER"], shortest: 3 },
  autoformat: LISTING_OPTIONS.autoformat,
  format: LISTING_OPTIONS.format,
  long: LISTING_OPTIONS.long,
  json: LISTING_OPTIONS.json,
  xml: LISTING_OPTIONS.xml,
  attributes: LISTING_OPTIONS.attributes,
  modular: { help: "Changes nothing: -long always prints one ad per record", shortest: 3 },
  collector: { help: ONE_SOURCE, shortest: 3 },
  negotiator: { help: ONE_SOURCE, shortest: 2 },

  setprio: { help: "Set the real priority", values: ["USER", "PRIORITY"], shortest: 4 },
  setfactor: { help: "Set the priority factor", values: ["USER", "FACTOR"], shortest: 5 },
  setfloor: {
    help: "Serve USER first up to this slot weight; 0 for no floor",
    values: ["USER", "WEIGHT"],
    shortest: 5,
  },
  setceiling: { help: "Limit USER to this slot weight; -1 for no limit", values: ["USER", "WEIGHT"], shortest: 4 },
  setaccum: { help: "Set the total usage, in weighted seconds", values: ["USER", "SECONDS"], shortest: 4 },
  setbegin: { help: "Set when the usage began, as a Unix time", values: ["USER", "TIME"], shortest: 4 },
  setlast: { help: "Set the time of the last usage, as a Unix time", values: ["USER", "TIME"], shortest: 4 },
  resetusage: { help: "Set the total usage to zero", values: ["USER"], shortest: 6 },
  resetall: { help: "Set everyone's total usage to zero" },
  delete: { help: "Forget the user's priority, usage and settings", values: ["USER"], shortest: 3 },

  legacy: { help: "use -long, which prints one ad per record", shortest: 3, unsupported: true },
  groupid: groupOrder(6),
  order: groupOrder(2),
  sortkey: groupOrder(2),
  duration: lease(3),
  cancelceilinglease: lease(7),
  cancelfloorlease: lease(8),
  cancelfactorlease: lease(8),
} as const satisfies Record<string, Option>;

export type UserprioOption = keyof typeof OPTIONS;
export type UserprioArguments = Arguments<UserprioOption>;
