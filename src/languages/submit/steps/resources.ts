import { nearestName } from "../../../base/nearest.ts";
import { jobAttributeNames, slotAttributeNames } from "../../attributes.ts";
import type { Field } from "../../classad/index.ts";
import { keyOf } from "../../classad/names.ts";
import { type Job, type Setting, type Step, siteSetting } from "../job.ts";
import { badValue, expressionOf, KIB, MIB, sizeOf } from "../values.ts";
import { setRequestRetries } from "./retries.ts";
import { isIn } from "./universe.ts";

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
export function isForeign(job: Job): boolean {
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
