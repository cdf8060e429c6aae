import { type Arguments, type Option, usageError } from "../../client/command.ts";
import type { Pace } from "../../protocol/supervisor-messages.ts";

export const DAEMON_FLAGS = ["master", "startd", "schedd", "collector", "negotiator"] as const;

/** What `condor_on`, `condor_off`, `condor_restart` and `condor_reconfig` share. */
export const targetOptions = {
  name: { help: "Send the command to this machine", values: ["HOST"], shortest: 1 },
  all: { help: "Send the command to every machine", shortest: 1 },
  constraint: { help: "Send the command to machines whose daemon ad matches EXPR", values: ["EXPR"], shortest: 3 },
  pool: { help: "Use the pool with this manager", values: ["HOST"], shortest: 1 },
  daemon: { help: "Only this entry of DAEMON_LIST", values: ["NAME"], shortest: 2, aliases: { subsystem: 2 } },
  master: { help: "Short for -daemon master", shortest: 1 },
  startd: { help: "Short for -daemon startd", shortest: 2 },
  schedd: { help: "Short for -daemon schedd", shortest: 2 },
  collector: { help: "Short for -daemon collector", shortest: 3 },
  negotiator: { help: "Short for -daemon negotiator", shortest: 2 },
  version: { help: "Print the version", shortest: 1 },
  addr: { help: "supervisors have no port of their own; name the host", values: ["ADDRESS"], unsupported: true },
  debug: { help: "the supervisor logs each command in MASTER_LOG", modifiers: "FLAGS", unsupported: true },
} satisfies Record<string, Option>;

export type TargetArguments = Pick<Arguments<keyof typeof targetOptions>, "has" | "value" | "operands"> & {
  all(name: keyof typeof targetOptions): readonly { readonly values: readonly string[] }[];
};

export const stoppingOptions = {
  drain: {
    help: "use condor_drain with -exit-on-completion or -restart-on-completion",
    shortest: 2,
    unsupported: true,
  },
  exec: { help: "run the program yourself once condor_master has ended", values: ["NAME"], unsupported: true },
} satisfies Record<string, Option>;

export function paceOf(args: { has(name: Pace): boolean }): Pace {
  const given = (["peaceful", "graceful", "fast"] as const).filter((pace) => args.has(pace));
  return theOneOf(given, "pace") ?? "graceful";
}

export function theOneOf<Name extends string>(given: readonly Name[], what: string): Name | undefined {
  const distinct = [...new Set(given)];
  if (distinct.length > 1) throw usageError(`give only one ${what}, not ${distinct.join(" and ")}`);
  return distinct[0];
}
