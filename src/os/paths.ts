import { basename, join } from "node:path";

/** The path of a product of the build, whether this code runs from a bundle in dist/ or from the sources. */
export function distFile(name: string): string {
  const here = import.meta.dirname;
  return basename(here) === "dist" ? join(here, name) : join(here, "../../dist", name);
}
