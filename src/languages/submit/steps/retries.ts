import { ClassAd, type Field, fromField, printExpr } from "../../classad/index.ts";
import { namesIn, parseField } from "../expression-text.ts";
import type { Job, Setting } from "../job.ts";
import { badValue, commaList, KIB, MIB, parseSize, sizeOf } from "../values.ts";

const RESOURCES = [
  { resource: "Memory", unitBytes: MIB, holdSubcode: 102 },
  { resource: "Disk", unitBytes: KIB, holdSubcode: 104 },
] as const;
const LINE_SEPARATOR = "\x1e";

/** As in HTCondor, each `retry_request_*` becomes a transform in the ad, for when the job has outgrown its slot. */
export function setRequestRetries(job: Job): void {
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
