import type { Config } from "../languages/config/index.ts";

export type Role = "manager" | "access" | "agent";

/** In the order in which they stop: the agent first, so that the others can record what becomes of its jobs. */
export const ROLES: readonly Role[] = ["agent", "access", "manager"];

/** For each role, the names in `DAEMON_LIST` that ask for it. The first is the prefix of its knobs. */
export const DAEMON_NAMES: Readonly<Record<Role, readonly [string, ...string[]]>> = {
  manager: ["COLLECTOR", "NEGOTIATOR"],
  access: ["SCHEDD"],
  agent: ["STARTD"],
};

/** These have nothing to do in Kuntur beyond what the supervisor does. */
const IMPLIED = ["MASTER", "SHARED_PORT"];

export function rolesOf(config: Config): { roles: Role[]; unknown: string[] } {
  const listed = config.list("DAEMON_LIST").map((name) => name.toUpperCase());
  const known = [...IMPLIED, ...Object.values(DAEMON_NAMES).flat()];
  return {
    roles: ROLES.filter((role) => DAEMON_NAMES[role].some((name) => listed.includes(name))),
    unknown: listed.filter((name) => !known.includes(name)),
  };
}
