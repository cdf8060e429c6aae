import { createHash } from "node:crypto";
import { UserError } from "../../base/errors.ts";
import { HoldCode, type RunId } from "../../core/queue/outcome.ts";
import { type Expr, evaluate, toNumber } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { ownAccount } from "../../os/pool-account.ts";
import { type Account, accountById, accountByName, readKernelFile, unprivilegedGroupsOf } from "../../os/system.ts";
import type { Credentials } from "../linux/shim/shims.ts";
import { mountsProblem } from "./confinement.ts";
import { EarlyEnd, holdFor } from "./failures.ts";
import type { RunOrder } from "./runner.ts";

/** A look-up may go to a directory server, so a burst of jobs shares one. */
const REMEMBER_MS = 10_000;

export interface JobAccount extends Account {
  /** The user whose job has the account, unless it is their own. */
  readonly guestOf?: string;
}

export interface Identity {
  readonly account: JobAccount;
  /** The machine's user database lacks the account. */
  readonly isUnlisted?: boolean;
  /** Absent if the account is the agent's own. */
  readonly credentials?: Credentials;
}

export interface AccountSettings {
  /** The jobs run on their own access point, in their own folders. */
  readonly isLocal?: boolean;
  /** In lower case. */
  readonly uidDomain: string;
  /** In a pool that is for its owner alone, its access point. Only from there may root's jobs come. */
  readonly personalAccessPoint: string | undefined;
  readonly mayRunAsOwner: Expr | undefined;
  /** The account for jobs that do not run as their owner, by the slot's name without its host. */
  slotUserOf(slotName: string): SlotUser | undefined;
  readonly guestRange: IdRange;
  /** An agent that is not root runs other users' jobs too. */
  readonly sharesAccount: boolean;
}

export interface SlotUser {
  readonly knob: string;
  readonly name: string;
}

type Applicant = Pick<RunOrder, "job" | "slot" | "accessPoint">;

/** Decides whom each job runs as, so that jobs of different users never have one account at the same time. */
export class Identities {
  private readonly own = ownAccount();
  private readonly known = new Map<string, { readonly identity: Identity; readonly untilMs: number }>();
  private readonly guestIds = new Map<string, { readonly id: number; readonly untilMs: number }>();
  private readonly claims = new Map<RunId, JobAccount>();
  /** For each user id that runs have claimed, their number and their guest. */
  private readonly holders = new Map<number, { runs: number; guest: string | undefined }>();

  /** The run must `claim` the account before the next one asks. */
  of(order: Applicant, settings: AccountSettings): Identity {
    if (this.own.uid !== 0) return this.ofUnprivileged(order, settings);
    return runsAsOwner(order, settings) ? this.ofOwner(order, settings) : this.ofGuest(order, settings);
  }

  /** That of a job that the agent itself runs, as a test. */
  ofTest(settings: AccountSettings): Identity {
    return this.own.uid === 0 ? this.ofUnnamedGuest("", settings, []) : { account: this.own };
  }

  /** Keeps other users out of the account of a new or an adopted run. */
  claim(run: RunId, account: JobAccount): void {
    if (this.claims.has(run)) return;
    this.claims.set(run, account);
    const runs = (this.holders.get(account.uid)?.runs ?? 0) + 1;
    this.holders.set(account.uid, { runs, guest: account.guestOf });
  }

  /** For a run that has left neither a process nor a folder that its account can enter. */
  release(run: RunId): void {
    const account = this.claims.get(run);
    if (!account) return;
    this.claims.delete(run);
    const holder = this.holders.get(account.uid);
    if (holder && --holder.runs === 0) this.holders.delete(account.uid);
  }

  private isTaken(uid: number, guest: string | undefined): boolean {
    const holder = this.holders.get(uid);
    return holder !== undefined && holder.guest !== guest;
  }

