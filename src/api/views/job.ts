import { timelineOf } from "../../core/queue/timeline.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { JobView } from "../../protocol/http/views.ts";

/** `attribute` is as in `RequestCpus`, `CpusProvisioned` and `CpusUsage`; `per` of its units make one of ours. */
const RESOURCES = [
  { name: "cpus", unit: "cores", attribute: "Cpus", per: 1 },
  { name: "memory", unit: "MiB", attribute: "Memory", per: 1 },
  { name: "disk", unit: "MiB", attribute: "Disk", per: 1024 },
  { name: "gpus", unit: "devices", attribute: "GPUs", per: 1 },
] as const;

export function isDag(ad: ClassAd): boolean {
  return ad.has("DAG_NodesTotal") || /(^|\/)condor_dagman$/.test(ad.string("Cmd") ?? "");
}

export function jobViewOf(ad: ClassAd): JobView {
  const { moments, omitted } = timelineOf(ad);
  const [dag, node] = [ad.number("DAGManJobId"), ad.string("DAGNodeName")];
  return {
    timeline: moments.map(({ seconds, ...rest }) => ({ at: new Date(1000 * seconds).toISOString(), ...rest })),
    omittedMoments: omitted,
    resources: resourcesOf(ad),
    isDag: isDag(ad),
    dag: dag !== undefined && node !== undefined ? { job: `${dag}.0`, node } : undefined,
  };
}

function resourcesOf(ad: ClassAd): JobView["resources"] {
  // Before a start, `DiskUsage` is only an estimate.
  const hasRun = Boolean(ad.number("NumJobStarts"));
  const rows = RESOURCES.map(({ name, unit, attribute, per }) => {
    const amountIn = (source: string): number | undefined => {
      const amount = Math.ceil((1000 * (ad.number(source) ?? Number.NaN)) / per) / 1000;
      return Number.isFinite(amount) ? amount : undefined;
    };
    const [requested, allocated] = [amountIn(`Request${attribute}`), amountIn(`${attribute}Provisioned`)];
    return { name, unit, requested, allocated, used: hasRun ? amountIn(`${attribute}Usage`) : undefined };
  });
  return rows.filter(({ name, requested, allocated }) => name !== "gpus" || requested || allocated);
}
