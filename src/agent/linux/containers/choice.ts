import { basename, resolve } from "node:path";
import { HoldCode } from "../../../core/queue/outcome.ts";
import type { ClassAd } from "../../../languages/classad/index.ts";
import { EarlyEnd, holdFor } from "../../run/early-end.ts";
import type { Runtime } from "./runtime.ts";
import { type ContainerSettings, type Match, numberFor, textFor } from "./settings.ts";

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
  const inputs = job.string("TransferInput")?.split(",") ?? [];
  const listed = inputs.map((input) => input.trim()).findLast((input) => basename(input) === image);
  if (listed === undefined || URL_START.test(listed)) return resolve(folder, image);
  const keepsPath = job.boolean("PreserveRelativePaths") && !/^\/|(^|\/)\.\.(\/|$)/.test(listed);
  return resolve(folder, hasSandbox && !keepsPath ? image : listed);
}
