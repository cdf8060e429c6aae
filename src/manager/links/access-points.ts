import { getOrAdd } from "../../base/collections.ts";
import { invariant } from "../../base/errors.ts";
import { type EditRules, SiteRules } from "../../core/queue/admission.ts";
import type { RunId } from "../../core/queue/outcome.ts";
import type { Rule } from "../../core/queue/policy.ts";
import { ClassAd, type Field, fromField } from "../../languages/classad/index.ts";
import type { Caller, OwnedRunFiles, QueueSettings, ToAccessPoint } from "../../protocol/access-messages.ts";
import { hostOf, type NetworkAddress, sinfulOf } from "../../protocol/addresses.ts";
import { Authorization } from "../../protocol/authorization.ts";
import { isLocal, type Link } from "../../protocol/link.ts";
import type { Context } from "../context.ts";

/** An access point as the manager knows it. Its jobs are in the queue whether or not it is linked. */
export interface AccessPoint {
  readonly name: string;
  link?: Link<ToAccessPoint>;
  /** What it has said on its present link. */
  settings?: QueueSettings;
  /** Where it listens. */
  address?: NetworkAddress;
  systemRules: readonly Rule[];
  /** What it last said, which outlasts its link. */
  rules?: {
    readonly site: SiteRules;
    readonly edits: EditRules;
    readonly removesGracefully: boolean;
    readonly historyHasEnvironment: boolean;
    readonly readers?: Authorization;
    readonly isOnManagersMachine: boolean;
  };
  /** Runs whose staged output it has yet to remove, and how many orders to do so its present link has not answered. */
  readonly discards: Map<RunId, { readonly files: OwnedRunFiles; readonly unanswered: number }>;
}

/** A user who asks something of the queue, and the access point that vouches for them. */
export interface Asker extends Caller {
  readonly accessPoint: string;
  readonly settings: QueueSettings;
  readonly siteRules: SiteRules;
}

export class AccessPoints {
  private readonly byName = new Map<string, AccessPoint>();

  constructor(private readonly context: Context) {}

  async load(): Promise<void> {
    await this.context.store.scan("discards", ([run], { accessPoint, files }) =>
      this.named(accessPoint).discards.set(run, { files, unanswered: 0 }),
    );
  }

  get all(): Iterable<AccessPoint> {
    return this.byName.values();
  }

  find(name: string): AccessPoint | undefined {
    return this.byName.get(name);
  }

  named(name: string): AccessPoint {
    return getOrAdd(this.byName, name, () => ({ name, systemRules: [], discards: new Map() }));
  }

  /** As HTCondor writes it. The port is 0 unless it listens. */
  sinfulOf(name: string): string {
    const { settings, address = { host: "0.0.0.0", port: 0 } } = this.named(name);
    return sinfulOf(address, settings?.host ?? hostOf(name));
  }

  siteRulesOf(name: string): SiteRules {
    const { rules } = this.named(name);
    invariant(rules, "an access point begins with its settings");
    return rules.site;
  }

  setLink(accessPoint: AccessPoint, link: AccessPoint["link"]): void {
    Object.assign(accessPoint, { link, settings: undefined, address: undefined });
  }

  configure(accessPoint: AccessPoint, settings: QueueSettings): void {
    const optional = (field: Field | undefined): Rule["reason"] => (field === undefined ? undefined : fromField(field));
    accessPoint.systemRules = settings.systemRules.map(({ action, name, when, reason, subcode }) => ({
      action,
      name,
      origin: "system",
      when: fromField(when),
      reason: optional(reason),
      subcode: optional(subcode),
    }));
    const { host, domain, siteRules, removesGracefully, historyHasEnvironment } = settings;
    const ad = ClassAd.fromRecord({ MyType: "Scheduler", Name: accessPoint.name, Machine: host, UidDomain: domain });
    accessPoint.rules = {
      site: new SiteRules(siteRules, ad, this.context.env),
      edits: settings,
      removesGracefully,
      historyHasEnvironment,
      readers: settings.accessLists && new Authorization(settings.accessLists),
      isOnManagersMachine: accessPoint.link !== undefined && isLocal(accessPoint.link.peer),
    };
    accessPoint.settings = settings;
  }

  /** Has what is left of a run's staged output removed. The order is stored, since its job may leave the queue first. */
  discard(name: string, files: OwnedRunFiles, earlier = this.named(name).discards.get(files.run)?.unanswered): void {
    this.named(name).discards.set(files.run, { files, unanswered: (earlier ?? 0) + 1 });
    this.saveDiscard(name, files.run, files);
    this.send(name, { kind: "discard", ...files });
  }

  resendDiscards(name: string): void {
    for (const { files } of this.named(name).discards.values()) this.discard(name, files, 0);
  }

  discarded(name: string, run: RunId): void {
    const { discards } = this.named(name);
    const order = discards.get(run);
    if (order && order.unanswered > 1) discards.set(run, { ...order, unanswered: order.unanswered - 1 });
    else if (discards.delete(run)) this.saveDiscard(name, run, undefined);
  }

  /** Sends once the present state is committed. Without a link the message is dropped, and the result is false. */
  send(name: string, message: ToAccessPoint): boolean {
    const { link } = this.named(name);
    if (link) this.context.unitOfWork.afterCommit(() => link.send(message));
    return link !== undefined;
  }

  private saveDiscard(accessPoint: string, run: RunId, files: OwnedRunFiles | undefined): void {
    const body = files && { accessPoint, files };
    this.context.unitOfWork.save(`discard ${run}`, () => ({ table: "discards", key: [run], body }));
  }
}
