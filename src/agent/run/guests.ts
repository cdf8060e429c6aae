// A guest is a user whose job does not run as its owner. Unless the site names an account, a guest gets a user id that
// nothing else on the machine uses.
import { createHash } from "node:crypto";
import { UserError } from "../../base/errors.ts";
import type { Config } from "../../languages/config/index.ts";
import { readKernelFile } from "../../os/kernel-files.ts";
import { accountById } from "../../os/system.ts";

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
