import { UserError } from "../../base/errors.ts";
import type { Config } from "../../languages/config/index.ts";

export const ROOT_GROUP = "<none>";

export interface GroupRules {
  readonly name: string;
  readonly quota: { readonly kind: "static" | "dynamic"; readonly amount: number };
  readonly acceptsSurplus: boolean;
  readonly regroups: boolean;
  readonly factor?: number;
}

/** An accounting group. Its members are its own submitters and those of its subgroups. */
export class Group {
  readonly children: Group[] = [];
  /** Itself and the groups above it, the root left out. */
  readonly lineage: readonly Group[];
  /** What its members may count on, and the part of that which its subgroups leave to its own submitters. */
  quota = 0;
  ownQuota = 0;
  /** The weight that they hold or are about to. */
  usage = 0;
  ownUsage = 0;

  constructor(
    readonly rules: GroupRules,
    readonly parent?: Group,
  ) {
    parent?.children.push(this);
    this.lineage = parent ? [this, ...parent.lineage] : [];
  }

  get name(): string {
    return this.rules.name;
  }

  use(weight: number): void {
    this.ownUsage = rounded(this.ownUsage + weight);
    this.useBelow(weight);
  }

  /** Static quotas are served first, and dynamic ones are fractions of what those leave. */
  allot(quota: number, mayOversubscribe: boolean): void {
    const sumOf = (kind: "static" | "dynamic"): number =>
      this.children.reduce((sum, { rules }) => sum + (rules.quota.kind === kind ? rules.quota.amount : 0), 0);
    const staticTotal = mayOversubscribe ? sumOf("static") : Math.min(sumOf("static"), quota);
    const scales = {
      static: staticTotal / (sumOf("static") || 1),
      dynamic: Math.max(0, quota - staticTotal) / Math.max(1, sumOf("dynamic")),
    };
    for (const child of this.children)
      child.allot(toHundredths(child.rules.quota.amount * scales[child.rules.quota.kind]), mayOversubscribe);
    this.quota = quota;
    this.ownQuota = Math.max(0, rounded(quota - this.children.reduce((sum, child) => sum + child.quota, 0)));
  }

  private useBelow(weight: number): void {
    this.usage = rounded(this.usage + weight);
    this.parent?.useBelow(weight);
  }
}

/** A group with its subgroups, or a group's own submitters. */
export interface Share {
  readonly name: string;
  /** Whether it would be, if its usage changed by this much. */
  isWithinQuota(change: number): boolean;
}

/** The groups of `GROUP_NAMES`, whose names nest by their dots and ignore letter case. */
export class GroupTree {
  readonly root = new Group({
    name: ROOT_GROUP,
    quota: { kind: "dynamic", amount: 1 },
    acceptsSurplus: true,
    regroups: false,
  });
  private readonly byName = new Map<string, Group>();

  constructor(rules: readonly GroupRules[]) {
    for (const rule of rules.toSorted((a, b) => a.name.length - b.name.length)) {
      this.byName.set(rule.name.toLowerCase(), new Group(rule, this.above(rule.name)));
    }
  }

  get all(): Group[] {
    return [this.root, ...this.byName.values()];
  }

  named(name: string): Group | undefined {
    return this.byName.get(name.toLowerCase());
  }

  /** The group of `GROUP.USER@DOMAIN`: the deepest one that its name lies in. */
  of(submitter: string): Group {
    return this.byName.size === 0 ? this.root : this.above(submitter.replace(/@[^@]*$/, ""));
  }

  /** Where two submitters' ways through the tree part: the share that each belongs to there. None if they never do. */
  fork(one: string, other: string): { readonly ours?: Share; readonly theirs?: Share } {
    const [ours, theirs] = [this.of(one), this.of(other)];
    if (ours === theirs) return {};
    const shareOf = (own: Group, rival: Group): Share => {
      const branch = own.lineage.findLast((group) => !rival.lineage.includes(group));
      const [usage, quota] = branch ? [branch.usage, branch.quota] : [own.ownUsage, own.ownQuota];
      return { name: (branch ?? own).name, isWithinQuota: (change) => quota > 0 && rounded(usage + change) <= quota };
    };
    return { ours: shareOf(ours, theirs), theirs: shareOf(theirs, ours) };
  }

  private above(name: string): Group {
    const dot = name.lastIndexOf(".");
    if (dot < 0) return this.root;
    return this.byName.get(name.slice(0, dot).toLowerCase()) ?? this.above(name.slice(0, dot));
  }
}

export function groupRulesOf(config: Config): GroupRules[] {
  const names = new Map(config.list("GROUP_NAMES").map((name) => [name.toLowerCase(), name]));
  return [...names.values()].map((name) => {
    const kind = config.get(`GROUP_QUOTA_${name}`) === undefined ? "dynamic" : "static";
    const knob = kind === "static" ? `GROUP_QUOTA_${name}` : `GROUP_QUOTA_DYNAMIC_${name}`;
    const amount = config.number(knob, 0);
    if (amount < 0 || (kind === "dynamic" && amount > 1)) {
      const cure = kind === "dynamic" ? "give a fraction from 0 to 1" : "give a slot weight of 0 or more";
      throw new UserError({ code: "bad-knob", problem: `${knob} is ${amount}`, cure, at: config.originOf(knob) });
    }
    return {
      name,
      quota: { kind, amount },
      acceptsSurplus: config.boolean(`GROUP_ACCEPT_SURPLUS_${name}`, config.boolean("GROUP_ACCEPT_SURPLUS")),
      regroups: config.boolean(`GROUP_AUTOREGROUP_${name}`, config.boolean("GROUP_AUTOREGROUP")),
      factor: Math.max(0, config.number(`GROUP_PRIO_FACTOR_${name}`, 0)) || undefined,
    };
  });
}

/** Two thirds of 30 cores, written 0.66667, must not come out a hair under 20. */
function toHundredths(quota: number): number {
  return Math.round(quota * 100) / 100;
}

/** So that fractional weights add up to nothing again. */
export function rounded(weight: number): number {
  return Math.round(weight * 1e6) / 1e6;
}
