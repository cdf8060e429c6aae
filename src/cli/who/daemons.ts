// What `condor_who` says of the daemons.
import { existsSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { UserError } from "../../base/errors.ts";
import { print } from "../../client/command.ts";
import { machineNameOf } from "../../core/slots/advertise.ts";
import { ClassAd } from "../../languages/classad/index.ts";
import { masterSocketOf } from "../../protocol/addresses.ts";
import { SOLE_NEGOTIATOR_SOCKET, startdSocketOf } from "../../protocol/daemon-sockets.ts";
import { type Column, Table } from "../listing/table.ts";
import { executableOf, lastEntryOf, parentOf, type Target } from "./supervisors.ts";

const POLL_MS = 100;

/** Nothing if the supervisor is not running. It asks until `isAwaited` holds, or the time is up. */
export async function readinessOf(
  target: Target,
  isAwaited: (ad: ClassAd) => boolean = () => true,
  waitMs = 0,
): Promise<ClassAd | undefined> {
  for (const deadlineMs = performance.now() + waitMs; ; await new Promise((resolve) => setTimeout(resolve, POLL_MS))) {
    const answer = await target.ask({ kind: "readiness" }).catch((error: unknown) => {
      // A supervisor may be about to start, or may have stopped just now.
      const isAway = error instanceof UserError && error.code === "no-supervisor";
      if (!isAway || (performance.now() >= deadlineMs && exitStatusOf(target) === undefined)) throw error;
    });
    const ad = answer?.ads?.[0] && withAddresses(ClassAd.fromRecord(answer.ads[0]), target);
    if ((ad && isAwaited(ad)) || performance.now() >= deadlineMs) return ad;
  }
}

/** Only the manager and the access point have a port. On the manager's machine, the others have an address at its port. */
function withAddresses(ad: ClassAd, { config }: Target): ClassAd {
  if (!config) return ad;
  const addressOf = (daemon: string): string | undefined => {
    const file = ad.string(daemon) === "Alive" ? config.get(`${daemon}_ADDRESS_FILE`) : undefined;
    return file && existsSync(file) ? readFileSync(file, "utf8").split("\n")[0] : undefined;
  };
  const [collector, schedd] = [addressOf("COLLECTOR"), addressOf("SCHEDD")];
  const behind = (socket: string): string | undefined => collector?.replace(/>$/, `&sock=${socket}>`);
  const addresses = {
    COLLECTOR: collector,
    SCHEDD: schedd,
    NEGOTIATOR: behind(SOLE_NEGOTIATOR_SOCKET),
    MASTER: behind(masterSocketOf(config.string("FULL_HOSTNAME"))),
    STARTD: behind(startdSocketOf(machineNameOf(config.forSubsystem("STARTD")))),
  };
  for (const [daemon, address] of Object.entries(addresses))
    if (address && ad.string(daemon) === "Alive") ad.setValue(`${daemon}_Addr`, address);
  return ad;
}

function exitStatusOf({ masterLog }: Target): number | undefined {
  return masterLog === undefined ? undefined : lastEntryOf(masterLog)?.status;
}

/** A pool that has never run has nothing to report. */
export function printExit(target: Target): void {
  const status = exitStatusOf(target);
  if (status !== undefined) print(`\nMaster NULL Exited with code=${status}\n`);
}

export function printDaemons(target: Target, ad: ClassAd | undefined): void {
  const status = exitStatusOf(target);
  if (!ad && status === undefined) return;
  const names = ad?.names().flatMap((name) => /^(.*)_PID$/.exec(name)?.[1] ?? []) ?? ["MASTER"];
  const pidOf = (name: string): number => ad?.number(`${name}_PID`) ?? 0;
  const isAlive = (name: string): boolean => pidOf(name) > 0 && ad?.string(name) !== "Hung";
  const columns: Column<string>[] = [
    { heading: "Daemon", width: 12, cell: (name) => name.charAt(0) + name.slice(1).toLowerCase() },
    { heading: "Alive", width: 6, cell: (name) => (isAlive(name) ? "yes" : "no") },
    { heading: "PID", width: 6, cell: (name) => String(pidOf(name) || "no") },
    { heading: "PPID", width: 6, cell: (name) => String(parentOf(pidOf(name)) ?? "no") },
    { heading: "Exit", width: 6, cell: () => (ad ? "no" : String(status)) },
    { heading: "Addr", width: 24, cell: (name) => ad?.string(`${name}_Addr`) ?? "none" },
    { heading: "Executable", cell: (name) => executableOf(pidOf(name)) },
  ];
  const table = new Table(target.isFar ? columns.filter(({ heading }) => !/PPID|Exec/.test(heading)) : columns);
  const lines = table.lines(names.sort());
  const rule = table.heading().replace(/\S/g, "-");
  if (target.masterLog !== undefined) print(`\nLOG directory "${dirname(target.masterLog)}"\n`);
  print(`\n${table.heading()}${rule}${lines.join("")}`);
}
