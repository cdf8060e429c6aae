import { basename, dirname, isAbsolute, normalize } from "node:path";
import type { Routing } from "./messages.ts";
import { isUrl, urlBelow } from "./urls/url.ts";

/** The name under which a listed file arrives, or "" for a folder whose contents arrive. */
export function landingName(listed: string, keepsPaths: boolean): string {
  const keepsPath = keepsPaths && !isAbsolute(listed) && !listed.split("/").includes("..");
  const name = keepsPath ? trimmed(listed) : listed.split("/").at(-1);
  return name === undefined || name === "." || name === ".." ? "" : name;
}

export function trimmed(path: string): string {
  return normalize(path).replace(/\/$/, "");
}

/** Where outputs go by their names. The machine asks this too, since it is the one to send them to URLs. */
export class OutputRoutes {
  private readonly remaps: ReadonlyMap<string, string>;

  constructor(readonly routing: Routing) {
    this.remaps = new Map(routing.remaps.toReversed());
  }

  isRemapped(name: string): boolean {
    return this.remaps.has(name);
  }

  /** A path or a URL. The remap of a folder moves all that is in it. */
  remapped(name: string): string {
    const exact = this.remaps.get(name);
    if (exact !== undefined || name.lastIndexOf("/") <= 0) return exact ?? name;
    const folder = this.remapped(dirname(name));
    return isUrl(folder) ? urlBelow(folder, basename(name)) : `${folder}/${basename(name)}`;
  }

  /** Undefined for what returns to the access point. */
  urlOf(name: string): string | undefined {
    const target = this.remapped(name);
    if (isUrl(target)) return target;
    const { destination } = this.routing;
    return destination === undefined || name === "" || isAbsolute(target) ? undefined : urlBelow(destination, target);
  }
}
