import { existsSync } from "node:fs";
import { isAbsolute } from "node:path";
import type { Log } from "../../../base/log.ts";
import { type AdRecord } from "../../../languages/classad/index.ts";
import type { Config } from "../../../languages/config/index.ts";
import { Identities } from "../../run/accounts.ts";
import { oneLine } from "../../run/failures.ts";
import { settingsOf } from "../../run/settings.ts";
import { findProgram } from "../discovery.ts";
import { type Proof, proveApptainer, proveEngine, TestBench } from "./proofs.ts";
import type { Runtime } from "./runtime.ts";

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
