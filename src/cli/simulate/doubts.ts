import type { Complaint } from "../../base/errors.ts";
import { checkConfig } from "../../languages/config/check/index.ts";
import type { ConfigHost } from "../../languages/config/index.ts";
import { configHost } from "../../os/config.ts";
import type { Scenario } from "../../simulation/scenario/scenario.ts";
import { SiteConfig } from "../../simulation/scenario/site-config.ts";

const FILE = "scenario";
const MOST_KINDS_CHECKED = 20;

/** What `kuntur config check` has to say of the scenario's own lines: a misspelt knob would look like a useless one. */
export function doubtsAbout(scenario: Scenario): Complaint[] {
  const kinds = scenario.machines.slice(0, MOST_KINDS_CHECKED);
  return scenario.variants
    .flatMap((variant) => kinds.flatMap((kind) => doubtsIn(new SiteConfig(scenario, variant, kind))))
    .filter(({ at }) => at?.line !== undefined);
}

function doubtsIn(site: SiteConfig): Complaint[] {
  const { findings, ignored } = checkConfig(hostWith(site.text), [FILE]);
  const unheeded = ignored
    .filter(({ matters }) => matters)
    .map(({ name, note, at }) => ({ code: "ignored-knob", problem: `Kuntur does not act on ${name}: ${note}`, at }));
  return [...findings, ...unheeded].map((complaint) => site.traced(complaint));
}

/** A scenario may come from anyone, so its configuration reads no file and runs no command. */
function hostWith(text: string): ConfigHost {
  return {
    ...configHost({}, FILE),
    read: (path) => (path === FILE ? Buffer.from(text) : undefined),
    run: () => new Uint8Array(),
    write: () => {},
    filesIn: () => [],
    userFolder: () => undefined,
  };
}
