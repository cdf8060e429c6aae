import { HoldCode } from "../../core/queue/outcome.ts";
import { evaluate, toNumber } from "../../languages/classad/index.ts";
import type { Credentials } from "../shim/launch.ts";
import { type Account, accountById, accountByName, unprivilegedGroupsOf } from "../system.ts";
import { EarlyEnd, holdFor } from "./early-end.ts";
import type { RunOrder } from "./runner.ts";
import type { Settings } from "./settings.ts";

/** A look-up may go to a directory server, so a burst of jobs shares one. */
const REMEMBER_MS = 30_000;

export interface Identity {
  readonly account: Account;
  /** Absent if the account is the agent's own. */
  readonly credentials?: Credentials;
}

type Applicant = Pick<RunOrder, "job" | "slot" | "accessPoint">;

/** Decides whom each job runs as. */
export class Identities {
  private readonly own = ownAccount();
  private readonly known = new Map<string, { readonly identity: Identity; readonly untilMs: number }>();

  of(order: Applicant, settings: Settings): Identity {
    if (this.own.uid !== 0) return { account: this.own };
    return runsAsOwner(order, settings) ? this.ofOwner(order, settings) : this.ofGuest(order, settings);
  }

  private ofOwner({ job, accessPoint }: Applicant, settings: Settings): Identity {
    const hold = (reason: string): EarlyEnd => holdFor(HoldCode.failedToAccessUserAccount, 0, reason);
    const name = job.string("Owner") ?? "";
    const identity = this.lookUp(name);
    if (!identity) {
      const cure = "create the account on this machine, or give the machine a UID_DOMAIN of its own";
      throw hold(`There is no account named "${name}". To fix: ${cure}`);
    }
    if (!isPrivileged(identity)) return identity;
    if (identity.account.uid === 0 && accessPoint === settings.personalAccessPoint)
      return { account: identity.account };
    throw hold(
      "Jobs do not run as root or in its group, except in a personal pool. To fix: submit as an ordinary user",
    );
  }

  /** The account is the machine's choice, so a fault in it is no reason to hold the job. */
  private ofGuest({ slot }: Applicant, settings: Settings): Identity {
    const { knob, name } = settings.slotUserOf(slot.string("Name")?.split("@")[0] ?? "slot1");
    const identity = this.lookUp(name);
    if (identity && !isPrivileged(identity)) return identity;
    const problem = identity ? "is root or in its group" : "does not exist";
    const reason = `The account "${name}" ${problem}. To fix: set ${knob} to an unprivileged account`;
    throw new EarlyEnd({ kind: "refused", reason });
  }

  private lookUp(name: string): Identity | undefined {
    const nowMs = performance.now();
    const remembered = this.known.get(name);
    if (remembered && nowMs < remembered.untilMs) return remembered.identity;
    const account = accountByName(name);
    if (!account) return undefined;
    const { uid, gid } = account;
    const identity = { account, credentials: { uid, gid, groups: unprivilegedGroupsOf(account) } };
    this.known.set(name, { identity, untilMs: nowMs + REMEMBER_MS });
    return identity;
  }
}

function runsAsOwner({ job, slot }: Applicant, { uidDomain, mayRunAsOwner }: Settings): boolean {
  const user = job.string("User") ?? "";
  const domain = user.includes("@") ? user.slice(user.lastIndexOf("@") + 1).toLowerCase() : undefined;
  if (domain !== uidDomain || job.boolean("RunAsOwner") === false) return false;
  return !mayRunAsOwner || Boolean(toNumber(evaluate(mayRunAsOwner, slot, job)));
}

function isPrivileged({ account }: Identity): boolean {
  return account.uid === 0 || account.gid === 0;
}

/** In a container, the agent's user id may have no entry in the password file. */
function ownAccount(): Account {
  const uid = process.geteuid?.() ?? -1;
  return accountById(uid) ?? { name: String(uid), uid, gid: process.getegid?.() ?? -1, home: process.env.HOME ?? "/" };
}
