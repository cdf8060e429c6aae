import { fromField, toNumber } from "../../classad/index.ts";
import { namesIn, parseField } from "../expression-text.ts";
import { type Job, type Step, textOf } from "../job.ts";
import { badValue, commaList, expressionOf } from "../values.ts";
import { isForeign } from "./resources.ts";
import { isDeferred } from "./scheduling.ts";
import { hasImage, isIn, runsOnSlot } from "./universe.ts";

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
