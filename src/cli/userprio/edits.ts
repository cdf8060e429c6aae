import { type GivenOption, usageError } from "../../client/command.ts";
import { BEST_PRIORITY } from "../../core/accounting/accountant.ts";
import type { Config } from "../../languages/config/index.ts";
import type { RequestOf } from "../../protocol/requests.ts";
import type { UserprioArguments, UserprioOption } from "./options.ts";

type Change = RequestOf<"setAccount">["change"];

export interface Edit {
  /** Everyone if absent. */
  readonly user?: string;
  readonly change: Change;
  /** In HTCondor's words, since scripts look for them. */
  readonly confirmation: string;
}

interface Setting {
  readonly set: Extract<Change, { to: number }>["set"];
  readonly title: string;
  readonly least: number;
  readonly kind: "number" | "whole number";
}

const SETTINGS: Partial<Record<UserprioOption, Setting>> = {
  setprio: { set: "priority", title: "priority", least: 0, kind: "number" },
  setfactor: { set: "factor", title: "priority factor", least: 1, kind: "number" },
  setfloor: { set: "floor", title: "floor", least: 0, kind: "whole number" },
  setceiling: { set: "ceiling", title: "ceiling", least: -1, kind: "whole number" },
  setaccum: { set: "usage", title: "Accumulated Usage", least: 0, kind: "number" },
  setbegin: { set: "begin", title: "Begin Usage Time", least: 0, kind: "whole number" },
  setlast: { set: "last", title: "Last Usage Time", least: 0, kind: "whole number" },
};

/** The changes on the command line, in order. All are checked before any is made. */
export function editsOf(args: UserprioArguments, config: Config): Edit[] {
  return args.given.flatMap((option) => editOf(option, config) ?? []);
}

/** Submitters are called `USER@DOMAIN`, and a bare name is of this pool's domain. */
export function submitterNamed(name: string, config: Config): string {
  if (name === "" || name.startsWith("@")) throw usageError(`"${name}" names no user`, "write USER or USER@DOMAIN");
  return name.includes("@") ? name : `${name}@${config.string("UID_DOMAIN")}`;
}

function editOf(
  { name, values: [who = "", text = ""] }: GivenOption<UserprioOption>,
  config: Config,
): Edit | undefined {
  if (name === "resetall") {
    return { change: { set: "reset" }, confirmation: "The accumulated usage was reset for all users" };
  }
  const setting = SETTINGS[name];
  if (!setting && name !== "resetusage" && name !== "delete") return undefined;
  refuseGroup(who, config);
  const user = submitterNamed(who, config);
  if (setting) {
    const amount = amountOf(text, setting);
    // Scripts write `-setprio USER 0` for the best priority that there is.
    const to = setting.set === "priority" ? Math.max(amount, BEST_PRIORITY) : amount;
    const shown = setting.kind === "number" ? to.toFixed(6) : String(to);
    const confirmation = `The ${setting.title} of ${user} was set to ${shown}`;
    return { user, change: { set: setting.set, to }, confirmation };
  }
  return name === "delete"
    ? { user, change: { set: "deleted" }, confirmation: `The accountant record named ${user} was deleted` }
    : { user, change: { set: "reset" }, confirmation: `The accumulated usage of ${user} was reset` };
}

/** With a domain added, a group's name would quietly become that of a submitter who does not exist. */
function refuseGroup(name: string, config: Config): void {
  if (!config.list("GROUP_NAMES").some((group) => group.toLowerCase() === name.toLowerCase())) return;
  throw usageError(
    `${name} is an accounting group. You must specify the full name of the submitter`,
    `write ${name}.USER@DOMAIN, or configure the group with GROUP_PRIO_FACTOR_${name} and GROUP_QUOTA_${name}`,
  );
}

function amountOf(text: string, { title, least, kind }: Setting): number {
  const amount = text.trim() === "" ? Number.NaN : Number(text);
  const isValid = kind === "number" ? Math.abs(amount) < 1e21 : Number.isSafeInteger(amount);
  if (isValid && amount >= least) return amount;
  throw usageError(
    `the ${title.toLowerCase()} cannot be "${text}"`,
    `give a ${kind} greater than or equal to ${least}`,
  );
}
