import { UserError } from "../base/errors.ts";
import type { Caller } from "../protocol/access-messages.ts";
import { nameOf, type Principal } from "../protocol/principal.ts";
import type { QueueRequest } from "../protocol/requests.ts";
import type { AccessSettings } from "./settings.ts";

export interface Client {
  readonly principal: Principal;
  /** These two are the kernel's word, about a caller on this machine. */
  readonly isRoot?: boolean;
  readonly isOwnAccount?: boolean;
  /** The user for whom a machine asks. */
  readonly reader?: string;
}

/** What follows from how the access point was started. */
export interface Privileges {
  /** Only in a pool that is for its owner alone. */
  readonly rootMaySubmit: boolean;
  /** Its account, unless it runs as root. It opens the files of every job with that account's rights. */
  readonly unprivilegedAccount?: string;
}

const READING: ReadonlySet<QueueRequest["kind"]> = new Set(["queryJobs", "groupJobs", "queryHistory", "whyJob"]);

/** Throws unless the client may make such a request. Otherwise says whom the manager is to take it for. */
export function vouchFor(
  client: Client,
  kind: QueueRequest["kind"],
  settings: AccessSettings,
  { rootMaySubmit, unprivilegedAccount }: Privileges,
): Caller {
  const { authorization, sharesAccount, queue } = settings;
  const { principal, reader } = client;
  const { account, domain = queue.domain, token } = principal;
  const isReading = READING.has(kind);
  const isOfDomain = domain.toLowerCase() === queue.domain.toLowerCase();
  authorization.require(principal, isReading ? "READ" : "WRITE");
  if (token?.machine !== undefined) {
    const user = reader ?? account;
    return { principal, account: isOfDomain ? user : `${user}@${domain}`, isSuperUser: false };
  }
  if (!isOfDomain) {
    if (isReading) return { principal, account: nameOf(principal), isSuperUser: false };
    throw new UserError({
      code: "permission-denied",
      problem: `permission denied: ${nameOf(principal)} is not a user of this access point's domain, ${queue.domain}`,
      cure: "use an access point of your own domain",
    });
  }
  const isRoot = client.isRoot ?? account === "root";
  if (kind === "reserveCluster" && isRoot && !rootMaySubmit) {
    throw new UserError({
      code: "root-may-not-submit",
      problem: "Submitting jobs as user/group 0 (root) is not allowed for security reasons.",
      cure: "submit as an ordinary user",
    });
  }
  const isSuperUser =
    (!isRoot && client.isOwnAccount === true) ||
    (queue.superUsers ?? []).some((name) => name === "*" || name === account);
  // An edit could point a job that is queued already at the pool's own files.
  if (!sharesAccount && (kind === "reserveCluster" || (kind === "editJobs" && !isSuperUser)))
    requireOwnAccount(account, unprivilegedAccount);
  return { principal, account, isSuperUser };
}

/** Throws if work for this user would be done with the rights of another account. */
export function requireOwnAccount(account: string, unprivilegedAccount: string | undefined): void {
  if (unprivilegedAccount === undefined || account === unprivilegedAccount) return;
  throw new UserError({
    code: "permission-denied",
    problem: `permission denied: this access point runs as ${unprivilegedAccount} and not as root, so the jobs of ${account} would get the rights of ${unprivilegedAccount}`,
    cure: `submit as ${unprivilegedAccount}, or ask the pool's administrator to start condor_master as root, or to set KUNTUR_SHARE_POOL_ACCOUNT = true if all users may act as ${unprivilegedAccount}`,
  });
}
