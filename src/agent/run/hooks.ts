// A site's job hooks. Each runs as the job's account, under a shim of its own, and reads the job's ad from its input.
import { randomUUID } from "node:crypto";
import { closeSync, fchownSync, openSync, readdirSync, readSync, rmSync, writeFileSync } from "node:fs";
import { isAbsolute, join, parse } from "node:path";
import { getSystemErrorName } from "node:util";
import { UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { HoldCode, type RunId, type Usage } from "../../core/queue/outcome.ts";
import {
  type AdRecord,
  adWriter,
  ClassAd,
  decodeBytes,
  encodeBytes,
  parseAds,
  realField,
} from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import type { Exit } from "../../languages/joblog/events.ts";
import { splitArguments } from "../../languages/submit/quoting.ts";
import type { ShimEnd } from "../linux/shim/shims.ts";
import { EarlyEnd, holdFor, oneLine } from "./failures.ts";
import { launchBeside, type Plugins } from "./plugins.ts";
import type { HookSetup, RunHeader, Scratch } from "./run-record.ts";
import { filesOf, JOB_AD_FILE } from "./scratch.ts";

type HookKind = keyof HookSetup["commands"];

const KINDS: readonly HookKind[] = ["PREPARE_JOB_BEFORE_TRANSFER", "PREPARE_JOB", "UPDATE_JOB_INFO", "JOB_EXIT"];
const MAX_OUTPUT_BYTES = 2 ** 20;
const MAX_AD_BYTES = 8 * 2 ** 20;
const STREAM_INFIX = ".hook-";
const MAX_QUOTED_CHARACTERS = 300;
/** From this status on, a hook that prepares a job blames the machine, and the job goes back to the queue. */
const FIRST_REQUEUE_STATUS = 300;

/** Undefined if the site has no hook under this keyword. */
export function hookSetupOf(config: Config, keyword: string): HookSetup | undefined {
  if (!/^\w{1,200}$/.test(keyword)) return undefined;
  const commands = KINDS.flatMap((kind) => {
    const knob = `${keyword}_HOOK_${kind}`;
    const path = config.get(knob);
    if (path === undefined) return [];
    if (isAbsolute(path)) return [[kind, [path, ...splitArguments(config.string(`${knob}_ARGS`))]] as const];
    const problem = `${knob} is "${path}", which is not a full path`;
    throw new UserError({ code: "bad-knob", problem, cure: "begin it with /", at: config.originOf(knob) });
  });
  if (commands.length === 0) return undefined;
  return {
    keyword,
    commands: Object.fromEntries(commands),
    firstUpdateSeconds: config.integer("STARTER_INITIAL_UPDATE_INTERVAL", 8),
    updateSeconds: Math.max(1, config.integer("STARTER_UPDATE_INTERVAL", 300)),
    exitSeconds: config.integer(`${keyword}_HOOK_JOB_EXIT_TIMEOUT`, 30),
  };
}

/** The knobs that name a hook's program, under any keyword. */
export function hookKnobsIn(config: Config): string[] {
  const kinds = [...KINDS, "FETCH_WORK", "REPLY_FETCH", "EVICT_CLAIM"];
  return config.names().filter((name) => kinds.some((kind) => name.toUpperCase().endsWith(`_HOOK_${kind}`)));
}

/** How a job stands. */
export interface JobInfo {
  readonly usage: Usage;
  readonly startedAtMs?: number;
  readonly pid?: number;
  readonly processes?: number;
  readonly isSuspended: boolean;
}

interface HookServices {
  readonly plugins: Plugins;
  readonly log: Log;
  /** The text of the job's ad as the run began with it. */
  jobText(): Promise<string>;
}

/** The hooks of one run. */
export class Hooks {
  /** What the hooks that prepare the job have set in its ad. */
  readonly changes = new ClassAd();

  constructor(
    private readonly run: RunId,
    private readonly header: RunHeader,
    private readonly setup: NonNullable<RunHeader["hooks"]>,
    private readonly services: HookServices,
  ) {}

  /** Removes the streams of the hooks that an earlier agent was running. */
  clearAway(): void {
    const { dir, base } = parse(this.header.scratch.path);
    for (const name of readdirSync(dir))
      if (name.startsWith(base + STREAM_INFIX)) rmSync(join(dir, name), { force: true });
  }

  /** Throws an `EarlyEnd` unless the job may go on. */
  async prepare(kind: "PREPARE_JOB_BEFORE_TRANSFER" | "PREPARE_JOB", signal: AbortSignal): Promise<void> {
    const result = await this.invoke(kind, [], {}, Number.POSITIVE_INFINITY, signal);
    if (!result || signal.aborted) return;
    const { end, output, errors } = result;
    const name = `${this.setup.keyword}_HOOK_${kind}`;
    if (end.kind !== "exit" || end.cause !== "self") throw refusal(`The machine's ${name} ${describe(end)}`);
    const answer = answerIn(output, name);
    const stated = answer.number("HookStatusCode") ?? -1;
    const status = end.exit.kind === "signal" ? 1 : stated >= 0 ? stated : end.exit.code;
    const said = answer.string("HookStatusMessage") ?? (errors.trim().slice(-MAX_QUOTED_CHARACTERS) || undefined);
    const how = end.exit.kind === "signal" ? describe(end) : `reported status ${status}`;
    const reason = oneLine(`${name} ${how}${said ? `: ${said}` : ""}`);
    if (status >= FIRST_REQUEUE_STATUS) throw refusal(reason);
    if (status > 0)
      throw holdFor(HoldCode.hookPrepareJobFailure, status, `Error from ${this.header.slotName}: ${reason}`);
    for (const own of ["HookStatusCode", "HookStatusMessage"]) answer.delete(own);
    this.changes.assign(answer.toRecord());
  }

  /** Runs the update hook on its schedule, one at a time, until the function that is returned is called. */
  followJob(infoNow: () => JobInfo): () => void {
    const over = new AbortController();
    const { commands, firstUpdateSeconds, updateSeconds } = this.setup;
    const update = async (): Promise<void> => {
      await this.advise("UPDATE_JOB_INFO", [], attributesOf(infoNow()), updateSeconds, over.signal);
      if (!over.signal.aborted) timer = setTimeout(() => void update(), 1000 * updateSeconds);
    };
    let timer = commands.UPDATE_JOB_INFO && setTimeout(() => void update(), 1000 * firstUpdateSeconds);
    return () => {
      over.abort();
      clearTimeout(timer);
    };
  }

  jobExited(how: "exit" | "remove" | "hold" | "evict", exit: Exit, atMs: number, info: JobInfo): Promise<void> {
    const attributes = {
      ...attributesOf(info),
      JobState: "Exited",
      NumPids: 0,
      JobDuration: realField((atMs - (info.startedAtMs ?? atMs)) / 1000),
      ExitBySignal: exit.kind === "signal",
      ...(exit.kind === "signal"
        ? { ExitSignal: exit.signal, ExitReason: `died on signal ${exit.signal}` }
        : { ExitCode: exit.code, ExitReason: `exited normally with status ${exit.code}` }),
    };
    return this.advise("JOB_EXIT", [how], attributes, this.setup.exitSeconds, new AbortController().signal);
  }

  /** The exit hook may have to undo what the others have prepared. */
  jobNotStarted(): Promise<void> {
    return this.advise("JOB_EXIT", ["evict"], {}, this.setup.exitSeconds, new AbortController().signal);
  }

  /** Such a hook has no say in the run, so its failure is only logged. */
  private async advise(...call: Parameters<Hooks["invoke"]>): Promise<void> {
    const [kind, , , , signal] = call;
    const warn = (problem: string): void =>
      this.services.log.warn({ run: this.run, hook: `${this.setup.keyword}_HOOK_${kind}`, problem }, "a hook failed");
    try {
      const { end } = (await this.invoke(...call)) ?? {};
      if (end && !signal.aborted && (end.kind !== "exit" || end.cause !== "self")) warn(`it ${describe(end)}`);
    } catch (error) {
      warn(oneLine(error));
    }
  }

  /** Its streams are files beside the scratch folder, where they cannot pass for the job's output. */
  private async invoke(
    kind: HookKind,
    words: readonly string[],
    attributes: AdRecord,
    seconds: number,
    signal: AbortSignal,
  ): Promise<{ end: ShimEnd; output: string; errors: string } | undefined> {
    const { commands, credentials, environment } = this.setup;
    const [executable, ...args] = commands[kind] ?? [];
    if (executable === undefined) return undefined;
    const { scratch } = this.header;
    const [job = new ClassAd()] = parseAds(await this.services.jobText(), "long");
    job.assign({ ...this.changes.toRecord(), ...attributes });
    // A fetched job may name no folder, and then works in its scratch folder.
    if (!job.has("Iwd")) job.setValue("Iwd", scratch.path);
    const opened = new Map<string, number>();
    const create = (): { path: string; fd: number } => {
      const path = scratch.path + STREAM_INFIX + randomUUID();
      const fd = openSync(path, "wx+", 0o600);
      opened.set(path, fd);
      if (credentials) fchownSync(fd, credentials.uid, credentials.gid);
      return { path, fd };
    };
    try {
      const [input, output, error] = [create(), create(), create()];
      writeFileSync(input.fd, encodeBytes(adWriter("long").ad(job)));
      const launch = launchBeside(this.header, {
        credentials,
        input: input.path,
        output: output.path,
        error: error.path,
        executable,
        arguments: [executable, ...words, ...args],
        environment,
      });
      const end = await this.services.plugins.runToEnd(this.run, launch, seconds, signal);
      return { end, output: textIn(output.fd), errors: textIn(error.fd) };
    } finally {
      for (const [path, fd] of opened) {
        closeSync(fd);
        rmSync(path, { force: true });
      }
    }
  }
}

export async function readJobAd(scratch: Scratch): Promise<string> {
  const { base64 } = await filesOf(scratch).readPiece(`${scratch.path}/${JOB_AD_FILE}`, {
    from: 0,
    mostBytes: MAX_AD_BYTES,
  });
  return decodeBytes(Buffer.from(base64, "base64"));
}

function textIn(fd: number): string {
  const buffer = Buffer.allocUnsafe(MAX_OUTPUT_BYTES + 1);
  return decodeBytes(buffer.subarray(0, readSync(fd, buffer, 0, buffer.length, 0)));
}

function answerIn(output: string, name: string): ClassAd {
  if (output.length > MAX_OUTPUT_BYTES) throw refusal(`The machine's ${name} printed more than 1 MiB`);
  try {
    return ClassAd.fromRecord(Object.assign({}, ...parseAds(output, "long").map((ad) => ad.toRecord())));
  } catch (error) {
    throw refusal(`The machine's ${name} printed something other than attributes: ${oneLine(error)}`);
  }
}

function attributesOf({ usage, startedAtMs, pid, processes = 1, isSuspended }: JobInfo): AdRecord {
  return {
    JobState: isSuspended ? "Suspended" : "Running",
    ...(pid !== undefined && { JobPid: pid }),
    NumPids: processes,
    ...(startedAtMs !== undefined && { JobStartDate: Math.floor(startedAtMs / 1000) }),
    RemoteUserCpu: realField(usage.userSeconds),
    RemoteSysCpu: realField(usage.systemSeconds),
    ImageSize: usage.peakResidentKiB,
    ResidentSetSize: usage.peakResidentKiB,
    MemoryUsage: Math.ceil(usage.peakResidentKiB / 1024),
  };
}

function describe(end: ShimEnd): string {
  if (end.kind === "failed") return `could not be run (${getSystemErrorName(-end.errno)})`;
  if (end.kind !== "exit") return "was lost";
  if (end.cause === "stop") return "took too long, and was killed";
  return end.exit.kind === "signal" ? `was killed by signal ${end.exit.signal}` : `ended with status ${end.exit.code}`;
}

function refusal(reason: string): EarlyEnd {
  return new EarlyEnd({ kind: "refused", reason });
}
