import { type Field } from "../../classad/index.ts";
import { namesIn, operand, parseField } from "../expression-text.ts";
import type { Job, Setting } from "../job.ts";
import { badValue, expressionOf, MIB, sizeOf } from "../values.ts";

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
