import { createHash } from "node:crypto";
import { chmodSync, existsSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { isAbsolute, join, resolve } from "node:path";
import type { Log } from "../../../base/log.ts";
import { type AdRecord, ClassAd } from "../../../languages/classad/index.ts";
import type { Config } from "../../../languages/config/index.ts";
import { distFile } from "../../../os/system.ts";
import { Identities, type Identity } from "../../run/accounts.ts";
import { oneLine } from "../../run/failures.ts";
import { filesOf, scratchFor } from "../../run/scratch.ts";
import { settingsOf } from "../../run/settings.ts";
import { findProgram } from "../discovery.ts";
import { newMark, OrphanHunter } from "../shim/processes.ts";
import { RecordFolder } from "../shim/records.ts";
import { type ContainerLaunch, Shims } from "../shim/shims.ts";
import { type Answer, ask } from "./ask.ts";
import {
  apptainerCommand,
  apptainerEnvironment,
  engineCommand,
  engineEnvironment,
  engineOptions,
  helperPathOf,
  removalCommand,
} from "./commands.ts";
import {
  type Apptainer,
  type ContainerSettings,
  type Enclosure,
  type Engine,
  HOST_INSIDE,
  type Runtime,
} from "./runtime.ts";

const KNOBS = { apptainer: "SINGULARITY", docker: "DOCKER", podman: "PODMAN" } as const;
const MAX_REASON_CHARACTERS = 500;

interface Candidate {
  readonly kind: Runtime["kind"];
  readonly program: string;
}

/** The container runtimes that work on this machine. They are tested while the agent already takes other jobs. */
export class Runtimes {
  /** In order of preference. */
  working: readonly Runtime[] = [];
  private testing: Promise<void> = Promise.resolve();
  private hasPublished = false;
  private bench: TestBench | undefined;
  private isStopped = false;

  constructor(private readonly log: Log) {}

  /** Tests them afresh, and publishes the slots' attributes as they change. Until then the last results hold. */
  test(config: Config, publish: (attributes: AdRecord) => void): Promise<void> {
    const candidates = candidatesOf(config);
    if (candidates.length === 0 && !this.hasPublished) return this.testing;
    if (!this.hasPublished) publish({ ContainerRuntimesPending: true });
    this.hasPublished = true;
    this.testing = this.testing.then(async () => {
      const proofs = await this.prove(candidates, config);
      if (this.isStopped) return;
      this.working = proofs.flatMap(({ runtime }) => runtime ?? []);
      publish({ ...offerOf(this.working, settingsOf(config).containers.networks), ...reasonsOf(proofs) });
    });
    return this.testing;
  }

  /** A test that outlived its agent would go on writing in EXECUTE. */
  async stop(): Promise<void> {
    this.isStopped = true;
    await this.bench?.stop();
  }

  private async prove(candidates: readonly Candidate[], config: Config): Promise<(Candidate & Proof<Runtime>)[]> {
    const proofs = [];
    for (const candidate of candidates) {
      const proof = await this.proveOne(candidate, config).catch((error) => ({ problem: oneLine(error) }));
      if (this.isStopped) break;
      proofs.push({ ...candidate, ...proof });
      if (proof.problem) this.log.warn({ ...candidate, ...proof }, "a container runtime failed a test");
      else this.log.info(proof, "a container runtime works");
    }
    return proofs;
  }

  private async proveOne({ kind, program }: Candidate, config: Config): Promise<Proof<Runtime>> {
    if (this.isStopped) return { problem: "the agent is stopping" };
    const timeoutSeconds = Math.max(1, config.integer("KUNTUR_CONTAINER_TEST_TIMEOUT"));
    const identity = new Identities().ofTest(settingsOf(config));
    const bench = new TestBench(config.string("EXECUTE"), identity, timeoutSeconds, this.log);
    this.bench = bench;
    const trial = { program, bench, settings: settingsOf(config).containers };
    try {
      return await (kind === "apptainer" ? proveApptainer(trial, pidNamespacesOf(config)) : proveEngine(trial, kind));
    } finally {
      bench.close();
    }
  }
}

function candidatesOf(config: Config): Candidate[] {
  return settingsOf(config).containers.runtimes.flatMap((kind) => {
    const named = config.string(KNOBS[kind]);
    const names = named || kind !== "apptainer" ? [named] : ["apptainer", "singularity"];
    const paths = names.map((name) => (!name || isAbsolute(name) ? name : findProgram(name, process.env.PATH ?? "")));
    const program = paths.find((path) => path && existsSync(path));
    return program ? { kind, program } : [];
  });
}

function pidNamespacesOf(config: Config): boolean[] {
  const knob = "SINGULARITY_USE_PID_NAMESPACES";
  return /^(auto)?$/i.test(config.string(knob)) ? [true, false] : [config.boolean(knob)];
}

/** The attributes that a container job's Requirements ask for. Podman stands for Docker. */
function offerOf(working: readonly Runtime[], networks: readonly string[]): AdRecord {
  const apptainer = working.find((runtime) => runtime.kind === "apptainer");
  const engine = working.find((runtime) => runtime.kind !== "apptainer");
  return {
    HasContainer: working.length > 0,
    HasDockerURL: engine !== undefined || apptainer?.sif !== undefined,
    ...(apptainer && {
      HasSingularity: true,
      HasSandboxImage: true,
      HasSIF: apptainer.sif !== undefined,
      HasPidNamespaces: apptainer.hidesProcesses,
      SingularityVersion: apptainer.version,
    }),
    ...(engine && {
      HasDocker: true,
      DockerVersion: engine.version,
      DockerNetworks: ["host", "none", "bridge", ...networks].join(","),
    }),
  };
}

function reasonsOf(proofs: readonly (Candidate & Proof<Runtime>)[]): AdRecord {
  const reasons = proofs.flatMap(({ kind, program, problem }) => {
    const name = kind === "apptainer" ? "SingularityOfflineReason" : "DockerOfflineReason";
    return problem ? [[name, `${program}: ${oneLine(problem).slice(-MAX_REASON_CHARACTERS)}`] as const] : [];
  });
  return Object.fromEntries(reasons.reverse());
}

// Each runtime is tried in its best way first, and then in those that ask less of the machine.

const TEST_IMAGE = "localhost/kuntur-test:1";
const TEST_LIMITS = { memoryKiB: 256 * 1024, deniesSwap: true, cpus: 1, processes: 1000 };
/** A tar file that holds nothing. The engine makes the mount points. */
const EMPTY_ARCHIVE = Buffer.alloc(10_240);

/** What works, if anything, and why not more. */
interface Proof<Proven> {
  readonly runtime?: Proven;
  readonly problem?: string;
}

export interface Trial {
  readonly program: string;
  readonly bench: TestBench;
  readonly settings: ContainerSettings;
}

/** `pidNamespaces` has the choices that the site allows. */
async function proveApptainer(trial: Trial, pidNamespaces: readonly boolean[]): Promise<Proof<Apptainer>> {
  const { program, bench, settings } = trial;
  const version = await askOf(trial, ["--version"]);
  if (!version.isOk) return { problem: version.problem };
  const runIn = (image: string) => (runtime: Apptainer) =>
    bench.try((enclosure) => ({
      command: apptainerCommand(runtime, { ...enclosure, image }, settings),
      environment: apptainerEnvironment(runtime, enclosure.meetingPlace, [], settings),
    }));
  const found = { kind: "apptainer", program, version: version.output.trim(), host: bench.host } as const;
  const ways = pidNamespaces.map((hidesProcesses) => ({ ...found, hidesProcesses }));
  const { runtime, problem } = await firstThatWorks(ways, runIn(bench.image));
  if (!runtime) return { problem };

  const file = join(bench.folder, "image.sif");
  const environment = { PATH: helperPathOf(program), TMPDIR: bench.folder };
  const built = await askOf(trial, ["--silent", "build", "--disable-cache", file, bench.image], environment);
  if (!built.isOk) return { runtime, problem: built.problem };
  chmodSync(file, 0o644);
  const sifWays = (["mounted", "unpacked"] as const).map((sif) => ({ ...runtime, sif }));
  return { runtime, ...(await firstThatWorks(sifWays, runIn(file))) };
}

async function proveEngine(trial: Trial, wanted: Engine["kind"]): Promise<Proof<Engine>> {
  const { program, bench, settings } = trial;
  const version = await askOf(trial, ["--version"]);
  if (!version.isOk) return { problem: version.problem };
  const stored = await storeTestImage(trial);
  if (!stored.isOk) return { problem: stored.problem };

  // Some machines' docker is Podman.
  const kind = /^podman/i.test(version.output) ? "podman" : wanted;
  const found = { kind, program, version: version.output.trim(), host: bench.host, label: bench.label };
  const ways = (kind === "podman" ? [false, true] : [true]).map((makesCgroups) => ({ ...found, makesCgroups }));
  const options = engineOptions({ job: new ClassAd(), slot: new ClassAd() }, settings);
  const proof = await firstThatWorks(ways, (engine) => {
    const claimed = { name: `kuntur-test-${newMark()}`, credentials: bench.identity.credentials, limits: TEST_LIMITS };
    return bench.try((enclosure) => ({
      command: engineCommand(engine, { ...enclosure, image: TEST_IMAGE, options }, claimed),
      removal: removalCommand(engine, claimed.name),
      environment: engineEnvironment(),
      runsAsAgent: true,
    }));
  });
  // A power cut leaves stopped containers. A new one may be about to start.
  if (proof.runtime)
    await askOf(trial, ["container", "prune", "-f", `--filter=label=${bench.label}`, "--filter=until=10m"]);
  return proof;
}

async function storeTestImage(trial: Trial): Promise<Answer> {
  const stored = await askOf(trial, ["image", "inspect", TEST_IMAGE]);
  if (stored.isOk) return stored;
  const archive = join(trial.bench.folder, "image.tar");
  writeFileSync(archive, EMPTY_ARCHIVE);
  return askOf(trial, ["import", archive, TEST_IMAGE]);
}

async function firstThatWorks<Way>(
  ways: readonly Way[],
  problemOf: (way: Way) => Promise<string | undefined>,
): Promise<Proof<Way>> {
  let problem: string | undefined;
  for (const runtime of ways) {
    problem = await problemOf(runtime);
    if (problem === undefined) return { runtime };
  }
  return { problem };
}

function askOf({ program, bench }: Trial, args: readonly string[], environment = {}): Promise<Answer> {
  return ask([program, ...args], AbortSignal.timeout(1000 * bench.timeoutSeconds), environment);
}

/** A code that no runtime exits with by itself. */
const TEST_EXIT_CODE = 37;
const MOUNT_POINTS = ["dev", "etc", "proc", "sys", "tmp", "var", "var/tmp"];

/** Says how a runtime is to start a container that holds the given folder. */
type Plan = (enclosure: Omit<Enclosure, "image">) => Omit<ContainerLaunch, "mounts" | "meetingPlace" | "folder">;

/** Runs a job in a container as a user's would be run. Its image is made here, and the shim is all that it runs. */
class TestBench {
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

  /** Resolves to the runtime's error message, or to undefined if the job ran. */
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
