import { basename, resolve } from "node:path";
import { UserError } from "../../../base/errors.ts";
import { HoldCode } from "../../../core/queue/outcome.ts";
import { type ClassAd, type Expr, evaluate, toNumber } from "../../../languages/classad/index.ts";
import type { Config } from "../../../languages/config/index.ts";
import { inputNamesOf } from "../../../languages/submit/paths.ts";
import { splitArguments } from "../../../languages/submit/quoting.ts";
import { EarlyEnd, holdFor } from "../../run/failures.ts";

/** A program that runs containers, and the way in which it has proved to work on this machine. */
export type Runtime = Apptainer | Engine;

interface Proven {
  readonly program: string;
  /** As the program prints it. */
  readonly version: string;
  /** A copy of the shim that every account can read. It is the first process in each container. */
  readonly host: string;
}

/** Singularity too. It runs with the job's account. */
export interface Apptainer extends Proven {
  readonly kind: "apptainer";
  readonly hidesProcesses: boolean;
  /** How it reads a .sif file, if it can. To mount one takes FUSE or a setuid installation. */
  readonly sif?: "mounted" | "unpacked";
}

/** It runs with the agent's account, and keeps one store of images for all jobs. */
export interface Engine extends Proven {
  readonly kind: "docker" | "podman";
  /** Its containers have cgroups of its own making, so the limits are its to set. */
  readonly makesCgroups: boolean;
  /** Marks the containers of this agent. */
  readonly label: string;
}

export function makesCgroups(runtime: Runtime | undefined): boolean {
  return runtime !== undefined && runtime.kind !== "apptainer" && runtime.makesCgroups;
}

/** Where the shim is mounted in a container. */
export const HOST_INSIDE = "/.kuntur-shim";

export interface Mount {
  readonly outside: string;
  readonly inside: string;
  readonly isReadOnly?: boolean;
}

/** What a runtime's command line says. The job's own command, variables and streams are no part of it. */
export interface Enclosure {
  readonly image: string;
  readonly mounts: readonly Mount[];
  /** A folder in the scratch folder, for the socket and the runtime's own files. */
  readonly meetingPlace: string;
  readonly gpus: readonly string[];
  /** What the site and the job add. */
  readonly options: readonly string[];
}

/** Every runtime reads the value as a line of CSV, so a quoted path may hold commas and colons. */
export function mountOptions({ host }: Runtime, mounts: readonly Mount[]): string[] {
  return [...mounts, { outside: host, inside: HOST_INSIDE, isReadOnly: true }].map((mount) => {
    const fields = [csvField(`source=${mount.outside}`), csvField(`destination=${mount.inside}`)];
    return `--mount=type=bind,${fields.join(",")}${mount.isReadOnly ? ",readonly" : ""}`;
  });
}

export function agentVariables(names: RegExp): string[] {
  return Object.entries(process.env).flatMap(([name, value]) => (names.test(name) ? `${name}=${value}` : []));
}

export function csvField(text: string): string {
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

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
    verbosity: splitArguments(config.string("SINGULARITY_VERBOSITY")),
    binds: expressionOrText(config, "SINGULARITY_BIND_EXPR"),
    apptainerOptions: expressionOrText(config, "SINGULARITY_EXTRA_ARGUMENTS"),
    addsRocm: config.boolean("SINGULARITY_ADD_ROCM_FLAG", false),
    runtimeVariables: config.list("SINGULARITY_ALLOWED_JOB_ENV_VARS"),
    engineOptions: splitArguments(config.string("DOCKER_EXTRA_ARGUMENTS")),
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

const URL_START = /^[a-z][a-z\d+.-]*:\/\//;
const DOCKER_URL = /^docker:(\/\/)?/;

export interface ContainerChoice {
  readonly runtime: Runtime;
  /** A path, or a URL. An image from a registry always begins with `docker://`. */
  readonly image: string;
}

interface Wish {
  readonly image: string;
  readonly needs?: "engine" | "apptainer";
}

/** Undefined if the job runs in no container. Throws an `EarlyEnd` if it needs one and cannot have it. */
export function chooseContainer(
  match: Match,
  settings: ContainerSettings,
  runtimes: readonly Runtime[],
): ContainerChoice | undefined {
  const wish = wishOf(match, settings);
  if (!wish) return undefined;
  const image = wish.image.replace(DOCKER_URL, "docker://");
  const runtime = runtimes.find((candidate) => canRun(candidate, { ...wish, image }));
  if (runtime) return { runtime, image };
  throw new EarlyEnd({ kind: "refused", reason: `No container runtime that works on this machine can run ${image}` });
}

function wishOf(match: Match, settings: ContainerSettings): Wish | undefined {
  const { job } = match;
  const dockerImage = job.string("DockerImage");
  const own = dockerImage ? `docker://${dockerImage.replace(/^docker:\/\//, "")}` : job.string("ContainerImage");
  if (own && job.boolean("WantDocker")) return { image: own, needs: "engine" };
  if (numberFor(settings.forcesApptainer, match)) {
    const image = textFor(settings.apptainerImage, match) || own;
    if (image) return { image, needs: "apptainer" };
    const reason = "This machine runs the job in a container, and it names none. To fix: set container_image";
    throw holdFor(HoldCode.singularityFailed, 0, reason);
  }
  if (own) return { image: own };
  if (!numberFor(settings.forcesDefault, match)) return undefined;
  if (settings.defaultImage) return { image: settings.defaultImage };
  throw new EarlyEnd({
    kind: "refused",
    reason: "USE_DEFAULT_CONTAINER is true, but DEFAULT_CONTAINER_IMAGE is empty",
  });
}

function canRun(runtime: Runtime, { image, needs }: Wish): boolean {
  if (runtime.kind !== "apptainer") return needs !== "apptainer" && DOCKER_URL.test(image);
  return needs !== "engine" && (runtime.sif !== undefined || !(URL_START.test(image) || image.endsWith(".sif")));
}

/**
 * The ad has only the last part of a transferred image's name. Where the job runs on its own files instead, the whole
 * path is among its inputs. What this returns is a URL or an absolute path, and so is never taken for an option.
 */
export function locateImage(image: string, job: ClassAd, folder: string, hasSandbox: boolean): string {
  if (URL_START.test(image)) return image;
  const listed = inputNamesOf(job).findLast((input) => basename(input) === image);
  if (listed === undefined || URL_START.test(listed)) return resolve(folder, image);
  const keepsPath = job.boolean("PreserveRelativePaths") && !/^\/|(^|\/)\.\.(\/|$)/.test(listed);
  return resolve(folder, hasSandbox && !keepsPath ? image : listed);
}
