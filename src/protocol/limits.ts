import { getOrAdd } from "../base/collections.ts";
import { UserError } from "../base/errors.ts";
import { TOO_MANY_LINKS } from "./link.ts";

const KIB = 1024;
const MIB = 2 ** 20;

/** What one caller may take of a daemon, over all of its links. */
export interface Terms {
  readonly maxLinks: number;
  readonly maxMessageBytes: number;
  /** Of messages that are arriving, or waiting for their answers. */
  readonly maxHeldBytes: number;
  /** For a message to arrive, once it has begun. */
  readonly timeoutMs: number;
}

/** Until a caller is recognized. Its time to greet runs from when it connects. */
export const UNAUTHENTICATED: Terms = {
  maxLinks: 512,
  maxMessageBytes: 16 * KIB,
  maxHeldBytes: 8 * MIB,
  timeoutMs: 10_000,
};
export const USER: Terms = { maxLinks: 128, maxMessageBytes: 32 * MIB, maxHeldBytes: 128 * MIB, timeoutMs: 60_000 };
/** A daemon may send more than a user, so that whatever it passes on for one fits. */
export const MAX_DAEMON_MESSAGE_BYTES = 256 * MIB;

/** The memory and the descriptors are the process's, whichever listener a link came in by. */
const accounts = new Map<string, { links: number; heldBytes: number }>();

/** One link's part of what its caller may take. */
export class Limit {
  private readonly account: { links: number; heldBytes: number };
  private heldBytes = 0;
  private isReturned = false;

  /** Throws if the caller has all the links that it may. */
  constructor(
    private readonly caller: string,
    readonly terms: Terms,
  ) {
    this.account = getOrAdd(accounts, caller, () => ({ links: 0, heldBytes: 0 }));
    if (this.account.links >= terms.maxLinks) {
      const problem = `${caller} has ${terms.maxLinks} connections open, which is the limit`;
      throw new UserError({ code: TOO_MANY_LINKS, problem, cure: "run fewer commands at once" });
    }
    this.account.links++;
  }

  /** Notes how much the link holds now. False if that is too much, with the caller's other links. */
  hold(bytes: number): boolean {
    if (this.isReturned) return true;
    this.account.heldBytes += bytes - this.heldBytes;
    this.heldBytes = bytes;
    return this.account.heldBytes <= this.terms.maxHeldBytes;
  }

  giveBack(): void {
    if (this.isReturned) return;
    this.hold(0);
    this.isReturned = true;
    if (--this.account.links === 0) accounts.delete(this.caller);
  }
}
