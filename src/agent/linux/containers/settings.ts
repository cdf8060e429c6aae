import { UserError } from "../../../base/errors.ts";
import { commandWords } from "../../../core/slots/cron-job.ts";
import { type ClassAd, type Expr, evaluate, toNumber } from "../../../languages/classad/index.ts";
import type { Config } from "../../../languages/config/index.ts";

const RUNTIMES = ["apptainer", "docker", "podman"] as const;

/** What the configuration says about containers. The expressions have the slot as `MY` and the job as `TARGET`. */
export interface ContainerSettings {
  /** In order of preference. */
  readonly runtimes: readonly (typeof RUNTIMES)[number][];
  readonly forcesApptainer: Expr | undefined;
  readonly apptainerImage: Expr | undefined;
  readonly forcesDefault: Expr | undefined;
  readonly defaultImage: string;
  readonly targetFolder: string;
  readonly verbosity: readonly string[];
  readonly binds: Expr | string;
  readonly apptainerOptions: Expr | string;
  readonly addsRocm: boolean;
  readonly runtimeVariables: readonly string[];
  readonly engineOptions: readonly string[];
  readonly volumes: readonly { readonly spec: string; readonly condition: Expr | true | undefined }[];
  readonly dropsCapabilities: Expr | undefined;
  readonly sharedMemoryBytes: Expr | undefined;
  readonly networks: readonly string[];
}

/** Throws a `UserError` if a knob's value is bad. */
export function containerSettingsOf(config: Config): ContainerSettings {
  const always = config.list("DOCKER_MOUNT_VOLUMES").map((name) => name.toLowerCase());
  return {
    runtimes: config.list("KUNTUR_CONTAINER_RUNTIMES").map((name) => runtimeNamed(name, config)),
    forcesApptainer: config.expr("SINGULARITY_JOB"),
    apptainerImage: config.expr("SINGULARITY_IMAGE_EXPR"),
    forcesDefault: config.expr("USE_DEFAULT_CONTAINER"),
    defaultImage: config.string("DEFAULT_CONTAINER_IMAGE").replace(/^"(.*)"$/, "$1"),
    targetFolder: config.string("SINGULARITY_TARGET_DIR").replace(/^"(.*)"$/, "$1"),
    verbosity: commandWords(config.string("SINGULARITY_VERBOSITY")),
    binds: expressionOrText(config, "SINGULARITY_BIND_EXPR"),
    apptainerOptions: expressionOrText(config, "SINGULARITY_EXTRA_ARGUMENTS"),
    addsRocm: config.boolean("SINGULARITY_ADD_ROCM_FLAG", false),
    runtimeVariables: config.list("SINGULARITY_ALLOWED_JOB_ENV_VARS"),
    engineOptions: commandWords(config.string("DOCKER_EXTRA_ARGUMENTS")),
    volumes: config.list("DOCKER_VOLUMES").map((name) => ({
      spec: volumeOf(config, `DOCKER_VOLUME_DIR_${name}`),
      condition: always.includes(name.toLowerCase()) || config.expr(`DOCKER_VOLUME_DIR_${name}_MOUNT_IF`),
    })),
    dropsCapabilities: config.expr("DOCKER_DROP_ALL_CAPABILITIES"),
    sharedMemoryBytes: config.expr("DOCKER_SHM_SIZE"),
    networks: config.list("DOCKER_NETWORKS"),
  };
}

function runtimeNamed(name: string, config: Config): ContainerSettings["runtimes"][number] {
  const runtime = RUNTIMES.find((known) => known === name.toLowerCase());
  if (runtime) return runtime;
  throw badKnob(config, "KUNTUR_CONTAINER_RUNTIMES", `names "${name}"`, `choose from ${RUNTIMES.join(", ")}`);
}

/** Sites write these both as ClassAd strings and bare, and no useful expression begins as a path or an option does. */
export function expressionOrText(config: Config, knob: string): Expr | string {
  const text = config.string(knob);
  return /^[-/]/.test(text) ? text : (config.expr(knob) ?? "");
}

function volumeOf(config: Config, knob: string): string {
  const spec = config.string(knob);
  if (spec === "") throw badKnob(config, "DOCKER_VOLUMES", `needs ${knob}`, "set that to SOURCE[:TARGET[:ro]]");
  return spec.includes(":") ? spec : `${spec}:${spec}`;
}

function badKnob(config: Config, knob: string, problem: string, cure: string): UserError {
  return new UserError({ code: "bad-knob", problem: `${knob} ${problem}`, cure, at: config.originOf(knob) });
}

export interface Match {
  readonly job: ClassAd;
  readonly slot: ClassAd;
}

export function numberFor(expr: Expr | undefined, { job, slot }: Match): number | undefined {
  return expr && toNumber(evaluate(expr, slot, job));
}

export function textFor(setting: Expr | string | undefined, { job, slot }: Match): string {
  const value = typeof setting === "object" ? evaluate(setting, slot, job) : setting;
  return typeof value === "string" ? value : "";
}
