// Finds the supervisors that `condor_who` asks. A machine may have several, such as those of pilots.
import { existsSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { systemCodeOf, UserError } from "../../base/errors.ts";
import { type Arguments, usageError } from "../../client/command.ts";
import { connectToSupervisor } from "../../client/connection.ts";
import type { Config } from "../../languages/config/index.ts";
import { supervisorAddressFile } from "../../os/daemon/address.ts";
import { holderOf } from "../../os/pid-file.ts";
import { supervisorPidFile } from "../../os/pool-account.ts";
import { readKernelFile } from "../../os/system.ts";
import type { DaemonRequest, RelayAnswer } from "../../protocol/supervisor-messages.ts";
import { theOneOf } from "../daemons/options.ts";
import { Supervisors } from "../daemons/send.ts";

export interface Target {
  /** Known only for the pool of the command's own configuration. */
  readonly config?: Config;
  readonly masterLog?: string;
  /** It may be on another machine, whose process ids mean nothing here. */
  readonly isFar?: boolean;
  /** Gives nothing if the supervisor is not running. */
  ask(request: DaemonRequest): Promise<RelayAnswer | undefined>;
}

export function targetsOf(args: Arguments, config: Config): Target[] {
  const given = (["address", "allpids", "logdir", "pid"] as const).filter((name) => args.has(name));
  const connect = async (request: DaemonRequest, address?: string): Promise<RelayAnswer> =>
    (await connectToSupervisor(config, address)).call({ kind: "relay", host: "localhost", request });
  const own: Target = {
    config,
    masterLog: config.string("MASTER_LOG"),
    ask: async (request) => (existsSync(supervisorAddressFile(config)) ? connect(request) : undefined),
  };
  const at = (address: string): Target => ({ ask: (request) => connect(request, address) });
  const withPid = (pid: number): Target | undefined => {
    const family = [pid, parentOf(pid)];
    if (family.includes(holderOf(supervisorPidFile(config)))) return own;
    const sockets = family.flatMap(descriptorsOf);
    const found = listeners().find(({ inode }) => sockets.includes(`socket:[${inode}]`));
    return found && at(found.address);
  };
  const withLogs = (folder: string): Target => {
    if (resolve(folder) === resolve(config.string("LOG"))) return own;
    if (!existsSync(folder)) throw usageError(`there is no folder ${folder}`, "name the LOG of a pool");
    const masterLog = join(folder, "MasterLog");
    const running = (): Target | undefined => {
      const last = lastEntryOf(masterLog);
      return last && last.status === undefined ? withPid(last.pid) : undefined;
    };
    return { masterLog, ask: async (request) => running()?.ask(request) };
  };
  switch (theOneOf(given, "of -address, -allpids, -logdir and -pid")) {
    case "address":
      return args.values("address").map((address) => {
        const host = /[?&]alias=([^&>]+)/.exec(address)?.[1] ?? address;
        return { isFar: true, ask: (request) => new Supervisors(undefined).send(host, request) };
      });
    case "allpids":
      return listeners().map(({ address }) => at(address));
    case "logdir":
      return args.values("logdir").map(withLogs);
    case "pid":
      return args.values("pid").map((pid) => {
        const target = /^\d+$/.test(pid) ? withPid(Number(pid)) : undefined;
        if (target) return target;
        const problem = `process ${pid} is no daemon of Kuntur's that this account can see`;
        throw new UserError({ code: "no-supervisor", problem, cure: "try -allpids" });
      });
    case undefined:
      return [own];
  }
}

/** The last line of a supervisor's log. It has a status if that supervisor stopped in good order. */
export function lastEntryOf(masterLog: string): { pid: number; status?: number } | undefined {
  const lines = orElse("", () => readFileSync(masterLog, "latin1"));
  const line = lines.split("\n").findLast((text) => /"pid":\d+/.test(text));
  if (line === undefined) return undefined;
  const figure = (name: string): number => Number(new RegExp(`"${name}":(\\d+)`).exec(line)?.[1] ?? 0);
  return { pid: figure("pid"), status: line.includes('"msg":"stopped"') ? figure("status") : undefined };
}

export function parentOf(pid: number): number | undefined {
  return Number(/^PPid:\s*(\d+)/m.exec(readKernelFile(`/proc/${pid}/status`))?.[1]) || undefined;
}

export function executableOf(pid: number): string {
  return orElse("", () => readlinkSync(`/proc/${pid}/exe`));
}

function listeners(): { inode: string; address: string }[] {
  const lines = readFileSync("/proc/net/unix", "latin1").matchAll(/ 00010000 .* (\d+) @kuntur\/(supervisor\/[\w-]+)/g);
  return Array.from(lines, ([, inode = "", address = ""]) => ({ inode, address }));
}

function descriptorsOf(pid: number | undefined): string[] {
  const folder = `/proc/${pid}/fd`;
  return orElse([], () => readdirSync(folder)).map((name) => orElse("", () => readlinkSync(join(folder, name))));
}

/** For what may be gone, or another account's. */
function orElse<Result>(fallback: Result, read: () => Result): Result {
  try {
    return read();
  } catch (error) {
    if (systemCodeOf(error)) return fallback;
    throw error;
  }
}
