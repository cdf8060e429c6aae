import { HoldCode } from "../../core/queue/outcome.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { Credentials } from "../shim/launch.ts";
import { type Account, accountById, accountByName, groupsOf } from "../system.ts";
import { holdFor } from "./early-end.ts";
import type { Settings } from "./settings.ts";

/** A look-up may go to a directory server, so a burst of jobs shares one. */
const REMEMBER_MS = 30_000;

export interface Identity {
  readonly account: Account;
  /** Absent if the account is the agent's own. */
  readonly credentials?: Credentials;
}

/** Decides whom each job runs as. */
export class Identities {
  private readonly own = ownAccount();
  private readonly known = new Map<string, { readonly identity: Identity; readonly untilMs: number }>();

  of(job: ClassAd, settings: Settings): Identity {
    if (this.own.uid !== 0) return { account: this.own };
    const user = job.string("User") ?? "";
    const domain = user.includes("@") ? user.slice(user.lastIndexOf("@") + 1).toLowerCase() : undefined;
    const name = domain === settings.uidDomain ? (job.string("Owner") ?? "") : "nobody";
    const identity = this.lookUp(name);
    if (!identity) {
      const cure = "create the account on this machine, or give the machine a UID_DOMAIN of its own";
      throw holdFor(HoldCode.failedToAccessUserAccount, 0, `There is no account named "${name}". To fix: ${cure}`);
    }
    if (identity.account.uid !== 0) return identity;
    if (settings.isPersonalPool) return { account: identity.account };
    const reason = "Jobs do not run as root, except in a personal pool. To fix: submit as an ordinary user";
    throw holdFor(HoldCode.failedToAccessUserAccount, 0, reason);
  }

  private lookUp(name: string): Identity | undefined {
    const nowMs = performance.now();
    const remembered = this.known.get(name);
    if (remembered && nowMs < remembered.untilMs) return remembered.identity;
    const account = accountByName(name);
    if (!account) return undefined;
    const identity = { account, credentials: { uid: account.uid, gid: account.gid, groups: groupsOf(account) } };
    this.known.set(name, { identity, untilMs: nowMs + REMEMBER_MS });
    return identity;
  }
}

/** In a container, the agent's user id may have no entry in the password file. */
function ownAccount(): Account {
  const uid = process.geteuid?.() ?? -1;
  return accountById(uid) ?? { name: String(uid), uid, gid: process.getegid?.() ?? -1, home: process.env.HOME ?? "/" };
}
