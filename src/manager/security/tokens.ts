import { UserError } from "../../base/errors.ts";
import { getOrAdd } from "../../base/maps.ts";
import { standingOf, type TokenRecord } from "../../core/tokens.ts";
import type { Proof } from "../../protocol/link.ts";
import { isProved } from "../../protocol/token.ts";
import { TokenLinks } from "../../protocol/token-links.ts";
import type { Context } from "../context.ts";

/** For so long, whoever shows an ended token is told when it ended. */
const MEMORY_OF_ENDED_MS = 30 * 86_400_000;
const FAREWELL_MS = 250;
const ASK_FOR_ANOTHER = "ask the pool's administrator for a new one";

/** The tokens that the pool has issued. When one ends, so do its links. */
export class Tokens {
  onEnded: (ids: string[]) => void = () => {};
  readonly links = new TokenLinks();
  private readonly byId = new Map<string, TokenRecord>();
  /** The valid ones that have a lifetime. */
  private readonly expiring = new Map<string, TokenRecord>();
  /** The ids of the tokens in each machine's own name. */
  private readonly byMachine = new Map<string, Set<string>>();

  constructor(private readonly context: Context) {}

  get all(): TokenRecord[] {
    return [...this.byId.values()];
  }

  async load(): Promise<void> {
    await this.context.store.scan("tokens", (_id, token) => this.index(token));
  }

  find(id: string): TokenRecord | undefined {
    return this.byId.get(id);
  }

  isValid(token: TokenRecord): boolean {
    return standingOf(token, this.context.clock.nowMs()) === "valid";
  }

  /** A valid token that is bound to just this machine. */
  ofMachine(name: string): TokenRecord | undefined {
    const tokens = [...(this.byMachine.get(name) ?? [])].map((id) => this.byId.get(id));
    return tokens.find((token) => token && this.isValid(token));
  }

  /** The token that the caller has proved to hold. Throws unless there is one, and it is valid. */
  identify(proof: Proof, binding: string): TokenRecord {
    const token = this.byId.get(proof.token);
    if (token && isProved(proof, binding, token.publicKey)) return this.requireValid(token.id);
    const problem = `this pool knows no such token as ${JSON.stringify(proof.token)}`;
    throw new UserError({ code: "bad-token", problem, cure: ASK_FOR_ANOTHER });
  }

  requireValid(id: string): TokenRecord {
    const token = this.byId.get(id);
    if (token && this.isValid(token)) return token;
    const how = token?.revokedAtMs === undefined ? "expired" : "was revoked";
    const when = token ? ` at ${new Date(endOf(token)).toISOString()}` : "";
    throw new UserError({ code: "token-ended", problem: `token ${id} ${how}${when}`, cure: ASK_FOR_ANOTHER });
  }

  save(token: TokenRecord): void {
    this.index(token);
    this.context.journal.save(`token ${token.id}`, () => ({ table: "tokens", key: [token.id], body: token }));
  }

  revoke(tokens: readonly TokenRecord[]): TokenRecord[] {
    const revoked = tokens.map((token) => ({ ...token, revokedAtMs: this.context.clock.nowMs() }));
    for (const token of revoked) this.save(token);
    this.end(revoked.map(({ id }) => id));
    return revoked;
  }

  endExpired(): void {
    const expired = [...this.expiring.values()].filter((token) => !this.isValid(token)).map(({ id }) => id);
    for (const id of expired) this.expiring.delete(id);
    this.end(expired);
  }

  /** An ended token stays while it is the way to revoke others that were obtained with it. */
  forgetOld(): void {
    const { clock, journal } = this.context;
    const parents = new Set(this.all.map(({ parent }) => parent));
    for (const token of this.all) {
      if (clock.nowMs() - endOf(token) < MEMORY_OF_ENDED_MS || parents.has(token.id)) continue;
      this.byId.delete(token.id);
      if (token.holder.kind === "machine" && !this.ofMachine(token.holder.name))
        this.byMachine.delete(token.holder.name);
      journal.save(`token ${token.id}`, () => ({ table: "tokens", key: [token.id], body: undefined }));
    }
  }

  private index(token: TokenRecord): void {
    const { id, holder } = token;
    const isValid = this.isValid(token);
    this.byId.set(id, token);
    if (isValid && token.expiresAtMs !== undefined) this.expiring.set(id, token);
    else this.expiring.delete(id);
    if (isValid && holder.kind === "machine") getOrAdd(this.byMachine, holder.name, () => new Set<string>()).add(id);
  }

  private end(ids: string[]): void {
    if (ids.length === 0) return;
    this.onEnded(ids);
    // Not at once, so that whoever revokes their own token gets the answer.
    this.context.clock.after(FAREWELL_MS, () => {
      for (const id of ids) this.links.cut(id);
    });
  }
}

function endOf({ revokedAtMs, expiresAtMs }: TokenRecord): number {
  return revokedAtMs ?? expiresAtMs ?? Number.POSITIVE_INFINITY;
}
