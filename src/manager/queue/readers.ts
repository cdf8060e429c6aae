import { publicAd } from "../../core/queue/secrets.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { Principal } from "../../protocol/principal.ts";
import type { Context } from "../context.ts";
import type { AccessPoints } from "../links/access-points.ts";

/** Whose request it is. Without an access point, it is about the jobs of all. */
export interface Reader {
  readonly account: string;
  readonly principal: Principal;
  readonly accessPoint?: string;
  readonly settings: { readonly domain: string };
  /** At `accessPoint`, or else everywhere. */
  readonly isSuperUser: boolean;
  /** Without an access point: those at which the reader is a queue super user. */
  readonly superUserAt?: ReadonlySet<string>;
  /** Without an access point: those that do not let the reader see their jobs. */
  readonly barredAt?: ReadonlySet<string>;
}

/** Gives as much of a job's ad as one reader may see. */
export type JobView = (ad: ClassAd, accessPoint: string) => ClassAd;

/** A caller of the manager itself, for whom no access point has vouched. */
export function poolReader(context: Context, accessPoints: AccessPoints, principal: Principal): Reader {
  const { settings } = context;
  const { account, domain = settings.domain } = principal;
  const superUserAt = new Set<string>();
  for (const { name, settings: site } of accessPoints.all) {
    const isListed = site?.superUsers?.some((entry) => entry === "*" || entry === account);
    if (isListed && site?.domain.toLowerCase() === domain.toLowerCase()) superUserAt.add(name);
  }
  const barredAt = barredAtFor(context, accessPoints, principal);
  return { account, principal, settings, isSuperUser: canReadStore(principal), superUserAt, barredAt };
}

/** The access points whose own `ALLOW_*` and `DENY_*` give a caller of the manager no `READ`. */
export function barredAtFor({ settings }: Context, accessPoints: AccessPoints, principal: Principal): Set<string> {
  const barredAt = new Set<string>();
  if (canReadStore(principal)) return barredAt;
  const fromAfar = { domain: settings.domain, ...principal, isRemote: true, hosts: [...settings.names] };
  for (const { name, rules } of accessPoints.all) {
    const caller = principal.isRemote || rules?.isOnManagersMachine ? principal : fromAfar;
    if (rules?.readers?.allows(caller, "READ") === false) barredAt.add(name);
  }
  return barredAt;
}

function canReadStore({ uid }: Principal): boolean {
  return uid !== undefined && uid === process.getuid?.();
}

/** A job's secrets are for its owner, who is an account of a domain, and for the super users of its queue. */
export function viewFor({ principal, settings, isSuperUser, superUserAt }: Reader): JobView {
  // Whoever holds a machine's token can claim to ask for any of its users.
  if (principal.isAnonymous || principal.token?.machine !== undefined) return publicAd;
  if (isSuperUser) return (ad) => ad;
  const [prefix, domain] = [`${principal.account}@`, (principal.domain ?? settings.domain).toLowerCase()];
  let last: { readonly template: ClassAd; readonly isOwner: boolean } | undefined;
  return (ad, accessPoint) => {
    const template = ad.parent ?? ad;
    if (last?.template !== template) {
      const user = template.string("User") ?? "";
      last = { template, isOwner: user.startsWith(prefix) && user.slice(prefix.length).toLowerCase() === domain };
    }
    return last.isOwner || superUserAt?.has(accessPoint) ? ad : publicAd(ad);
  };
}
