// How spooling changes a job's ad. The job's folder in the spool becomes its Iwd, and its files get the names that they
// have there. As in HTCondor, each changed attribute keeps its first value under `SUBMIT_Name`.
import { basename, isAbsolute, resolve } from "node:path";
import { UserError } from "../base/errors.ts";
import { S3_KEY_ATTRIBUTES } from "../core/queue/file-attributes.ts";
import { type AdRecord, ClassAd, exprField, type Field } from "../languages/classad/index.ts";
import { fileNamesField, fileNamesIn, inputListsOf, isUrl, parseRemaps } from "../languages/submit/paths.ts";
import { type Input, landingName, type Output, Plan, trimmed } from "./plan.ts";
import { NOWHERE, OWN_PREFIX, STDERR_NAME, STDOUT_NAME } from "./problems.ts";

const SAVED = "SUBMIT_";
const ABSENT: Field = { expr: "undefined" };
const VANILLA = 5;
const CREDENTIALS = ["x509userproxy", "ScitokensFile", ...S3_KEY_ATTRIBUTES];

/** How long a completed job waits for its output to be fetched. */
export const FOR_TEN_DAYS: Field = exprField(
  "JobStatus == 4 && (CompletionDate =?= undefined || CompletionDate == 0 || ((time() - CompletionDate) < 864000))",
);

export interface Spooling {
  readonly changes: AdRecord;
  /** Each with the name that it needs in the job's folder. */
  readonly inputs: readonly Input[];
  /** False if the job runs in that folder, and so could change a file that it shares with other jobs. */
  readonly mayShareFiles: boolean;
}

/** What it takes for the job to use nothing of its submitter's but `folder`. It leaves alone the inputs that `stays` picks. */
export function spoolingOf(job: ClassAd, folder: string, stays = (_path: string): boolean => false): Spooling {
  const iwd = job.string("Iwd") ?? "/";
  const changes: AdRecord = {};
  const inputs: Input[] = [];
  const change = (attribute: string, value: Field): void => {
    if (job.string(attribute) === value) return;
    changes[SAVED + attribute] = job.toRecord([attribute])[attribute] ?? ABSENT;
    changes[attribute] = value;
  };
  const take = (written: string, name: string, mode?: number): string => {
    if (isUrl(written)) return written;
    requireKnownNow(written);
    const path = isAbsolute(written) ? written : `${iwd}/${written}`;
    if (stays(path)) return path;
    // A folder whose contents are wanted needs a name of its own, and a path from which no name is kept.
    const own = name || `${OWN_PREFIX}input-${inputs.length}`;
    inputs.push({ path, name: own, mode });
    return name || `${folder}/${own}/`;
  };
  const takeOne = (attribute: string, mode: number): void => {
    const path = job.string(attribute);
    if (path && path !== NOWHERE) change(attribute, take(path, basename(path), mode));
  };

  change("Iwd", folder);
  if (job.boolean("TransferExecutable") !== false) takeOne("Cmd", 0o755);
  if (job.boolean("TransferIn") !== false) takeOne("In", 0o644);
  for (const attribute of CREDENTIALS) takeOne(attribute, 0o600);
  const keepsPaths = job.boolean("PreserveRelativePaths") === true;
  for (const attribute of inputListsOf(job)) {
    const listed = fileNamesIn(job, attribute).map((path) => take(path, landingName(path, keepsPaths)));
    if (listed.length > 0) change(attribute, fileNamesField(listed));
  }
  const plugins = job.string("TransferPlugins");
  const takePlugin = (_all: string, path: string): string => `=${take(path, basename(path), 0o755)}`;
  if (plugins) change("TransferPlugins", plugins.replace(/=\s*([^;]*[^;\s])/g, takePlugin));

  renameOutputs(job, new Set(inputs.map(({ name }) => name)), change);
  // No other machine can be expected to see the spool.
  if (job.string("ShouldTransferFiles") === "IF_NEEDED") changes.ShouldTransferFiles = "YES";
  const isTransferred = job.number("JobUniverse") === VANILLA && job.string("ShouldTransferFiles") !== "NO";
  return { changes, inputs, mayShareFiles: isTransferred };
}

