import { createHash } from "node:crypto";
import { chmodSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Log } from "../../../base/log.ts";
import { distFile } from "../../../os/paths.ts";
import type { Identity } from "../../run/identity.ts";
import { filesOf, scratchFor } from "../../run/scratch.ts";
import type { ContainerLaunch } from "../shim/launch.ts";
import { newMark, OrphanHunter } from "../shim/orphans.ts";
import { RecordFolder } from "../shim/record-folder.ts";
import { Shims } from "../shim/shims.ts";
import { type Enclosure, HOST_INSIDE } from "./runtime.ts";

/** A code that no runtime exits with by itself. */
const TEST_EXIT_CODE = 37;
const MOUNT_POINTS = ["dev", "etc", "proc", "sys", "tmp", "var", "var/tmp"];

/** Says how a runtime is to start a container that holds the given folder. */
type Plan = (enclosure: Omit<Enclosure, "image">) => Omit<ContainerLaunch, "mounts" | "meetingPlace" | "folder">;

/** Runs a job in a container as a user's would be run. Its image is made here, and the shim is all that it runs. */
export class TestBench {
  /** The copy of the shim that jobs use too. */
  readonly host: string;
  /** An unpacked image. */
  readonly image: string;
  readonly folder: string;
  private readonly records: RecordFolder;
  private readonly shims: Shims;
  private runningMark: number | undefined;
  private isStopped = false;

  constructor(
    private readonly execute: string,
    readonly identity: Identity,
    readonly timeoutSeconds: number,
    log: Log,
  ) {
    const home = makeOpenFolder(resolve(execute, ".containers"));
    this.folder = join(home, "test");
    // An agent that is stopped in the middle of a test leaves it.
    rmSync(this.folder, { recursive: true, force: true });
    makeOpenFolder(this.folder);
    this.host = join(home, "kuntur-shim");
    this.image = makeOpenFolder(join(this.folder, "image"));
    for (const name of MOUNT_POINTS) makeOpenFolder(join(this.image, name));
    // Running containers keep the copy that they have.
    const copy = join(this.folder, "copy");
    writeFileSync(copy, readFileSync(distFile("kuntur-shim")));
    chmodSync(copy, 0o755);
    renameSync(copy, this.host);
    this.records = new RecordFolder(join(this.folder, "records"));
    this.records.open();
    this.shims = new Shims(this.records, log);
  }

  /** Tells this agent's containers from those of others on the machine. */
  get label(): string {
    return `kuntur.agent=${createHash("sha256").update(this.host).digest("hex").slice(0, 12)}`;
  }

  /** Resolves to the runtime's complaint, or to undefined if the job ran. */
  async try(plan: Plan): Promise<string | undefined> {
    if (this.isStopped) return "its test was called off";
    const mark = newMark();
    const scratch = scratchFor(this.execute, `test-${mark}`, this.identity.account);
    this.runningMark = mark;
    try {
      await filesOf(scratch).create(scratch.path, {});
      return await this.tryIn(scratch.path, mark, plan);
    } finally {
      await filesOf(scratch)
        .remove(scratch.path)
        .finally(() => (this.runningMark = undefined));
    }
  }

  /** Resolves once no test runs, and its folder is gone. */
  async stop(): Promise<void> {
    this.isStopped = true;
    // A test that is just starting has no process yet, so this may take several tries.
    while (this.runningMark !== undefined) await new OrphanHunter().kill(this.runningMark);
  }

  private async tryIn(folder: string, mark: number, plan: Plan): Promise<string | undefined> {
    const { credentials } = this.identity;
    const place = { mounts: [{ outside: folder, inside: folder }], meetingPlace: join(folder, "meeting") };
    this.records.create(`${mark}`, "test");
    const launch = {
      mark,
      credentials,
      folder,
      niceness: 0,
      umask: 0o022,
      coreBytes: 0,
      stackBytes: 0,
      environment: [],
      input: "/dev/null",
      output: "/dev/null",
      error: "/dev/null",
      // Nobody renews this lease.
      leaseSeconds: this.timeoutSeconds,
      executable: HOST_INSIDE,
      arguments: [HOST_INSIDE, "exit", `${TEST_EXIT_CODE}`],
      container: { ...place, folder, ...plan({ ...place, gpus: [], options: [] }) },
    };
    const end = await this.shims.launch(`${mark}`, launch, () => {});
    if (end.kind === "exit" && end.exit.kind === "code" && end.exit.code === TEST_EXIT_CODE) return undefined;
    if (end.kind === "failed") return end.head?.trim() || `its test failed at the step "${end.step}" (${end.errno})`;
    const isLate = end.kind === "exit" && end.cause === "lease";
    return isLate ? "its test did not end within KUNTUR_CONTAINER_TEST_TIMEOUT" : "its test was killed";
  }

  close(): void {
    this.shims.close();
    rmSync(this.folder, { recursive: true, force: true });
  }
}

function makeOpenFolder(path: string): string {
  mkdirSync(path, { recursive: true });
  chmodSync(path, 0o755);
  return path;
}