  private ofUnprivileged({ job }: Applicant, { sharesAccount, isLocal }: AccountSettings): Identity {
    if (sharesAccount || job.string("Owner") === this.own.name) return { account: this.own };
    const cure = "start condor_master as root, or set KUNTUR_SHARE_POOL_ACCOUNT = true";
    const reason = `The machine is not run as root, so it takes only the jobs of ${this.own.name}. To fix: ${cure}`;
    throw isLocal ? holdFor(HoldCode.failedToAccessUserAccount, 0, reason) : new EarlyEnd({ kind: "refused", reason });
  }

  private ofOwner({ job, accessPoint }: Applicant, settings: AccountSettings): Identity {
    const hold = (reason: string): EarlyEnd => holdFor(HoldCode.failedToAccessUserAccount, 0, reason);
    const name = job.string("Owner") ?? "";
    const identity = this.lookUp(name);
    if (!identity) {
      const cure = "create the account on this machine, or give the machine a UID_DOMAIN of its own";
      throw hold(`There is no account named "${name}". To fix: ${cure}`);
    }
    if (this.isTaken(identity.account.uid, undefined)) {
      throw new EarlyEnd({ kind: "refused", reason: `Another user's job has "${name}" as its slot's account` });
    }
    if (!isPrivileged(identity)) return identity;
    if (identity.account.uid === 0 && accessPoint === settings.personalAccessPoint)
      return { account: identity.account };
    throw hold(
      "Jobs do not run as root or in its group, except in a personal pool. To fix: submit as an ordinary user",
    );
  }

  /** The account is the machine's choice, so a fault in it is no reason to hold the job. */
  private ofGuest({ job, slot }: Applicant, settings: AccountSettings): Identity {
    const user = job.string("User") ?? "";
    const slotUser = settings.slotUserOf(slot.string("Name")?.split("@")[0] ?? "slot1");
    if (!slotUser) return this.ofUnnamedGuest(user, settings, []);
    const { knob, name } = slotUser;
    const identity = this.lookUp(name);
    if (!identity || isPrivileged(identity)) {
      const problem = identity ? "is root or in its group" : "does not exist";
      const reason = `The account "${name}" ${problem}. To fix: set ${knob} to an unprivileged account`;
      throw new EarlyEnd({ kind: "refused", reason });
    }
    const { account, credentials } = identity;
    if (!this.isTaken(account.uid, user)) return { account: { ...account, guestOf: user }, credentials };
    // The account's further groups may be what lets jobs use the machine's devices.
    return this.ofUnnamedGuest(user, settings, credentials?.groups.filter((gid) => gid !== account.gid) ?? []);
  }

  private ofUnnamedGuest(user: string, settings: AccountSettings, groups: readonly number[]): Identity {
    const id = this.guestIdOf(user, settings);
    const account = { name: `guest${id}`, uid: id, gid: id, home: "/nonexistent", guestOf: user };
    const guestName = mountsProblem() ? undefined : account.name;
    return { account, isUnlisted: true, credentials: { uid: id, gid: id, groups: [id, ...groups], guestName } };
  }

