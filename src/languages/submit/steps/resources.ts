import { nearestName } from "../../../base/names.ts";
import { jobAttributeNames, slotAttributeNames } from "../../attributes.ts";
import { keyOf } from "../../classad/cache.ts";
import { ClassAd, type Field, fromField, printExpr, toNumber } from "../../classad/index.ts";
import {
  badValue,
  commaList,
  expressionOf,
  type Job,
  KIB,
  MIB,
  namesIn,
  operand,
  parseField,
  parseSize,
  type Setting,
  type Step,
  siteSetting,
  sizeOf,
  textOf,
} from "../job.ts";
import { isDeferred } from "./policy.ts";
import { hasImage, isIn, runsOnSlot } from "./program.ts";

const RESOURCES = [
  { resource: "Memory", unitBytes: MIB, holdSubcode: 102 },
  { resource: "Disk", unitBytes: KIB, holdSubcode: 104 },
] as const;
const LINE_SEPARATOR = "\x1e";

/** As in HTCondor, each `retry_request_*` becomes a transform in the ad, for when the job has outgrown its slot. */
function setRequestRetries(job: Job): void {
  const requests = RESOURCES.flatMap(({ resource, unitBytes, holdSubcode }) => {
    const request = `Request${resource}`;
    const lines = raisingLines(job, request, `retry_request_${resource.toLowerCase()}`, unitBytes);
    if (lines.length === 0) return [];
    const when =
      job.submitter.config.get(`ON_EVICT_CHECK_${request}_REQUIREMENTS`) ??
      `(VacateReasonCode==21 || VacateReasonCode == 34) && VacateReasonSubCode == ${holdSubcode}`;
    job.set(`TransformBody_${request}`, [`REQUIREMENTS ${when}`, ...lines].join(LINE_SEPARATOR));
    return request;
  });
  if (requests.length > 0) job.set("TransformOnEvict", requests.join(" "));
}

function raisingLines(job: Job, request: string, command: string, unitBytes: number): string[] {
  const [list, most, increase] = ["", "_max", "_increase"].map((suffix) => job.command(command + suffix));
  const overruled = list && (increase ?? most);
  if (overruled) job.warn(badValue(overruled, `${command} overrides this`, "keep one of the two").complaint);
  const sizes = list ?? (increase ? undefined : most);
  if (sizes) return listLines(job, request, sizes, unitBytes);
  if (!increase) return [];
  const next = increasedRequest(request, increase, unitBytes);
  if (!most) return [`SET ${request} ${increasedOnce(job, request, increase, next)}`];
  job.set(`Max${request}`, sizeOf(most, unitBytes));
  job.set(`Next${request}`, next);
  return [`EVALSET ${request} MIN({Next${request}, Max${request}})`];
}

function listLines(job: Job, request: string, setting: Setting, unitBytes: number): string[] {
  const sizes = commaList(setting.text).map((text) => parseSize(text, unitBytes));
  if (sizes[0] === undefined) return [`EVALSET ${request} ${printExpr(fromField(sizeOf(setting, unitBytes)))}`];
  if (sizes.some((size = 0, index) => size <= (sizes[index - 1] ?? 0)))
    throw badValue(setting, "these must be sizes, each larger than the last", "write, for example, 4 GB, 16 GB");
  const first = job.get(request);
  if (typeof first === "number" && sizes[0] <= first)
    job.warn(badValue(setting, "this is no more than the job asks for at first", "give a larger size").complaint);
  if (sizes.length === 1) return [`SET ${request} ${sizes[0]}`];
  const [list, index] = [`Retry${request}`, `Retry${request}Index`];
  job.set(list, parseField(`{${sizes.join(",")}}`));
  return [`EVALSET ${request} ${list}[${index}?:0]`, `EVALSET ${index} MIN({size(${list})-1, (${index}?:0)+1})`];
}

function increasedRequest(request: string, setting: Setting, unitBytes: number): Field {
  const increase = sizeOf(setting, unitBytes);
  if (typeof increase === "number" && increase > 0) return parseField(`${request} + ${increase}`);
  if (typeof increase === "object" && namesIn(setting.text).has(request.toLowerCase())) return increase;
  throw badValue(setting, "this does not raise the request", `write a size, or an expression such as ${request} * 2`);
}

function increasedOnce(job: Job, request: string, setting: Setting, next: Field): number {
  const size = ClassAd.fromRecord({ [request]: job.get(request) ?? 0, Next: next }).number("Next");
  if (size !== undefined) return Math.trunc(size);
  throw badValue(
    setting,
    "the size that this gives is not known yet",
    `add ${setting.name.replace(/increase$/i, "max")}`,
  );
}

