import { type ErrorInfo, UserError } from "../../base/errors.ts";
import { print, printError, usageError } from "../../client/command.ts";
import { type Connection, connectToRelay, connectToSupervisor } from "../../client/connection.ts";
import type { Config } from "../../languages/config/index.ts";
import { loadConfig } from "../../os/config.ts";
import { hostOf } from "../../protocol/addresses.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { PoolRequest } from "../../protocol/requests.ts";
import type { DaemonRequest, RelayAnswer } from "../../protocol/supervisor-messages.ts";
import { DAEMON_FLAGS, type TargetArguments, theOneOf } from "./options.ts";

export interface DaemonCommand {
  readonly request: Extract<DaemonRequest, { kind: "on" | "off" | "restart" | "reconfig" }>;
  /** HTCondor's name for the command, which scripts may look for. */
  readonly title: string;
}

/** Enough that a few frozen machines do not hold the others up. */
const MAX_AT_ONCE = 32;

/** Sends a daemon command to each machine that the arguments name, and returns the exit status. */
export async function sendOrder(
  args: TargetArguments,
  orderFor: (daemon: string | undefined) => DaemonCommand,
): Promise<number> {
  const daemon = theOneOf(
    [...DAEMON_FLAGS.filter((flag) => args.has(flag)), ...valuesOf(args, "daemon").map((name) => name.toLowerCase())],
    "kind of daemon",
  );
  const order = orderFor(daemon);
  const supervisors = new Supervisors(args.value("pool"));
  let status = 0;
  for (const wave of await inWaves(await targetsOf(args, supervisors, order), supervisors)) {
    const work = async (): Promise<void> => {
      while (wave.length > 0) if (!(await deliver(supervisors, wave.shift(), order))) status = 1;
    };
    await Promise.all(Array.from({ length: MAX_AT_ONCE }, work));
  }
  return status;
}

function valuesOf(args: TargetArguments, option: "name" | "daemon" | "constraint"): string[] {
  return args.all(option).flatMap(({ values }) => values);
}

/** `undefined` stands for this machine. */
async function targetsOf(
  args: TargetArguments,
  supervisors: Supervisors,
  { request }: DaemonCommand,
): Promise<(string | undefined)[]> {
  const names = [...valuesOf(args, "name"), ...args.operands];
  const constraints = valuesOf(args, "constraint");
  if (args.has("all") || constraints.length > 0) {
    if (names.length > 0) throw usageError("name machines, or give -all or -constraint, but not both");
    const constraint = constraints.map((text) => `(${text})`).join(" && ") || undefined;
    // A daemon that is off has no ad to be found by.
    const daemon = request.kind === "on" ? undefined : request.daemon;
    const hosts = await supervisors.hostsWith(daemon, constraint);
    if (hosts.length > 0) return hosts;
    const sought = constraint ? `constraint '${constraints.join(" && ")}'` : "-all";
    const problem = `Can't find addresses for ${daemon ?? "master"}'s for ${sought}`;
    throw new UserError({ code: "no-such-machine", problem, cure: "see what there is with condor_status -any" });
  }
  if (names.length > 0) return [...new Set(names)];
  if (args.has("pool")) throw usageError("with -pool, name a machine, or give -all or -constraint");
  return [request.kind === "reconfig" ? await supervisors.homeOf(request.daemon) : undefined];
}

/** The manager relays for the others, so a command that may stop it goes there last. */
async function inWaves(targets: (string | undefined)[], supervisors: Supervisors): Promise<(string | undefined)[][]> {
  if (targets.length < 2) return [targets];
  const manager = await supervisors.managerHost().catch(() => undefined);
  // With the manager off, a command for this machine may be what starts it.
  const goesFirst = (name: string | undefined = ""): boolean =>
    manager === undefined ? supervisors.isThisMachine(name) : !`${hostOf(manager)}.`.startsWith(`${hostOf(name)}.`);
  return [targets.filter(goesFirst), targets.filter((name) => !goesFirst(name))];
}

async function deliver(supervisors: Supervisors, name: string | undefined, order: DaemonCommand): Promise<boolean> {
  const { request } = order;
  const where = name === undefined ? "" : `${name}: `;
  try {
    const daemon = request.daemon && daemonNamed(request.daemon, name);
    const { host, notes = [], failures = [] } = await supervisors.send(name, { ...request, daemon });
    if (failures.length === 0) print(receipt(order, name && host));
    for (const note of notes) printError(`${where}${note}\n`);
    for (const failure of failures) printError(`ERROR: ${where}${failure}\n`);
    return failures.length === 0;
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    printError(`ERROR: ${name !== undefined && error.complaint.problem.includes(name) ? "" : where}${error.message}\n`);
    return false;
  }
}

