// An access point's START_VANILLA_UNIVERSE. It names its ads `JOB`, `SLOT`, `OWNER` and `SCHEDD`. The first two become
// `MY` and `TARGET`, and what it reads of the other two is laid over the job for each evaluation.
import {
  ClassAd,
  type Environment,
  type Expr,
  evaluate,
  fromField,
  isTrue,
  printExpr,
  printValue,
  referencesOf,
  toField,
} from "../../languages/classad/index.ts";
import { type Cluster, type Queue, Status, sumOf, type Tally } from "../queue/job.ts";
import type { StartRule } from "./eligibility.ts";

const TEXT_OR_REFERENCE = /"(?:[^"\\]|\\.)*"|(?<![\w.])(\w+)\.(\w+)/g;

/** The expression with each `SCOPE.Name` replaced, where `replace` gives a text for it. Scopes come in upper case. */
export function rescoped(expr: Expr, replace: (scope: string, name: string) => string | undefined): Expr {
  const field = toField(expr);
  if (typeof field !== "object") return expr;
  const rewrite = (whole: string, scope?: string, name = ""): string =>
    (scope && replace(scope.toUpperCase(), name)) || whole;
  return fromField({ expr: field.expr.replace(TEXT_OR_REFERENCE, rewrite) });
}

const JOB_COUNT = /^(OWNER\.Jobs(Idle|Running|Held|Counted)|SCHEDD\.Total(?:(Idle|Running|Held)Jobs|JobAds))$/i;

export class VanillaStart {
  private readonly expr: Expr;
  /** What it reads of the owner and the access point, as in `OWNER.JobsHeld`. */
  private readonly facts: string[] = [];
  private readonly byCluster = new WeakMap<Cluster, StartRule>();

  constructor(
    private readonly given: Expr,
    private readonly accessPoint: ClassAd,
    private readonly queue: Queue,
  ) {
    this.expr = rescoped(given, (scope, name) => {
      if (scope === "JOB") return `MY.${name}`;
      if (scope === "SLOT") return `TARGET.${name}`;
      if (scope !== "OWNER" && scope !== "SCHEDD") return undefined;
      return `MY.KunturFact${this.facts.push(`${scope}.${name}`) - 1}`;
    });
  }

  for(cluster: Cluster): StartRule {
    const rule = this.byCluster.get(cluster) ?? this.ruleFor(cluster);
    this.byCluster.set(cluster, rule);
    return rule;
  }

  private ruleFor(cluster: Cluster): StartRule {
    const { expr, facts, given } = this;
    const readsOwner = facts.some((fact) => fact.startsWith("OWNER."));
    return {
      expr,
      key: `${cluster.accessPoint} ${readsOwner ? cluster.owner : ""} ${printExpr(given)}`,
      isPassing: referencesOf(expr).volatile || facts.some((fact) => !/^OWNER\.Name$/i.test(fact)),
      allows: (job, slot, env) => {
        const ad = new ClassAd(job);
        for (const [index, fact] of facts.entries())
          ad.setValue(`KunturFact${index}`, this.valueOf(fact, cluster, env));
        return isTrue(evaluate(expr, ad, slot, env));
      },
      describe: (env) => {
        const values = [...new Set(facts)].map((fact) => `${fact} is ${printValue(this.valueOf(fact, cluster, env))}`);
        return `${printExpr(given)}${values.length > 0 ? ` (${values.join(", ")})` : ""}`;
      },
    };
  }

  private valueOf(fact: string, { accessPoint, owner }: Cluster, env: Environment): ReturnType<ClassAd["evaluate"]> {
    const [scope, name = ""] = fact.split(".");
    const count = JOB_COUNT.exec(fact);
    if (count)
      return countIn(this.queue.tally(accessPoint, scope === "OWNER" ? owner : undefined), count[2] ?? count[3]);
    if (scope === "SCHEDD") return this.accessPoint.evaluate(name, undefined, env);
    return name.toLowerCase() === "name" ? owner : undefined;
  }
}

function countIn(tally: Tally, state = ""): number {
  switch (state.toLowerCase()) {
    case "idle":
      return tally[Status.idle] ?? 0;
    case "running":
      return (tally[Status.running] ?? 0) + (tally[Status.suspended] ?? 0);
    case "held":
      return tally[Status.held] ?? 0;
    default:
      return sumOf(tally);
  }
}
