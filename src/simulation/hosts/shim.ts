// The fork server and its shims, as `native/shim` has them, with jobs that are scripts on a virtual clock.
import type { EventEmitter } from "node:events";
import { type Cancel, type Clock, stoppable } from "../../base/clock.ts";
import { systemCodeOf } from "../../base/errors.ts";
import type { RunId } from "../../core/queue/outcome.ts";
import { Files, type Inode, O_APPEND, O_CREAT, O_RDWR, O_WRONLY } from "./file-system.ts";
import { eventsFor, type Host, type HostProcess, PipeEnd, USER } from "./host.ts";

const LENGTH_DIGITS = 8;
const SIGKILL = 9;

/** A job's program. Its working folder is that of `files`. */
export interface JobScript {
  readonly runsMs: number;
  readonly stopsInMs: number;
  /** Does the last of the work, and gives the exit code. */
  finish(): number;
  /** Its processes are gone, for this cause. */
  ended(cause: string): void;
}

export type StartJob = (run: RunId, files: Files, stdout: number) => JobScript;

interface Launch {
  readonly run: RunId;
  readonly leaseMs: number;
  readonly mark: number;
  readonly keepsOutput: boolean;
  readonly folder: string;
  readonly output: string;
}

/** A machine's fork servers and shims, which outlive its agents. */
export class Shims {
  readonly living = new Set<Shim>();
  /** Kills the latest fork server. */
  killServer = (): void => {};

  constructor(
    private readonly host: Host,
    private readonly startJob: StartJob,
  ) {
    host.startForkServer = (agent, folder, child) => this.serve(agent, folder, child);
  }

  private serve(agent: HostProcess, folder: string, child: EventEmitter): PipeEnd {
    const { host } = this;
    const records = host.files.get(folder);
    const clock = stoppable(host.clock);
    const socket = new PipeEnd((text) => {
      clock.after(host.world.random.between(0, 3), () => {
        for (const launch of launchesIn(text)) if (agent.isAlive && socket.isOpen) this.fork(launch, records, tell);
      });
    });
    const toAgent = eventsFor(socket, agent.clock, 0);
    const tell = (line: string): void => {
      if (socket.isOpen) toAgent("data", `${line}\n`);
    };
    this.killServer = () => {
      clock.stop();
      agent.clock.after(1, () => child.emit("exit", null, "SIGKILL"));
    };
    return socket;
  }

  private fork(launch: Launch, records: Inode, tell: (line: string) => void): void {
    const shim = new Shim(this.host, launch, records, tell, () => this.living.delete(shim));
    this.living.add(shim);
    shim.begin(this.startJob);
  }
}

/** Reads those fields of the agent's messages that matter here. The first path is the job's folder. */
function* launchesIn(text: string): Generator<Launch> {
  for (let at = 0; at < text.length; ) {
    const end = at + LENGTH_DIGITS + Number.parseInt(text.slice(at, at + LENGTH_DIGITS), 16);
    const fields = text.slice(at + LENGTH_DIGITS, end).split("\0", 32);
    const [folder = "", , output = ""] = fields.slice(fields.findIndex((field) => field.startsWith("/")));
    yield {
      run: fields[0] ?? "",
      leaseMs: Number(fields[1]),
      mark: Number(fields[2]),
      keepsOutput: fields[10] === "1",
      folder,
      output,
    };
    at = end;
  }
}

export class Shim {
  /** Its own, and then its job's. */
  private readonly pids: number[] = [];
  private readonly clock: Clock & { stop(): void };
  private readonly files: Files;
  private readonly jobFiles: Files;
  private record = -1;
  private readLines = 0;
  private job: { readonly script: JobScript; readonly stdout: Inode } | undefined;
  private cancelExit: Cancel = () => {};

  constructor(
    private readonly host: Host,
    private readonly launch: Launch,
    records: Inode,
    private readonly tell: (line: string) => void,
    private readonly onGone: () => void,
  ) {
    this.clock = stoppable(host.clock);
    this.files = Object.assign(new Files(host.root, host.account.uid), { folder: records });
    this.jobFiles = new Files(host.root, USER.uid);
  }

  begin(startJob: StartJob): void {
    const { files, launch } = this;
    const refusal = errnoOf(() => {
      this.record = files.open(launch.run, O_RDWR | O_APPEND);
      files.tryLock(this.record);
      files.write(this.record, Buffer.from("launch\n"));
    });
    if (refusal) {
      this.tell(`${launch.run} failed record ${refusal} -`);
      return this.leave("failed");
    }
    const pid = this.addProcess(0, (signal) =>
      signal === "SIGURG" ? this.obeyOrders() : this.exit("signal", SIGKILL),
    );
    this.note(`shim ${pid}`);
    if (this.newStops().length > 0) return this.exit("stop", 0);
    this.start(startJob);
  }