const STANDARD_RESOURCES = ["cpus", "memory", "disk", "gpus"];
const SIZED_RESOURCES = [
  { resource: "Memory", unitBytes: MIB, unit: "MB" },
  { resource: "Disk", unitBytes: KIB, unit: "KB" },
] as const;
type SizedResource = (typeof SIZED_RESOURCES)[number];

export const standardResourceSteps: readonly Step[] = [
  (job) => setRequest(job, "Cpus", expressionOf),
  (job) => setRequest(job, "GPUs", expressionOf),
  ...SIZED_RESOURCES.map(
    (sized): Step =>
      (job) =>
        setSizedRequest(job, sized),
  ),
  setRequestRetries,
];

/** The resource that a command such as `request_licenses` asks for. HTCondor ignores `request_cpu` and `request_gpu`. */
export function customResourceOf(command: string): string | undefined {
  const resource = /^request_([^_.][^.]+)$/i.exec(command)?.[1];
  return resource === undefined || /^(cpus?|gpus?|memory|disk)$/i.test(resource) ? undefined : resource;
}

export function customResourceStep(resource: string): Step {
  return (job) => {
    const setting = job.command(`request_${resource}`);
    if (!setting) return;
    const meant =
      STANDARD_RESOURCES.find((name) => name.startsWith(resource.toLowerCase())) ??
      nearestName(resource, STANDARD_RESOURCES);
    const cure = meant && `did you mean request_${meant}?`;
    if (cure) job.warn(badValue(setting, `this asks for a custom resource named ${resource}`, cure).complaint);
    job.set(`Request${resource}`, expressionOf(setting, cure ?? "write a number or an expression, without units"));
  };
}

function setRequest(job: Job, resource: string, fieldOf: (setting: Setting) => Field): void {
  const attribute = `Request${resource}`;
  const setting = job.command(`request_${resource.toLowerCase()}`, attribute) ?? siteDefault(job, attribute);
  if (!setting || setting.text.toLowerCase() === "undefined") return;
  const field = fieldOf(setting);
  const cure = slipIn(job, field);
  if (cure) job.warn(badValue(setting, "this is not a number, so no machine can meet it", cure).complaint);
  job.set(attribute, field);
}

/** Quotes, a forgotten `$()` and an empty macro before a unit all leave a valid expression. */
function slipIn(job: Job, field: Field): string | undefined {
  if (typeof field === "string") return "leave out the quotes";
  const name = typeof field === "object" && /^[A-Za-z_]\w*$/.test(field.expr) ? field.expr : undefined;
  if (name === undefined || job.get(name) !== undefined) return undefined;
  if (/^[KMGT]B?$/i.test(name)) return "put a number before the unit, or define the macro that stands there";
  const isKnown = [...jobAttributeNames(), ...slotAttributeNames()].some((known) => keyOf(known) === keyOf(name));
  return isKnown ? undefined : `write a number, or $(${name}) if ${name} is a macro`;
}

function siteDefault(job: Job, attribute: string): Setting | undefined {
  if (job.get(attribute) !== undefined || isForeign(job)) return undefined;
  if (attribute !== "RequestMemory" || !isIn(job, "vm"))
    return siteSetting(job, `JOB_DEFAULT_${attribute.toUpperCase()}`);
  return { name: attribute, text: "MY.JobVMMemory", at: job.positionOf("vm_memory") };
}

/** Whether the job goes to a batch system that knows nothing of ClassAds. */
function isForeign(job: Job): boolean {
  const resource = job.get("GridResource");
  return isIn(job, "grid") && typeof resource === "string" && !/^condor\b/i.test(resource);
}

function setSizedRequest(job: Job, { resource, unitBytes, unit }: SizedResource): void {
  setRequest(job, resource, (setting) => {
    const policy = job.submitter.config.get("SUBMIT_REQUEST_MISSING_UNITS");
    if (policy && /^request/i.test(setting.name) && /^[-+]?[\d.]+$/.test(setting.text)) {
      const error = badValue(setting, "this site asks for a unit", `write ${setting.text} ${unit}, if that is meant`);
      if (policy.toLowerCase() === "error") throw error;
      job.warn(error.complaint);
    }
    return sizeOf(setting, unitBytes);
  });
}

const BOUNDS = [
  ["gpus_minimum_capability", "GPUsMinCapability", "Capability", ">=", expressionOf],
  ["gpus_maximum_capability", "GPUsMaxCapability", "Capability", "<=", expressionOf],
  ["gpus_minimum_memory", "GPUsMinMemory", "GlobalMemoryMb", ">=", (setting: Setting) => sizeOf(setting, MIB)],
  ["gpus_minimum_runtime", "GPUsMinRuntime", "MaxSupportedVersion", ">=", runtimeVersionOf],
] as const;

