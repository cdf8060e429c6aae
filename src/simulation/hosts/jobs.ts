// The simulated user's jobs: what they ask for, what their program does, and where its output belongs.
import { constants } from "node:os";
import { invariant } from "../../base/errors.ts";
import type { RunId } from "../../core/queue/outcome.ts";
import type { AdRecord, ClassAd } from "../../languages/classad/index.ts";
import type { Random } from "../random.ts";
import { type Files, O_APPEND, O_CREAT, O_WRONLY } from "./file-system.ts";
import { errnoOf } from "./shim.ts";

export const WORK = "/home/work";
export const RESULTS = `${WORK}/results`;
export const LOG = "/home/jobs.log";
export const STDOUT = "stdout";
const INPUTS: Readonly<Record<string, string>> = { program: "#!/bin/sh\n", data: "0123456789".repeat(40) };
const CHECKPOINT_CODE = 85;

/** `tag` begins the names of its files, so that jobs can share a folder. */
export function randomJob(random: Random, tag: string): AdRecord {
  const isListed = random.next() < 0.6;
  const [hasFolder, isRemapped, isForgetful] = [0.5, 0.4, 0.15].map((chance) => isListed && random.next() < chance);
  const makes = [`${tag}.a`, `${tag}.b`, ...(hasFolder ? [`${tag}.d/x`, `${tag}.d/y`] : [])];
  return {
    Iwd: WORK,
    UserLog: LOG,
    Cmd: `${WORK}/program`,
    TransferInput: "data",
    ShouldTransferFiles: "YES",
    Out: `${random.pick(["", "results/"])}${tag}.out`,
    StreamOut: random.next() < 0.2,
    ...(isListed && { TransferOutput: [...new Set(makes.map((name) => name.split("/")[0]))].join() }),
    ...(isRemapped && { TransferOutputRemaps: `${tag}.b = results/${tag}.b` }),
    ...(random.next() < 0.2 && { WantFTOnCheckpoint: true, SuccessCheckpointExitCode: CHECKPOINT_CODE }),
    JobLeaseDuration: random.next() < 0.2 ? 20 : 2400,
    RunsForSeconds: random.pick([0, 0.01, 0.3, 1]) ?? 0,
    StopsInSeconds: random.pick([0, 0.2]) ?? 0,
    Makes: makes.join(),
    // Its first run exits with 0, but has not made its first output.
    IsForgetful: isForgetful === true,
  };
}

/** By each output's name in the sandbox. */
export function destinationsOf(job: ClassAd): Map<string, string> {
  const remapped = job.string("TransferOutputRemaps")?.split(" ")[0];
  const names = job.string("Makes")?.split(",") ?? [];
  const destinations = new Map(names.map((name) => [name, `${name === remapped ? RESULTS : WORK}/${name}`]));
  return destinations.set(STDOUT, `${WORK}/${job.string("Out")}`);
}

/** Puts back what the user's folder lacks: the inputs, and older files in the places of these outputs. */
export function furnish(files: Files, destinations: Iterable<string>): void {
  const older = Array.from(destinations, (path) => [path, "an older result\n"] as const);
  const inputs = Object.entries(INPUTS).map(([name, text]) => [`${WORK}/${name}`, text] as const);
  for (const [path, text] of [...inputs, ...older]) {
    files.makeFolders(path.slice(0, path.lastIndexOf("/")));
    if (!files.find(path)) files.writeFile(path, Buffer.from(text));
  }
}

/** One launch. Like many programs, it ignores errors in writing and exits with 0 all the same. */
export class Program {
  hasMetFullDisk = false;
  private readonly names: string[];
  private readonly wantsCheckpoint: boolean;

  constructor(
    private readonly run: RunId,
    job: ClassAd,
    private readonly files: Files,
    private readonly stdout: number,
  ) {
    const skipped = job.boolean("IsForgetful") && !job.number("NumJobStarts") ? 1 : 0;
    this.names = job.string("Makes")?.split(",").slice(skipped) ?? [];
    for (const [name, text] of Object.entries(INPUTS))
      invariant((this.read(name) ?? text) === text, `run ${run} starts with its inputs whole`);
    this.wantsCheckpoint = job.boolean("WantFTOnCheckpoint") === true && !this.read(STDOUT);
    this.work("begins");
  }

  /** Gives the exit code. */
  finish(): number {
    if (this.wantsCheckpoint) return CHECKPOINT_CODE;
    this.work("ends");
    return 0;
  }

  /** Undefined for a file that is not there. */
  read(name: string): string | undefined {
    return (name === STDOUT ? this.files.fileOf(this.stdout).inode : this.files.find(name))?.bytes.toString();
  }

  private work(phase: string): void {
    for (const name of [STDOUT, ...this.names]) this.write(name, `${name}: run ${this.run} ${phase}\n`.repeat(8));
  }

  private write(name: string, text: string): void {
    const { files } = this;
    const errno = errnoOf(() => {
      if (name === STDOUT) return files.writeAll(this.stdout, Buffer.from(text));
      const [folder = "", inner] = name.split("/");
      if (inner && !files.find(folder)) files.create(folder, "folder");
      files.writeFile(name, Buffer.from(text), O_WRONLY | O_CREAT | O_APPEND);
    });
    this.hasMetFullDisk ||= errno === constants.errno.ENOSPC;
  }
}
