export const NULL_FILE = "/dev/null";

/** Unlike `path.resolve`, this keeps `.`, `..` and a final slash, as HTCondor does: `link/..` may lead anywhere. */
export function fullPath(folder: string, path: string): string {
  const joined = path.startsWith("/") ? path : `${folder}/${path}`;
  return joined.includes("//") ? joined.replace(/\/{2,}/g, "/") : joined;
}

export function folderOf(path: string): string {
  return path.slice(0, Math.max(path.lastIndexOf("/"), 1));
}

export function baseName(path: string): string {
  return path.split("/").findLast((part) => part !== "") ?? "";
}

/** The transfer method of a URL. In `box+https://`, what precedes the plus names a credential. */
export function schemeOf(path: string): string | undefined {
  return /^([a-z][\w+.-]*):\/\//i.exec(path)?.[1]?.split("+").at(-1);
}

/** Whether the path names a file that can be looked at before the job is matched. */
export function isKnownNow(path: string): boolean {
  return !path.includes("$$(") && !path.includes("#pArAlLeLnOdE#") && schemeOf(path) === undefined;
}