export function setGpuProperties(job: Job): void {
  if (job.get("RequestGPUs") === undefined) return;
  const required = job.command("require_gpus", "RequireGPUs");
  const own = required && expressionOf(required);
  const mentioned = namesIn(required?.text ?? "true");
  const clauses: string[] = [];
  for (const [command, attribute, property, operator, fieldOf] of BOUNDS) {
    const setting = job.command(command, attribute);
    if (!setting) continue;
    job.set(attribute, fieldOf(setting));
    if (!mentioned.has(property.toLowerCase())) clauses.push(`${property} ${operator} ${attribute}`);
  }
  if (clauses.length === 0) job.set("RequireGPUs", own);
  else
    job.set("RequireGPUs", parseField([...(required ? [operand(required.text, "&&")] : []), ...clauses].join(" && ")));
}

export function setCudaVersion(job: Job): void {
  const setting = job.command("cuda_version", "CUDAVersion");
  if (!setting) return;
  const version = versionCode(setting.text, 1);
  if (version === undefined) throw badValue(setting, "this is not a version", "write MAJOR.MINOR, such as 12.1");
  job.set("CUDAVersion", version);
}

function runtimeVersionOf(setting: Setting): Field {
  return versionCode(setting.text, 10) ?? expressionOf(setting);
}

/** Nvidia counts a major version as 1000, so a number that large is a code already. */
function versionCode(text: string, minorWeight: number): number | undefined {
  const [, major, minor] = /^(\d{1,9})(?:\.(\d{1,2}))?$/.exec(text) ?? [];
  if (major === undefined) return undefined;
  if (minor === undefined && Number(major) >= 1000) return Number(major);
  return Number(major) * 1000 + Number(minor ?? 0) * minorWeight;
}

/** Whether the user's own requirements name any of these attributes, and so take the matter into their own hands. */
type Mentions = (...names: string[]) => boolean;
/** A clause, or a reason that there is none. */
type Clause = string | false | undefined;

const OPSYS_NAMES = ["OpSys", "OpSysAndVer", "OpSysLongName", "OpSysShortName", "OpSysName", "OpSysLegacy"];
const SAME_FILE_SYSTEM = "(TARGET.FileSystemDomain == MY.FileSystemDomain)";
const DEFERRAL_WINDOW =
  "(((time() + ScheddInterval) >= (DeferralTime - DeferralPrepTime)) && (time() < (DeferralTime + DeferralWindow)))";

/** `resources` names all that the job may request besides cores, memory and disk. */
export function requirementsStep(resources: readonly string[]): Step {
  // Jobs that differ in their requests mostly share the expression, which is costly to parse.
  let latest = { text: "true", field: parseField("true") };
  return (job) => {
    const text = requirementsText(job, resources);
    if (text !== latest.text) latest = { text, field: parseField(text) };
    job.set("Requirements", latest.field);
  };
}

function requirementsText(job: Job, resources: readonly string[]): string {
  const own = ownClauses(job);
  if (isForeign(job)) return allOf(own) || "true";
  const names = own.length > 0 ? namesIn(allOf(own)) : new Set();
  const mentions: Mentions = (...wanted) => names.size > 0 && wanted.some((name) => names.has(name.toLowerCase()));
  return allOf([
    ...own,
    ...platformClauses(job, mentions),
    ...standardResourceClauses(job, mentions),
    ...resources.map((resource) => !mentions(resource) && resourceClause(job, resource)),
    ...(runsOnSlot(job) ? slotFeatureClauses(job, mentions) : []),
    isDeferred(job) && DEFERRAL_WINDOW,
    job.get("CUDAVersion") !== undefined && "CUDAVersion <= TARGET.CUDAMaxSupportedVersion",
  ]);
}

function allOf(clauses: readonly Clause[]): string {
  return clauses.filter(Boolean).join(" && ");
}

function ownClauses(job: Job): string[] {
  const { config } = job.submitter;
  const setting = job.command("requirements");
  if (setting) {
    expressionOf(setting);
    if (namesIn(setting.text, ["my", "bare"]).has("requirements")) {
      throw badValue(setting, "the expression refers to itself", "write $(requirements) to extend an earlier line");
    }
  }
  const site = (isIn(job, "vanilla") && config.get("APPEND_REQ_VANILLA")) || config.get("APPEND_REQUIREMENTS");
  return [setting?.text, site].flatMap((text) => (text ? [`(${text})`] : []));
}