/** Output that goes to a URL still does. The rest waits in the job's folder, under names that take no input's place. */
function renameOutputs(job: ClassAd, taken: Set<string>, change: (attribute: string, value: Field) => void): void {
  const log = job.string("UserLog");
  if (log && log !== NOWHERE) {
    const name = taken.has(basename(log)) ? `${OWN_PREFIX}log` : basename(log);
    change("UserLog", name);
    taken.add(name);
  }
  const remaps = parseRemaps(job.string("TransferOutputRemaps") ?? "");
  const toUrls = remaps.filter(([, to]) => isUrl(to));
  const isMoved = toUrls.length < remaps.length || job.has("OutputDirectory");
  if (toUrls.length < remaps.length) change("TransferOutputRemaps", remapsText(toUrls) || ABSENT);
  if (job.has("OutputDirectory")) change("OutputDirectory", ABSENT);
  const placeOf = (attribute: string): string | undefined => {
    const path = job.boolean(`Transfer${attribute}`) === false ? undefined : job.string(attribute);
    if (!path || path === NOWHERE || isUrl(path) || toUrls.some(([from]) => trimmed(from) === trimmed(path)))
      return undefined;
    return resolve(job.string("Iwd") ?? "/", path);
  };
  const isMerged = placeOf("Out") === placeOf("Err");
  for (const [attribute, name] of [
    ["Out", STDOUT_NAME],
    ["Err", isMerged ? STDOUT_NAME : STDERR_NAME],
  ] as const) {
    const isAwkward = (each: string): boolean => {
      const path = job.string(each) ?? "";
      return isMoved || path.includes("/") || path.includes("$$(") || taken.has(path);
    };
    if (placeOf(attribute) && (isMerged ? ["Out", "Err"] : [attribute]).some(isAwkward)) change(attribute, name);
  }
}

export function remapsText(remaps: readonly (readonly [string, string])[]): string {
  return remaps.map((pair) => pair.map((name) => name.replace(/[=;\\]/g, "\\$&")).join("=")).join(";");
}

function requireKnownNow(path: string): void {
  if (!path.includes("$$(")) return;
  throw new UserError({
    code: "cannot-spool",
    problem: `${path} cannot be spooled, since its name depends on the machine that runs the job`,
    cure: "name each file that the job may need, or give a URL",
  });
}

/** The job's attributes as they were submitted, with `$$()` filled in as for its last run. */
export function asSubmitted(record: AdRecord): AdRecord {
  const job = ClassAd.fromRecord(record);
  const saved = Object.entries(record).flatMap(([name, field]) =>
    name.startsWith(SAVED) ? [[name.slice(SAVED.length), job.string(`MATCH_EXP_${name}`) ?? field] as const] : [],
  );
  return ClassAd.fromRecord(Object.fromEntries(saved), job).toRecord();
}

/** Whatever the job has made counts as found in its sandbox, and nothing is streamed. */
const AS_FOUND: AdRecord = {
  TransferOutput: ABSENT,
  FailureFiles: "",
  ManifestDesired: false,
  ManifestDir: "",
  StreamOut: false,
  StreamErr: false,
  JobRunCount: 0,
};

/** Where a spooled job's description wants the files of its folder. */
export class Destinations {
  readonly plan: Plan;
  readonly log: string | undefined;
  private readonly spooled: Plan;
  /** By their paths in the spool. */
  private readonly streams = new Map<string, Output>();

  constructor(record: AdRecord) {
    this.plan = new Plan({ run: "", job: { ...asSubmitted(record), ...AS_FOUND, DAGManNodesLog: "" } });
    this.spooled = new Plan({ run: "", job: record });
    [this.log] = this.plan.logs();
    for (const name of ["stderr", "stdout"] as const) {
      const [there, here] = [this.spooled.streams()[name], this.plan.streams()[name]];
      const output = this.plan.outputs().find(({ source }) => source === here?.source);
      if (there && output) this.streams.set(there.destination, output);
    }
  }

  streamAt(name: string): Output | undefined {
    return this.streams.get(resolve(this.spooled.iwd, name));
  }

  of(name: string): string {
    if (this.log !== undefined && resolve(this.spooled.iwd, name) === this.spooled.logs()[0]) return this.log;
    return this.streamAt(name)?.destination ?? this.plan.destinationOf(name);
  }
}
