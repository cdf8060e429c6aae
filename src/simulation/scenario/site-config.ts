import { type ErrorInfo, UserError } from "../../base/errors.ts";
import { fromField, printExpr } from "../../languages/classad/index.ts";
import { type Config, configFromText } from "../../languages/config/index.ts";
import type { MachineKind, Passage, Scenario, Variant } from "./scenario.ts";

export const ADMINISTRATOR = "operator";

/** One access point stands for all of a site's, so it lacks the usual limit. No machine here fails jobs at start-up. */
const DEFAULTS = `CONDOR_HOST = 127.0.0.1
DAEMON_LIST = COLLECTOR NEGOTIATOR
UID_DOMAIN = pool
FILESYSTEM_DOMAIN = pool
MAX_JOBS_RUNNING = 2000000
KUNTUR_AUTO_QUARANTINE_FAILURES = 0`;

/** A site's own files can be simulated as they are, without their security and the files that they name. */
const OVERRIDES = [
  "DAEMON_LIST = $(DAEMON_LIST) NEGOTIATOR",
  "LOCAL_CONFIG_FILE =",
  // A scenario's jobs are charged as it says.
  "QUEUE_ALL_USERS_TRUSTED = true",
  ...["READ", "WRITE", "ADMINISTRATOR"].flatMap((level) => [`ALLOW_${level} = *`, `DENY_${level} =`]),
].join("\n");

/** Passages of configuration as one text, whose mistakes can be traced back to where they were written. */
export class SiteConfig {
  readonly text: string;
  private readonly passages: readonly Passage[];

  /** Without a kind of machine, it is for the manager and the access point. */
  constructor(scenario: Scenario, variant: Variant, kind?: MachineKind) {
    const made = (text: string): Passage => ({ text, at: { file: scenario.config.at.file } });
    const site = [scenario.config, variant.config];
    const parts = kind ? [made(hardwareOf(kind)), ...site, made(attributesOf(kind)), kind.config] : site;
    this.passages = [made(DEFAULTS), ...parts, made(OVERRIDES)];
    // The empty line ends a value whose last line has a stray backslash.
    this.text = this.passages.map(({ text }) => `${text}\n\n`).join("");
  }

  /** Roles read knobs as they need them, so the whole of their start is the `work`. */
  async use<Result>(
    host: string,
    subsystem: string,
    work: (config: Config) => Result | Promise<Result>,
  ): Promise<Result> {
    try {
      return await work(configFromText(`FULL_HOSTNAME = ${host}\n${this.text}FULL_HOSTNAME = ${host}`, { subsystem }));
    } catch (error) {
      throw error instanceof UserError ? new UserError(this.traced(error.complaint, 1)) : error;
    }
  }

  /** `shift` is the number of lines that stood before the text. */
  traced<Found extends ErrorInfo>(complaint: Found, shift = 0): Found {
    let index = (complaint.at?.line ?? 0) - 1 - shift;
    for (const { text, at } of index < 0 ? [] : this.passages) {
      const length = text.split("\n").length + 1;
      if (index < length) return { ...complaint, at: { ...at, line: at.line && at.line + index } };
      index -= length;
    }
    return complaint;
  }
}

/** As what is detected, so that the site's `NUM_CPUS` and `MEMORY` override it as on a real machine. */
function hardwareOf({ cpus, memoryMiB, gpus }: MachineKind): string {
  const cores = ["CPUS", "CORES", "PHYSICAL_CPUS"].map((name) => `DETECTED_${name} = ${cpus}`);
  return [...cores, `DETECTED_MEMORY = ${memoryMiB}`, gpus > 0 ? `MACHINE_RESOURCE_GPUs = ${gpus}` : ""].join("\n");
}

function attributesOf({ attributes }: MachineKind): string {
  return Object.entries(attributes)
    .map(([name, field]) => `${name} = ${printExpr(fromField(field))}\nSTARTD_ATTRS = $(STARTD_ATTRS) ${name}`)
    .join("\n");
}
