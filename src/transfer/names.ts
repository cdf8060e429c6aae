import { FileProblem } from "./problems.ts";

export const STDOUT_NAME = "_condor_stdout";
export const STDERR_NAME = "_condor_stderr";
export const AD_FILES: readonly string[] = [".job.ad", ".machine.ad", ".update.ad", ".chirp.config"];

export const NOWHERE = "/dev/null";

/** The source of the files that return without being listed. No listed name is empty. */
export const DETECTED = "";

/** At the top of a sandbox, such names are Kuntur's own and never output. */
export const OWN_PREFIX = ".kuntur-";

/** Begins the name of everything that is staged. Such names are never transferred, in either direction. */
export const STAGING_PREFIX = ".kuntur-staging-";

/** Refuses a name from a peer, unless it stays below the folder that it is joined to. */
export function checkName(name: string): void {
  const isPlain = (part: string): boolean => !/^\.{0,2}$/.test(part) && !part.startsWith(STAGING_PREFIX);
  if (name.includes("\0") || !name.split("/").every(isPlain)) throw refusal(name);
}

export function refusal(name: string): FileProblem {
  const problem = `The other machine sent ${JSON.stringify(name)}, which is not among the job's files`;
  return new FileProblem("EPERM", problem, "release the job, and tell the administrator if this happens again");
}

export function below(folder: string, name: string): string {
  return folder === "" || name === "" ? folder + name : `${folder}/${name}`;
}

export function isStream(source: string): boolean {
  return source === STDOUT_NAME || source === STDERR_NAME;
}

/** Whether a link that is `depth` folders down stays below the top. After a name, which may be a link, `..` could lead anywhere. */
export function staysInside(target: string, depth: number): boolean {
  const parts = target.split("/").filter((part) => part !== "" && part !== ".");
  const climbs = parts.lastIndexOf("..") + 1;
  return /^[^/\0][^\0]*$/.test(target) && climbs <= depth && parts.slice(0, climbs).every((part) => part === "..");
}
