import { unlessMistaken } from "../../base/errors.ts";
import { type Expr, parseExpr } from "../../languages/classad/index.ts";
import { idOf, type Job } from "./job.ts";

/** Which of its owner's jobs go when a job is removed, and the reason that they are given. */
export interface Dependents {
  readonly requirements: Expr;
  readonly reason: string;
  /** A DAG's services stay for as long as its job still runs, since the final node may need them. */
  readonly sparesServices: boolean;
}

const ATTRIBUTE = "OtherJobRemoveRequirements";
const REASON = new RegExp(`^removed because <${ATTRIBUTE} = .*> fired when job \\((\\d+)\\.\\d+\\) was removed`);
const MAX_QUOTED_CHARACTERS = 200;

export function dependentsOf(job: Readonly<Job>): Dependents | undefined {
  const text = job.ad.string(ATTRIBUTE);
  if (!text) return undefined;
  const reason = `removed because <${ATTRIBUTE} = ${text.slice(0, MAX_QUOTED_CHARACTERS)}> fired when job (${idOf(job)}) was removed`;
  return unlessMistaken(() => ({ requirements: parseExpr(text), reason, sparesServices: job.run !== undefined }));
}

/** The cluster whose removal this reason tells of, if it tells of one. */
export function removerOf(reason: string): number | undefined {
  const cluster = REASON.exec(reason)?.[1];
  return cluster === undefined ? undefined : Number(cluster);
}