function receipt({ title, request: { kind, daemon } }: DaemonCommand, host: string | undefined): string {
  const isForMaster = kind === "on" || kind === "off";
  const recipient = isForMaster ? "master" : (daemon ?? "master");
  const subject = isForMaster && daemon ? ` for "${daemon}"` : "";
  return `Sent "${title}" command${subject} to ${host ? `${recipient} ${host}` : `local ${recipient}`}\n`;
}

/** The kind of ad in which each daemon is listed. The others are found by their machine's supervisor. */
const AD_TYPES = new Map([
  ["STARTD", "Machine"],
  ["SCHEDD", "Scheduler"],
  ["COLLECTOR", "Collector"],
  ["NEGOTIATOR", "Negotiator"],
]);

/** The supervisors of a pool, as a command reaches them. */
export class Supervisors {
  private readonly config: Config;
  private readonly mistakes: ErrorInfo[] = [];
  /** A connection carries one call at a time, so there are as many as there have been calls at once. */
  private readonly idle: Connection<PoolRequest>[] = [];

  /** A mistake in the files does not stop the command: it is needed most just then. */
  constructor(private readonly pool: string | undefined) {
    this.config = loadConfig({ onMistake: (mistake) => this.mistakes.push(mistake) });
  }

  /** Without a name, the request is for this machine. */
  async send(name: string | undefined, request: DaemonRequest): Promise<RelayAnswer> {
    const own = this.config.string("FULL_HOSTNAME");
    if (name !== undefined && !this.isThisMachine(name))
      return this.withManager((manager) => manager.call({ kind: "relay", host: name, request }));
    const supervisor = await this.explaining(connectToSupervisor(this.config));
    return supervisor.call({ kind: "relay", host: own, request });
  }

  /** The machines that have such a daemon whose ad meets the constraint. */
  hostsWith(daemon: string | undefined, constraint: string | undefined): Promise<string[]> {
    const type = AD_TYPES.get(daemon?.toUpperCase() ?? "") ?? "DaemonMaster";
    const request = { kind: "queryAds" as const, type, constraint, projection: ["Machine"] };
    return this.withManager(async (manager) => {
      const hosts = new Set<string>();
      for await (const { rows } of pagesOf((paging) => manager.call({ ...request, ...paging })))
        for (const { Machine } of rows) if (typeof Machine === "string") hosts.add(Machine);
      return [...hosts];
    });
  }

  managerHost(): Promise<string> {
    return this.withManager(async ({ about }) => about.name);
  }

  /** A pool has its collector and its negotiator in one place, so they need not be named from another. */
  async homeOf(daemon: string | undefined): Promise<string | undefined> {
    const wanted = daemon?.toUpperCase();
    if (wanted !== "COLLECTOR" && wanted !== "NEGOTIATOR") return undefined;
    const isHere = this.config.list("DAEMON_LIST").some((name) => name.toUpperCase() === wanted);
    return isHere && this.pool === undefined ? undefined : this.managerHost();
  }

  isThisMachine(name: string): boolean {
    const host = hostOf(name);
    const own = ["FULL_HOSTNAME", "HOSTNAME"].map((knob) => this.config.string(knob).toLowerCase());
    return this.pool === undefined && (host === "localhost" || own.includes(host));
  }

  private async withManager<Result>(use: (manager: Connection<PoolRequest>) => Promise<Result>): Promise<Result> {
    const manager = this.idle.pop() ?? (await this.explaining(connectToRelay(this.config, { pool: this.pool })));
    try {
      return await use(manager);
    } finally {
      this.idle.push(manager);
    }
  }

  /** If the files have a mistake, that is the likelier reason why nobody answers. */
  private explaining<Result>(connecting: Promise<Result>): Promise<Result> {
    return connecting.catch((error: unknown) => {
      const [mistake] = this.mistakes;
      throw mistake ? new UserError(mistake) : error;
    });
  }
}

/** `-negotiator -name X@HOST` means the negotiator X among those of its host. */
export function daemonNamed(daemon: string, name: string | undefined): string {
  const [, instance] = /^(.+)@/.exec(name ?? "") ?? [];
  return daemon.toUpperCase() === "NEGOTIATOR" ? (instance ?? daemon) : daemon;
}
