// The ad of `condor_who -quick`, which says how each entry of DAEMON_LIST is doing.
import { UserError } from "../base/errors.ts";
import type { AdRecord } from "../languages/classad/index.ts";
import type { Config } from "../languages/config/index.ts";
import type { StopMode } from "./role-supervisor.ts";
import { ROLES, type Role } from "./roles.ts";
import type { Supervisor } from "./supervisor.ts";

/** A role that takes longer to answer counts as hung. */
const ANSWER_LIMIT_MS = 3000;

const STOPPING: Readonly<Record<StopMode, string>> = {
  peaceful: "Shutdown,Peaceful",
  graceful: "Shutdown,Graceful",
  fast: "Shutdown,Fast",
  handOver: "Shutdown,Fast",
  kill: "Shutdown,Hard",
};

export async function readinessOf(supervisor: Supervisor, config: Config, pid: number): Promise<AdRecord> {
  const states = await Promise.all(ROLES.map((role) => stateOf(supervisor, role)));
  const own = { state: "Alive", pid };
  const daemons = new Map([["MASTER", own]]);
  if (config.list("DAEMON_LIST").some((name) => name.toUpperCase() === "SHARED_PORT")) daemons.set("SHARED_PORT", own);
  for (const { name, role } of supervisor.daemons) {
    const state = states[ROLES.indexOf(role)] ?? "Hold";
    // A negotiator that is off has no process to wait for, since the manager runs on.
    const isHeld = state === "Hold" || (supervisor.switchedOff.includes(name) && supervisor.wants(role));
    daemons.set(name, isHeld ? { state: "Hold", pid: 0 } : { state, pid: supervisor.roles[role].process?.pid ?? 0 });
  }
  const count = (wanted: string): number => [...daemons.values()].filter(({ state }) => state === wanted).length;
  const ad: AdRecord = {
    IsReady: !supervisor.isShuttingDown && count("Alive") + count("Hold") === daemons.size,
    NumDaemons: daemons.size,
    ...Object.fromEntries(["Alive", "Startup", "Hung", "Dead", "Hold"].map((state) => [`Num${state}`, count(state)])),
    ...(daemons.get("STARTD")?.state === "Alive" && { STARTD_State: "Ready" }),
  };
  for (const [name, daemon] of daemons) Object.assign(ad, { [name]: daemon.state, [`${name}_PID`]: daemon.pid });
  return ad;
}

async function stateOf(supervisor: Supervisor, role: Role): Promise<string> {
  const { process, order, isStopped } = supervisor.roles[role];
  if (!process) return isStopped ? "Hold" : "Dead";
  if (order) return STOPPING[order];
  if (!process.hasStarted) return "Startup";
  try {
    await process.ask({ kind: "ping" }, ANSWER_LIMIT_MS);
    return "Alive";
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    return supervisor.roles[role].process === process ? "Hung" : "Dead";
  }
}
