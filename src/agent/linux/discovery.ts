import { existsSync } from "node:fs";
import { basename, delimiter, isAbsolute, join } from "node:path";
import { UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { type Program } from "../../core/slots/cron-job.ts";
import { GPU_QUERIES, gpuOptionsOf, gpuReportOf } from "../../core/slots/gpus.ts";
import { customResourceNames, type Discovered, GPU_DISCOVERY, inventoryCommandOf } from "../../core/slots/inventory.ts";
import { ProbeOutput } from "../../core/slots/probe-output.ts";
import { type AdRecord, ClassAd } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { splitArguments } from "../../languages/submit/quoting.ts";
import { type Ids, startProbe } from "./probe.ts";

/** Gives a program's output, or throws a `UserError`. */
type Run = (program: Program) => Promise<string>;

const MAX_OUTPUT_CHARACTERS = 256 * 1024;

/** Runs the inventory programs, all within one time limit. One that fails costs the machine only its resource. */
export async function discoverResources(config: Config, log: Log, searchPath = process.env.PATH): Promise<Discovered> {
  const deadlineMs = performance.now() + 1000 * config.number("KUNTUR_DISCOVERY_TIMEOUT");
  const run: Run = (program) => outputOf(program, deadlineMs - performance.now(), "KUNTUR_DISCOVERY_TIMEOUT");
  const discover = async (resource: string): Promise<AdRecord | undefined> => {
    const [executable, ...args] = splitArguments(inventoryCommandOf(config, resource) ?? "");
    if (executable === undefined) return undefined;
    const isBuiltIn = basename(executable) === GPU_DISCOVERY && !(isAbsolute(executable) && existsSync(executable));
    if (!isBuiltIn) return reportOf(resource, await run({ executable, args }));
    const smi = findProgram("nvidia-smi", searchPath ?? "/usr/bin");
    return smi === undefined ? undefined : discoverGpus(smi, args, run, log);
  };
  const entryOf = async (resource: string): Promise<[string, AdRecord][]> => {
    try {
      const report = await discover(resource);
      return report ? [[resource, report]] : [];
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      log.error({ resource, problem: error.message }, "discovery failed, so the machine offers none of this resource");
      return [];
    }
  };
  return Object.fromEntries((await Promise.all(customResourceNames(config).map(entryOf))).flat());
}

function reportOf(resource: string, text: string): AdRecord {
  const output = new ProbeOutput();
  output.read(text);
  output.end();
  const report = new ClassAd();
  for (const ad of output.ads) report.assign(ad.toRecord());
  if (report.has(`Detected${resource}`)) return report.toRecord();
  throw failure(`its program printed no Detected${resource}`, text);
}

async function discoverGpus(executable: string, words: readonly string[], run: Run, log: Log): Promise<AdRecord> {
  const options = gpuOptionsOf(words);
  if (options.ignored.length > 0) log.warn({ options: options.ignored }, "GPU discovery does not act on these options");
  const optional = (...args: string[]): Promise<string> => run({ executable, args }).catch(() => "");
  const [answer, overview, listing] = await Promise.all([queryGpus(executable, run), optional(), optional("-L")]);
  const report = gpuReportOf({ ...answer, overview, listing }, options);
  if (!report) throw failure(`${executable} listed no GPU`, answer.table);
  log.info({ gpus: report.DetectedGPUs }, "found GPUs");
  return report;
}

async function queryGpus(executable: string, run: Run): Promise<{ fields: readonly string[]; table: string }> {
  let firstError: unknown;
  for (const fields of GPU_QUERIES) {
    try {
      const args = [`--query-gpu=${fields.join(",")}`, "--format=csv,noheader,nounits"];
      return { fields, table: await run({ executable, args }) };
    } catch (error) {
      firstError ??= error;
    }
  }
  throw firstError;
}

export function findProgram(name: string, searchPath: string): string | undefined {
  const folders = searchPath.split(delimiter).filter((folder) => isAbsolute(folder));
  return folders.map((folder) => join(folder, name)).find((path) => existsSync(path));
}

/** Does not wait for a killed program to go: one that is stuck in a driver never does. */
/** `knob` is where the time limit comes from. */
export function outputOf(program: Program, timeoutMs: number, knob: string, account?: Ids): Promise<string> {
  return new Promise((resolve, reject) => {
    let text = "";
    const fail = (how: string, said = ""): void => {
      clearTimeout(timer);
      probe.kill();
      reject(failure(`${program.executable} ${how}`, said));
    };
    const timer = setTimeout(() => fail(`did not finish within ${knob}`), Math.max(0, timeoutMs));
    const probe = startProbe(
      program,
      {
        output(more) {
          text += more;
          if (text.length > MAX_OUTPUT_CHARACTERS) fail(`printed over ${MAX_OUTPUT_CHARACTERS / 1024} KiB`);
        },
        ended(end) {
          clearTimeout(timer);
          if (end.failure === undefined) resolve(text);
          else fail(end.failure, end.errors || text);
        },
      },
      account,
    );
  });
}

function failure(problem: string, said: string): UserError {
  const excerpt = said.trim().slice(0, 500);
  const cure = "mend it, and restart the agent, which keeps its jobs";
  return new UserError({ code: "discovery-failed", problem: excerpt ? `${problem}: ${excerpt}` : problem, cure });
}
