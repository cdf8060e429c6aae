import { unlessMistaken } from "../../base/errors.ts";
import type { Config } from "../../languages/config/index.ts";
import { type GroupRules, groupRulesOf } from "./groups.ts";

/** A negotiator's knobs for sharing the pool. */
export interface SharingRules {
  readonly halfLifeMs: number;
  readonly defaultFactor: number;
  readonly niceFactor: number;
  readonly niceGroup: string;
  readonly remoteFactor: number;
  /** Submitters of any other domain are remote. If it is empty, none is. */
  readonly localDomain: string;
  readonly groups: readonly GroupRules[];
  readonly mayOversubscribe: boolean;
  /** A concurrency limit's size, and the knob that gives it. */
  limitOf(name: string): { readonly most: number; readonly knob: string };
}

export function sharingRulesOf(config: Config): SharingRules {
  const limits = limitKnobsOf(config);
  const standard = { most: config.number("CONCURRENCY_LIMIT_DEFAULT"), knob: "CONCURRENCY_LIMIT_DEFAULT" };
  return {
    halfLifeMs: 1000 * config.positive("PRIORITY_HALFLIFE"),
    defaultFactor: config.positive("DEFAULT_PRIO_FACTOR"),
    niceFactor: config.positive("NICE_USER_PRIO_FACTOR"),
    niceGroup: config.string("NICE_USER_ACCOUNTING_GROUP_NAME"),
    remoteFactor: config.positive("REMOTE_PRIO_FACTOR"),
    localDomain: config.string("ACCOUNTANT_LOCAL_DOMAIN"),
    groups: groupRulesOf(config),
    mayOversubscribe: config.boolean("NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION"),
    limitOf: (name) =>
      limits.get(`${name}_limit`) ??
      (name.includes(".") ? limits.get(`concurrency_limit_default_${name.split(".")[0]}`) : undefined) ??
      standard,
  };
}

/** Read at once, so that no job's choice of a name can make the manager trip over some other knob that ends so. */
function limitKnobsOf(config: Config): Map<string, { most: number; knob: string }> {
  const limits = new Map<string, { most: number; knob: string }>();
  for (const knob of config.names().filter((name) => /_LIMIT$|^CONCURRENCY_LIMIT_DEFAULT_/i.test(name))) {
    unlessMistaken(() => limits.set(knob.toLowerCase(), { most: config.number(knob), knob }));
  }
  return limits;
}
