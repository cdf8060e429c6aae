import type { ClassAd } from "../../languages/classad/index.ts";
import { counted } from "./phrases.ts";

const STAGES = Object.entries({
  Done: "done",
  Prerun: "at their PRE script",
  Queued: "in the queue",
  Postrun: "at their POST script",
  Ready: "held back by a limit, a pause or a halt file",
  Unready: "waiting for their parents",
  Failed: "failed",
  Futile: "cut off by a failure",
});

/** What a DAG's job last said of its nodes. Any other job has nothing to add. */
export function dagDetails(ad: ClassAd): string[] {
  const total = ad.number("DAG_NodesTotal");
  if (total === undefined) return [];
  const parts = STAGES.flatMap(([stage, phrase]) => {
    const count = ad.number(`DAG_Nodes${stage}`);
    return count ? `${count} ${phrase}` : [];
  });
  const held = ad.number("DAG_JobsHeld");
  const report = ad.string("KunturDagReport");
  return [
    `It runs a DAG of ${counted(total, "node")}${parts.length > 0 ? `: ${parts.join(", ")}` : ""}.`,
    ...(held ? [`It waits for ${counted(held, "held job")}; condor_q -hold gives the reasons.`] : []),
    ...(ad.string("KunturDagPauses")?.match(/.+/g) ?? []),
    ...(ad.string("KunturDagFailures")?.match(/.+/g) ?? []),
    ...(report ? [`Its whole story is in ${report}.`] : []),
  ];
}
