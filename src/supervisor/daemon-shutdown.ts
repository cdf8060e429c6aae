// DAEMON_SHUTDOWN and DAEMON_SHUTDOWN_FAST, for the supervisor and for the daemons whose ads the manager makes.
// The agent has its slots' ads itself, and asks to be stopped.
import { type Clock, secondsOf } from "../base/clock.ts";
import { messageOf } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { negotiatorSettingsOf } from "../core/matching/negotiator-settings.ts";
import { dueShutdown, shutdownRulesOf } from "../core/shutdown-rules.ts";
import { type AdRecord, ClassAd, type Environment, printValue } from "../languages/classad/index.ts";
import { accessPointNameOf } from "../protocol/addresses.ts";
import type { Pace } from "../protocol/supervisor-messages.ts";
import type { LiveConfig } from "./live-config.ts";
import type { Daemon } from "./roles.ts";
import type { Supervisor } from "./supervisor.ts";

interface Options {
  readonly clock: Clock;
  readonly env: Environment;
  readonly log: Log;
  readonly config: LiveConfig;
  readonly supervisor: Supervisor;
  readonly startedMs: number;
  switchOff(daemon: Daemon, pace: Pace): Promise<unknown>;
  /** Asks the manager. */
  adsOf(type: string, constraint: string): Promise<AdRecord[]>;
}

const AD_TYPES: Readonly<Record<string, string>> = {
  SCHEDD: "Scheduler",
  COLLECTOR: "Collector",
  NEGOTIATOR: "Negotiator",
};

/** A manager that stays away is logged once. */
let lastProblem: string | undefined;

export async function reviewShutdowns(options: Options): Promise<void> {
  const { config, supervisor, env, log } = options;
  const own = dueShutdown(shutdownRulesOf(config.current), [masterAd(options)], env);
  if (own) {
    if (supervisor.dueShutdown !== own.reason) log.info({ reason: own.reason }, "shutting down");
    supervisor.dueShutdown = own.reason;
    return supervisor.shutDown(own.pace);
  }
  for (const daemon of supervisor.daemons) {
    const type = AD_TYPES[daemon.subsystem];
    const rules = shutdownRulesOf(config.viewOf(daemon));
    if (!type || rules.length === 0 || !isOn(supervisor, daemon)) continue;
    try {
      const records = await options.adsOf(type, `Name == ${printValue(nameOf(daemon, config))}`);
      const due = dueShutdown(
        rules,
        records.map((record) => ClassAd.fromRecord(record)),
        env,
      );
      if (!due) continue;
      log.info({ daemon: daemon.name, reason: due.reason }, "switching a daemon off");
      await options.switchOff(daemon, due.pace);
    } catch (error) {
      const problem = messageOf(error);
      if (problem !== lastProblem) log.warn({ daemon: daemon.name, problem }, "cannot evaluate DAEMON_SHUTDOWN");
      lastProblem = problem;
    }
  }
}

function isOn(supervisor: Supervisor, { name, role }: Daemon): boolean {
  return supervisor.wants(role) && !supervisor.switchedOff.includes(name);
}

function nameOf(daemon: Daemon, config: LiveConfig): string {
  const view = config.viewOf(daemon);
  if (daemon.subsystem === "SCHEDD") return accessPointNameOf(view);
  const negotiators = daemon.subsystem === "NEGOTIATOR" ? negotiatorSettingsOf(view) : [];
  return negotiators.find((entry) => entry.daemon.toUpperCase() === daemon.name)?.name ?? view.string("FULL_HOSTNAME");
}

/** `STARTD_StartTime =?= 0` is the usual way to have the supervisor follow its agent. */
function masterAd({ clock, config: { current }, supervisor, startedMs }: Options): ClassAd {
  const now = secondsOf(clock.nowMs());
  const ageOf = (sinceMs: number): number => secondsOf(clock.monotonicMs() - sinceMs);
  const host = current.string("FULL_HOSTNAME");
  const ad = ClassAd.fromRecord({
    MyType: "DaemonMaster",
    Name: host,
    Machine: host,
    MyCurrentTime: now,
    DaemonStartTime: now - ageOf(startedMs),
    MonitorSelfAge: ageOf(startedMs),
  });
  for (const name of current.list("MASTER_ATTRS")) {
    const expr = current.expr(name);
    if (expr) ad.set(name, expr);
  }
  for (const daemon of supervisor.daemons) {
    const { isStopped, startedMs: sinceMs = clock.monotonicMs() } = supervisor.roles[daemon.role];
    const isOff = isStopped || (supervisor.wants(daemon.role) && !isOn(supervisor, daemon));
    ad.setValue(`${daemon.name}_StartTime`, isOff ? 0 : now - ageOf(sinceMs));
  }
  return ad;
}
