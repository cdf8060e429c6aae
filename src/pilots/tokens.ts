import { issueToken } from "../client/issue-token.ts";
import type { Session } from "../client/session.ts";
import { MACHINE_SCOPES } from "../core/tokens.ts";
import { pagesOf } from "../protocol/pages.ts";
import type { Fleet } from "./fleet.ts";
import { belongsTo } from "./submission.ts";

/** Covers the time between two rounds, and a clock that is off. */
const MARGIN_MS = 600_000;

/** Each pilot has a token that is good for its name alone, and for as long as it can be pending and running. */
export class PilotTokens {
  constructor(
    private readonly session: Session,
    private readonly fleet: Fleet,
  ) {}

  async issue(name: string): Promise<string> {
    const { longestWaitMs, seconds, intervalMs } = this.fleet;
    const { token } = await issueToken(await this.session.pool(), {
      holder: { kind: "machine", name },
      scopes: MACHINE_SCOPES,
      lifetimeMs: longestWaitMs + 1000 * seconds + intervalMs + MARGIN_MS,
      note: `a pilot of the fleet ${this.fleet.name}`,
    });
    return token;
  }

  /** Revokes the fleet's tokens, except those of these pilots. */
  async keepOnly(living: ReadonlySet<string>): Promise<void> {
    const manager = await this.session.pool();
    const spent: string[] = [];
    for await (const { rows } of pagesOf(({ after }) =>
      manager.call({ kind: "queryTokens", withEnded: false, after }),
    )) {
      for (const { id, holder } of rows)
        if (holder.kind === "machine" && belongsTo(this.fleet, holder.name) && !living.has(holder.name)) spent.push(id);
    }
    for (const id of spent) await manager.call({ kind: "revokeToken", id });
  }
}
