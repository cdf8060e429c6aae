// Each runtime is tried in its best way first, and then in those that ask less of the machine.
import { chmodSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ClassAd } from "../../../languages/classad/index.ts";
import { newMark } from "../shim/orphans.ts";
import { apptainerCommand, apptainerEnvironment, helperPathOf } from "./apptainer.ts";
import { type Answer, ask } from "./ask.ts";
import { engineCommand, engineEnvironment, engineOptions, removalCommand } from "./engine.ts";
import type { Apptainer, Engine } from "./runtime.ts";
import type { ContainerSettings } from "./settings.ts";
import type { TestBench } from "./test-bench.ts";

const TEST_IMAGE = "localhost/kuntur-test:1";
const TEST_LIMITS = { memoryKiB: 256 * 1024, deniesSwap: true, cpus: 1, processes: 1000 };
/** A tar file that holds nothing. The engine makes the mount points. */
const EMPTY_ARCHIVE = Buffer.alloc(10_240);

/** What works, if anything, and why not more. */
export interface Proof<Proven> {
  readonly runtime?: Proven;
  readonly problem?: string;
}

export interface Trial {
  readonly program: string;
  readonly bench: TestBench;
  readonly settings: ContainerSettings;
}

/** `pidNamespaces` has the choices that the site allows. */
export async function proveApptainer(trial: Trial, pidNamespaces: readonly boolean[]): Promise<Proof<Apptainer>> {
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

export async function proveEngine(trial: Trial, wanted: Engine["kind"]): Promise<Proof<Engine>> {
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
    const tenant = { name: `kuntur-test-${newMark()}`, credentials: bench.identity.credentials, limits: TEST_LIMITS };
    return bench.try((enclosure) => ({
      command: engineCommand(engine, { ...enclosure, image: TEST_IMAGE, options }, tenant),
      removal: removalCommand(engine, tenant.name),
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