  /** The fork server kills the job. */
  kill(): void {
    this.leave("lost");
    this.tell("casualty");
  }

  private start(startJob: StartJob): void {
    const { jobFiles, clock, launch } = this;
    let [step, stdout] = ["folder", -1];
    const errno = errnoOf(() => {
      jobFiles.folder = jobFiles.get(launch.folder);
      step = "output";
      stdout = jobFiles.open(launch.output, O_WRONLY | O_CREAT | O_APPEND);
    });
    if (errno) return this.fail(step, errno);
    const { inode } = jobFiles.fileOf(stdout);
    if (!launch.keepsOutput) inode.resize(0);
    const script = startJob(launch.run, jobFiles, stdout);
    this.job = { script, stdout: inode };
    const pid = this.addProcess(launch.mark, () => this.exit("self", SIGKILL));
    this.announce(`start ${clock.nowMs()} ${pid}`);
    this.cancelExit = clock.after(script.runsMs, () => this.exit("self", script.finish() << 8));
    if (launch.leaseMs > 0) clock.after(launch.leaseMs, () => this.enforceLease());
  }

  /** Shows a process in `/proc`, where the agent samples it, or hunts it by its mark. */
  private addProcess(mark: number, onSignal: (signal: string) => void): number {
    const { files, signalled } = this.host;
    const pid = this.host.newPid();
    files.create(`/proc/${pid}`, "folder");
    files.writeFile(`/proc/${pid}/stat`, Buffer.from(`${pid} (name) S ${this.pids[0] ?? 1}${" 0".repeat(13)}`));
    files.writeFile(`/proc/${pid}/limits`, Buffer.from(`Max file locks ${mark}`));
    signalled.set(pid, (signal) => this.clock.soon(() => onSignal(signal)));
    this.pids.push(pid);
    return pid;
  }

  private enforceLease(): void {
    const leftMs = (this.files.find(".lease")?.mtimeMs ?? 0) + this.launch.leaseMs - this.clock.monotonicMs();
    if (leftMs > 0) this.clock.after(Math.ceil(leftMs), () => this.enforceLease());
    else this.exit("lease", SIGKILL);
  }

  private obeyOrders(): void {
    for (const { signal, graceMs } of this.newStops()) {
      this.cancelExit();
      const stopsInMs = this.job?.script.stopsInMs ?? 0;
      this.clock.after(Math.min(graceMs, stopsInMs), () => this.exit("stop", stopsInMs < graceMs ? signal : SIGKILL));
    }
  }

  private newStops(): { signal: number; graceMs: number }[] {
    const lines = this.files.fileOf(this.record).inode.bytes.toString().split("\n").slice(this.readLines, -1);
    this.readLines += lines.length;
    return lines.flatMap((line) => {
      const [, signal, graceMs] = /^stop (\d+) (\d+)/.exec(line) ?? [];
      return signal ? { signal: Number(signal), graceMs: Number(graceMs) } : [];
    });
  }

  private exit(cause: string, status: number): void {
    const errno = this.restoreOutput();
    if (errno && cause === "self") return this.fail("restore", errno);
    this.announce(`exit ${this.clock.nowMs()} ${cause} ${status} 0 0 0`);
    this.leave(cause);
  }

  /** A sandbox that has gone whole is for the agent to notice. */
  private restoreOutput(): number {
    const { job, jobFiles, launch } = this;
    const path = `${launch.folder}/${launch.output}`;
    if (!job || job.stdout.isLinked || !jobFiles.find(launch.folder)) return 0;
    return errnoOf(() => jobFiles.writeFile(path, job.stdout.bytes));
  }

  private fail(step: string, errno: number): void {
    this.announce(`failed ${step} ${errno} -`);
    this.leave("failed");
  }

  /** On a full disk the line is lost, or cut short. */
  private note(line: string): void {
    errnoOf(() => this.files.write(this.record, Buffer.from(`${line}\n`)));
  }

  private announce(line: string): void {
    this.note(line);
    this.tell(`${this.launch.run} ${line}`);
  }

  private leave(cause: string): void {
    this.clock.stop();
    this.job?.script.ended(cause);
    this.files.closeAll();
    for (const pid of this.pids) {
      this.host.signalled.delete(pid);
      this.host.files.removeTree(`/proc/${pid}`);
    }
    this.onGone();
  }
}

/** 0 if the calls succeed. */
export function errnoOf(calls: () => unknown): number {
  try {
    calls();
    return 0;
  } catch (error) {
    if (systemCodeOf(error) === undefined) throw error;
    return -Number(Reflect.get(Object(error), "errno"));
  }
}