function platformClauses(job: Job, mentions: Mentions): Clause[] {
  const { config } = job.submitter;
  if (isIn(job, "java")) return ["TARGET.HasJava"];
  const arch = !mentions("Arch") && `(TARGET.Arch == "${config.string("ARCH")}")`;
  if (isIn(job, "vm")) {
    return [arch, "(TARGET.HasVM =?= true)", "(TARGET.VM_Type == MY.JobVMType)", "(TARGET.VM_AvailNum > 0)"];
  }
  if (hasImage(job)) return [arch, ...imageClauses(job)];
  return [arch, !mentions(...OPSYS_NAMES) && `(TARGET.OpSys == "${config.string("OPSYS")}")`];
}

function imageClauses(job: Job): Clause[] {
  if (job.get("WantDocker") === true) {
    const isSiteNetwork = !["host", "none", "bridge"].includes(textOf(job, "DockerNetworkType") ?? "none");
    return ["TARGET.HasDocker", isSiteNetwork && "StringListMember(My.DockerNetworkType, TARGET.DockerNetworks)"];
  }
  return [
    "TARGET.HasContainer",
    job.get("WantDockerImage") === true && "TARGET.HasDockerURL",
    job.get("WantSIF") === true && "TARGET.HasSIF",
    job.get("WantSandboxImage") === true && "TARGET.HasSandboxImage",
  ];
}

function standardResourceClauses(job: Job, mentions: Mentions): Clause[] {
  return [
    job.get("RequestDisk") === undefined && !mentions("Disk") && "(TARGET.Disk >= DiskUsage)",
    mayExceed(job, "RequestDisk", 0) && "(TARGET.Disk >= RequestDisk)",
    mayExceed(job, "RequestMemory", 1) && "(TARGET.Memory >= RequestMemory)",
    mayExceed(job, "RequestCpus", 1) && !mentions("Cpus") && "(TARGET.Cpus >= RequestCpus)",
  ];
}

function resourceClause(job: Job, resource: string): Clause {
  const request = `Request${resource}`;
  if (typeof job.get(request) === "string") return `regexp(${request}, TARGET.${resource})`;
  if (!mayExceed(job, request, 0)) return undefined;
  if (job.get(`Require${resource}`) === undefined) return `(TARGET.${resource} >= ${request})`;
  return `(countMatches(MY.Require${resource}, TARGET.Available${resource}) >= ${request})`;
}

/** A constant request that any slot meets needs no clause. */
function mayExceed(job: Job, request: string, amount: number): boolean {
  const field = job.get(request);
  if (field === undefined) return false;
  const expr = fromField(field);
  if (expr.kind !== "literal") return true;
  return expr.value !== undefined && (toNumber(expr.value) ?? Number.POSITIVE_INFINITY) > amount;
}

function slotFeatureClauses(job: Job, mentions: Mentions): Clause[] {
  return [
    job.get("EncryptExecuteDirectory") === true && "TARGET.HasEncryptExecuteDirectory",
    fileAccessClause(job, mentions),
    job.get("WantFTOnCheckpoint") === true && "TARGET.HasSelfCheckpointTransfers",
    isDeferred(job) && "TARGET.HasJobDeferral",
  ];
}

function fileAccessClause(job: Job, mentions: Mentions): Clause {
  const mode = job.get("ShouldTransferFiles");
  const sharing = mode !== "YES" && !mentions("FileSystemDomain") && SAME_FILE_SYSTEM;
  if (mode === "NO") return sharing;
  if (mentions("HasFileTransfer")) return undefined;
  const transferring = `(${allOf(transferClauses(job, mentions))})`;
  return sharing ? `(${sharing} || ${transferring})` : transferring;
}

function transferClauses(job: Job, mentions: Mentions): Clause[] {
  const has = (attribute: string): boolean => job.get(attribute) !== undefined;
  const needsRecentRelease =
    job.get("PreserveRelativePaths") === true ||
    job.get("WhenToTransferOutput") === "ON_SUCCESS" ||
    has("TransferCheckpoint");
  const encrypts = ["EncryptInputFiles", "EncryptOutputFiles", "DontEncryptInputFiles", "DontEncryptOutputFiles"];
  const methods = mentions("HasFileTransferPluginMethods") ? "" : (textOf(job, "WantTransferPluginMethods") ?? "");
  return [
    has("TransferPlugins") ? "TARGET.HasJobTransferPlugins" : "TARGET.HasFileTransfer",
    needsRecentRelease && 'versioncmp(split(TARGET.CondorVersion)[1], "8.9.7") >= 0',
    encrypts.some(has) && "TARGET.HasPerFileEncryption",
    ...commaList(methods).map((method) => `stringListIMember("${method}", TARGET.HasFileTransferPluginMethods)`),
  ];
}