  private guestIdOf(user: string, { guestRange }: AccountSettings): number {
    const nowMs = performance.now();
    const remembered = this.guestIds.get(user);
    if (remembered && nowMs < remembered.untilMs && !this.isTaken(remembered.id, user)) return remembered.id;
    const id = findGuestId(user, guestRange, (candidate) => this.isTaken(candidate, user));
    if (id === undefined) {
      throw new EarlyEnd({
        kind: "refused",
        reason: "No user id is free for a guest. To fix: widen KUNTUR_GUEST_UIDS",
      });
    }
    this.guestIds.set(user, { id, untilMs: nowMs + REMEMBER_MS });
    return id;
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

function runsAsOwner({ job, slot }: Applicant, { uidDomain, mayRunAsOwner }: AccountSettings): boolean {
  const user = job.string("User") ?? "";
  const domain = user.includes("@") ? user.slice(user.lastIndexOf("@") + 1).toLowerCase() : undefined;
  if (domain !== uidDomain || job.boolean("RunAsOwner") === false) return false;
  return !mayRunAsOwner || Boolean(toNumber(evaluate(mayRunAsOwner, slot, job)));
}

function isPrivileged({ account }: Identity): boolean {
  return account.uid === 0 || account.gid === 0;
}

// A guest is a user whose job does not run as its owner. Unless the site names an account, a guest gets a user id that
// nothing else on the machine uses.

const KNOB = "KUNTUR_GUEST_UIDS";
const HIGHEST_ID = 2 ** 31 - 1;
const MAX_TRIES = 1000;
/** Above what useradd, SSSD and systemd hand out. */
const WIDE_RANGE: IdRange = { first: 2_100_000_000, last: 2_116_777_215 };
/** For a container that has only 65,536 ids. These lie between useradd's and systemd's. */
const NARROW_RANGE: IdRange = { first: 60_706, last: 61_183 };

export interface IdRange {
  readonly first: number;
  readonly last: number;
}

/** Throws a `UserError` if the knob's value is bad. */
export function guestRangeOf(config: Config): IdRange {
  const text = config.string(KNOB);
  if (text === "") return isMapped(WIDE_RANGE) ? WIDE_RANGE : NARROW_RANGE;
  const [first = 0, last = 0] = /^(\d+) *- *(\d+)$/.exec(text)?.slice(1).map(Number) ?? [];
  if (first > 0 && first <= last && last <= HIGHEST_ID) return { first, last };
  throw new UserError({
    code: "bad-knob",
    problem: `${KNOB} is "${text}", which is no range of user ids`,
    cure: `write it as FIRST-LAST, between 1 and ${HIGHEST_ID}`,
    at: config.originOf(KNOB),
  });
}

/** The search begins at a hash of the name, so a user keeps their id, and agents that share a host seldom collide. */
export function findGuestId(user: string, range: IdRange, isTaken: (id: number) => boolean): number | undefined {
  const size = range.last - range.first + 1;
  const hash = createHash("sha256").update(user).digest().readUInt32BE();
  const reserved = reservedRanges();
  for (let tries = 0, offset = hash % size; tries < Math.min(size, MAX_TRIES); tries++) {
    const id = range.first + offset;
    const obstacle = reserved.find((other) => includes(other, id));
    if (!obstacle && !isTaken(id) && !accountById(id)) return id;
    offset = Math.min((obstacle?.last ?? id) + 1 - range.first, size) % size;
  }
  return undefined;
}

/** Whether a process with this user id may be a guest's job. */
export function isGuestAccount(config: Config, uid: number): boolean {
  const name = accountById(uid)?.name;
  if (name === undefined) return includes(guestRangeOf(config), uid);
  const slot = /slot\d+(_\d+)?/.exec(name)?.[0] ?? "";
  const knobs = config.names().filter((knob) => /^(SLOT\d+(_\d+)?|NOBODY_SLOT)_USER$/i.test(knob));
  return uid !== 0 && knobs.some((knob) => accountNamedBy(config, knob, slot) === name);
}

export function accountNamedBy({ settings }: Config, knob: string, slotName: string): string | undefined {
  const written = settings.find(knob)?.value.replace(/\$\(STARTER_SLOT_NAME\)/gi, slotName);
  return written && settings.macros.expand(written).trim();
}

function includes({ first, last }: IdRange, id: number): boolean {
  return first <= id && id <= last;
}

function isMapped(wanted: IdRange): boolean {
  return ["/proc/self/uid_map", "/proc/self/gid_map"].every((path) => {
    const mapped = rangesIn(path, /^ *(\d+) +\d+ +(\d+)$/gm);
    return mapped.length === 0 || mapped.some((range) => includes(range, wanted.first) && includes(range, wanted.last));
  });
}

/** A guest's group has the same id as its user, so the ids of groups count too. */
function reservedRanges(): IdRange[] {
  const subordinate = ["/etc/subuid", "/etc/subgid"].flatMap((path) => rangesIn(path, /:(\d+):(\d+)$/gm));
  return [...subordinate, ...rangesIn("/etc/group", /^[^:\n]*:[^:\n]*:(\d+):/gm)];
}

function rangesIn(path: string, firstAndCount: RegExp): IdRange[] {
  return Array.from(readKernelFile(path).matchAll(firstAndCount), ([, first, count = 1]) => ({
    first: Number(first),
    last: Number(first) + Number(count) - 1,
  }));
}
