import { randomUUID } from "node:crypto";
import { constants } from "node:os";
import { getSystemErrorName } from "node:util";
import type { RunId } from "../../core/queue/outcome.ts";
import type { Exit } from "../../languages/joblog/events.ts";
import { accessTo } from "../linux/cgroups/cgroup.ts";
import { newMark } from "../linux/shim/processes.ts";
import type { RecordFolder } from "../linux/shim/records.ts";
import type { Launch, ShimEnd, Shims } from "../linux/shim/shims.ts";
import type { RunHeader } from "./run-record.ts";

const RECORD_INFIX = ".plugin-";

/** How a plug-in ended: `failure` follows its name, and is absent for status 0. */
export interface PluginEnd {
  readonly failure?: string;
  /** For a hold, as in HTCondor: an exit status is shifted by 8 bits, which sets it apart from a signal or an errno. */
  readonly subcode: number;
  /** Absent if it did not start, or was ended for its time or memory. */
  readonly exit?: Exit;
}

const NOT_STARTED = -1;

type OwnTerms = "credentials" | "environment" | "input" | "output" | "error" | "executable" | "arguments";

/** A plug-in or a hook runs in the scratch folder, and with none of the job's own settings. */
export function launchBeside(
  { leaseSeconds, scratch, cgroup }: RunHeader,
  own: Pick<Launch, OwnTerms>,
): Omit<Launch, "mark"> {
  const plain = { niceness: 0, umask: 0o022, coreBytes: 0, stackBytes: 0 };
  return { leaseSeconds, ...plain, folder: scratch.path, cgroup: cgroup && accessTo(cgroup), ...own };
}

/**
 * Runs transfer plug-ins and hooks as jobs are run: under a shim of their own, in the run's cgroup and on its lease. So none
 * outlives its run, nor does anything that it starts.
 */
export class Plugins {
  constructor(
    private readonly records: RecordFolder,
    private readonly shims: Shims,
  ) {}

  /** Kills the plug-in that an earlier agent left, if the record is a plug-in's. Its transfer begins anew. */
  clearAway(record: string): boolean {
    if (!record.includes(RECORD_INFIX)) return false;
    const mark = Number(this.records.read(record)[0]) || newMark();
    const ended = this.shims.attach(record, mark, () => {});
    this.kill(record);
    ended.then(() => this.records.remove(record)).catch(() => {});
    return true;
  }

  async run(run: RunId, launch: Omit<Launch, "mark">, seconds: number, signal: AbortSignal): Promise<PluginEnd> {
    return described(await this.runToEnd(run, launch, seconds, signal), seconds);
  }

  async runToEnd(run: RunId, launch: Omit<Launch, "mark">, seconds: number, signal: AbortSignal): Promise<ShimEnd> {
    const [record, mark] = [run + RECORD_INFIX + randomUUID().slice(0, 8), newMark()];
    this.records.create(record, String(mark));
    const kill = (): void => this.kill(record);
    const ended = this.shims.launch(record, { ...launch, mark }, () => {});
    const deadline = setTimeout(kill, Math.min(1000 * seconds, 2 ** 31 - 1)).unref();
    signal.addEventListener("abort", kill);
    if (signal.aborted) kill();
    const end = await ended;
    clearTimeout(deadline);
    signal.removeEventListener("abort", kill);
    this.records.remove(record);
    return end;
  }

  private kill(record: string): void {
    this.shims.stop(record, constants.signals.SIGKILL, 0, "");
  }
}

/** Throws if the fault is the machine's. */
function described(end: ShimEnd, seconds: number): PluginEnd {
  if (end.kind === "failed" && end.step === "execute") {
    const interpreter = /^#!\s*(\S+\r?)/.exec(end.head ?? "")?.[1];
    const hint = interpreter ? `; its first line asks for ${JSON.stringify(interpreter)}` : "";
    return { subcode: NOT_STARTED, failure: `could not be run (${getSystemErrorName(-end.errno)}${hint})` };
  }
  if (end.kind !== "exit" || end.cause === "lease" || end.cause === "signal") {
    throw new Error(`a transfer plug-in was lost (${end.kind === "exit" ? end.cause : end.kind})`);
  }
  const { cause, exit } = end;
  if (cause === "stop") {
    return {
      subcode: constants.errno.ETIME,
      failure: `ran longer than MAX_FILE_TRANSFER_PLUGIN_LIFETIME, ${seconds} s`,
    };
  }
  if (cause === "memory") return { subcode: constants.errno.ENOMEM, failure: "ran out of the job's memory" };
  if (exit.kind === "signal") return { subcode: exit.signal, exit, failure: `was killed by signal ${exit.signal}` };
  return { subcode: exit.code << 8, exit, failure: exit.code === 0 ? undefined : `exited with status ${exit.code}` };
}
