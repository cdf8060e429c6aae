import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../base/errors.ts";
import { type Server, Session } from "./session.ts";

export interface Candidate {
  /** For people: who leads. */
  readonly name: string;
  /** Something that only one live process can have. A lease taken from the same seat is a dead process's. */
  readonly seat: string;
  readonly leaseMs: number;
}

export interface LeaseWatcher {
  /** The server answers again, after it did not. */
  recovered(): void;
  lost(why: string): void;
}

const RENEWALS_PER_LEASE = 6;
const EXPIRY = "clock_timestamp() + $2 * interval '1 millisecond'";
const IS_FREE = "(expires_at < clock_timestamp() OR seat = $1)";

/** Ends the sessions of a leader whose lease is over, since a frozen one might hold the lock on its row for ever. */
const EVICT = `
  SELECT pg_terminate_backend(pid) FROM leader, pg_stat_activity
  WHERE ${IS_FREE} AND holder <> $2 AND starts_with(application_name, 'kuntur ' || holder || ' ')
    AND datname = current_database() AND usename = current_user`;

/**
 * Says who should lead, by the database's clock. Safety does not rest on it: every write checks the holder, so a lease
 * that has run out is as good as ever until another manager takes it.
 */
export class Lease {
  readonly holder = randomUUID();
  readonly session: Session;
  readonly limitMs: number;
  private readonly ended = new AbortController();

  constructor(
    private readonly server: Server,
    private readonly candidate: Candidate,
  ) {
    this.limitMs = Math.max(1000, candidate.leaseMs / 2);
    // A renewal must not wait for a slow disk or replica. The leader's first commit makes its claim durable.
    this.session = this.newSession(
      "lease",
      `SET synchronous_commit = off; SET lock_timeout = ${Math.ceil(this.limitMs)}`,
    );
  }

  /** A session that the next leader will know as this one's. */
  newSession(purpose: string, setUp?: string): Session {
    return new Session(this.server, `kuntur ${this.holder} ${purpose}`, setUp);
  }

  /** Takes the lease if it is free, and otherwise names the leader. */
  async claim(): Promise<{ readonly leader: string } | undefined> {
    const { name, seat, leaseMs } = this.candidate;
    const [standing] = await this.session.query<{ name: string }>(
      { text: `SELECT name FROM leader WHERE NOT coalesce(${IS_FREE}, false)`, values: [seat] },
      this.limitMs,
    );
    if (standing) return { leader: standing.name };
    await this.session.query({ text: EVICT, values: [seat, this.holder] }, this.limitMs);
    const text = `UPDATE leader SET seat = $1, expires_at = ${EXPIRY}, holder = $3, name = $4 WHERE ${IS_FREE} RETURNING 1`;
    const won = await this.session.query({ text, values: [seat, leaseMs, this.holder, name] }, this.limitMs);
    return won.length > 0 ? undefined : this.claim();
  }

  /** Renews the lease until it is released or lost. */
  async keep(watcher: LeaseWatcher): Promise<void> {
    const { leaseMs } = this.candidate;
    const { signal } = this.ended;
    let renewedMs = performance.now();
    let failures = 0;
    while (await sleep(leaseMs / RENEWALS_PER_LEASE / (failures > 0 ? 4 : 1), true, { signal }).catch(() => false)) {
      const outcome = await this.expireIn(leaseMs).catch((error: unknown) => messageOf(error));
      if (signal.aborted) return;
      if (outcome === false) return watcher.lost("another manager has taken over");
      if (outcome === true) {
        if (failures > 0) watcher.recovered();
        [renewedMs, failures] = [performance.now(), 0];
        // One failure may only mean that this process stood still.
      } else if (++failures > 1 && performance.now() - renewedMs > leaseMs) {
        return watcher.lost(`the lease could not be renewed: ${outcome}`);
      }
    }
  }

  /** Lets a standby take over at once. */
  async release(): Promise<void> {
    this.ended.abort();
    await this.expireIn(-1).catch(() => {});
    this.session.drop();
  }

  private expireIn(ms: number): Promise<boolean> {
    const text = `UPDATE leader SET expires_at = ${EXPIRY} WHERE holder = $1 RETURNING 1`;
    const renew = async (): Promise<boolean> =>
      (await this.session.query({ text, values: [this.holder, ms] }, this.limitMs)).length > 0;
    return this.session.inTurn(renew);
  }
}
