import { randomUUID } from "node:crypto";
import { getOrAdd } from "../base/maps.ts";
import type { LocalPeer } from "../protocol/link.ts";

export const SESSION_SECONDS = 3600;
const MOST_PER_CALLER = 256;
const MOST = 16_384;
/** A client counts a session's time from a little later than the server does. */
const SLACK_MS = 60_000;

export interface Session {
  readonly key: Buffer;
  /** Absent if the client was not authenticated. */
  readonly user: LocalPeer | undefined;
}

/** What lets a client skip the handshake on its next connection. A caller who opens many loses their own oldest. */
export class Sessions {
  /** Oldest first. */
  private readonly all = new Map<string, Session & { readonly caller: string; readonly endsAtMs: number }>();
  private readonly idsByCaller = new Map<string, Set<string>>();

  add(caller: string, session: Session, nowMs: number): string {
    const own = this.idsByCaller.get(caller);
    if (own && own.size >= MOST_PER_CALLER) this.delete(own.values().next().value ?? "");
    for (const [id, { endsAtMs }] of this.all) {
      if (endsAtMs > nowMs && this.all.size < MOST) break;
      this.delete(id);
    }
    const id = `kuntur:${randomUUID()}`;
    this.all.set(id, { ...session, caller, endsAtMs: nowMs + 1000 * SESSION_SECONDS + SLACK_MS });
    getOrAdd(this.idsByCaller, caller, () => new Set<string>()).add(id);
    return id;
  }

  find(id: string, nowMs: number): Session | undefined {
    const session = this.all.get(id);
    return session && nowMs < session.endsAtMs ? session : undefined;
  }

  private delete(id: string): void {
    const caller = this.all.get(id)?.caller ?? "";
    this.all.delete(id);
    this.idsByCaller.get(caller)?.delete(id);
    if (this.idsByCaller.get(caller)?.size === 0) this.idsByCaller.delete(caller);
  }
}
