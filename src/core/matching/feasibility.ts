import { nearestName } from "../../base/nearest.ts";
import type { ClassAd, Environment } from "../../languages/classad/index.ts";
import { type Resources, STANDARD_RESOURCES } from "../slots/offer.ts";

const UNITS: Readonly<Record<string, string>> = { memory: " MiB", disk: " KiB" };
/** These start with `Request` but ask for no resource. */
const NOT_A_RESOURCE = /^Request(ed[A-Z]|VirtualMemory$)/;
/** Each evaluation is bounded, but a job may have thousands of requests, and the manager cannot pause between them. */
const MOST_COMPUTED_REQUESTS = 8;

/** What a job asks for, by resource in lower case. Requests that depend on the slot are left out. */
export function requestsOf(job: ClassAd, names: readonly string[], env: Environment): Map<string, number> {
  const isLiteral = (name: string): boolean => job.get(name)?.kind === "literal";
  const computed = names.filter((name) => !isLiteral(name)).slice(0, MOST_COMPUTED_REQUESTS);
  const amounts = [...names.filter(isLiteral), ...computed].map(
    (name) => [name.slice("request".length).toLowerCase(), job.number(name, undefined, env) ?? 0] as const,
  );
  return new Map(amounts.filter(([, amount]) => amount > 0));
}

export function requestNames(job: ClassAd): string[] {
  return job.names().filter((name) => /^request./i.test(name) && !NOT_A_RESOURCE.test(name));
}

/** Says why the requests would fit none of these slots even if they were empty; nothing if one would do. */
export function whyNoSlotFits(requests: ReadonlyMap<string, number>, slots: Iterable<Resources>): string | undefined {
  const wanted = [...requests];
  const sizes: Map<string, number>[] = [];
  for (const slot of slots) {
    const size = new Map(Object.entries(slot).map(([name, amount]) => [name.toLowerCase(), amount]));
    if (wanted.every(([name, amount]) => amount <= (size.get(name) ?? 0))) return undefined;
    sizes.push(size);
  }
  for (const [name, amount] of wanted) {
    const most = sizes.reduce((most, size) => Math.max(most, size.get(name) ?? 0), 0);
    if (most === 0) {
      const known = new Set([...STANDARD_RESOURCES, "GPUs", ...sizes.flatMap((size) => [...size.keys()])]);
      const nearest = nearestName(name, known)?.toLowerCase();
      return `no machine has any ${name}${nearest && nearest !== name ? `; did you mean request_${nearest}?` : ""}`;
    }
    const unit = UNITS[name] ?? "";
    if (amount > most)
      return `request_${name} is ${amount}${unit}, but no machine has a slot with more than ${most}${unit}`;
  }
  return `no machine has a slot with all of ${wanted.map(([name, amount]) => `${name} ${amount}${UNITS[name] ?? ""}`).join(", ")}`;
}
