import { randomUUID } from "node:crypto";
import { getOrAdd } from "../../base/collections.ts";
import { UserError } from "../../base/errors.ts";
import { type KeyAndCertificate, standingOf, type TokenRecord } from "../../core/tokens.ts";
import { MANAGER_SUBJECT } from "../../protocol/addresses.ts";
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
    this.context.unitOfWork.save(`token ${token.id}`, () => ({ table: "tokens", key: [token.id], body: token }));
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
    const { clock, unitOfWork } = this.context;
    const parents = new Set(this.all.map(({ parent }) => parent));
    for (const token of this.all) {
      if (clock.nowMs() - endOf(token) < MEMORY_OF_ENDED_MS || parents.has(token.id)) continue;
      this.byId.delete(token.id);
      if (token.holder.kind === "machine" && !this.ofMachine(token.holder.name))
        this.byMachine.delete(token.holder.name);
      unitOfWork.save(`token ${token.id}`, () => ({ table: "tokens", key: [token.id], body: undefined }));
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

/** What a manager needs of its host to take callers from other machines. */
export interface Network {
  createAuthority(): Promise<KeyAndCertificate>;
  certify(authority: KeyAndCertificate, subject: string): Promise<KeyAndCertificate>;
  listen(credentials: KeyAndCertificate): Promise<void>;
}

/** The pool's certificate authority. Until there is one, no other machine can join. */
export class Authority {
  onCreated: () => void = () => {};
  private own: KeyAndCertificate | undefined;
  private network: Network | undefined;
  private creating: Promise<string> | undefined;

  constructor(private readonly context: Context) {}

  get certificate(): string | undefined {
    return this.own?.certificate;
  }

  async load(): Promise<void> {
    await this.context.store.scan("secrets", (_name, secret) => {
      this.own = secret;
    });
  }

  async openTo(network: Network): Promise<void> {
    this.network = network;
    if (this.own) await network.listen(await network.certify(this.own, MANAGER_SUBJECT));
  }

  /** Its certificate. The first call makes it. */
  async establish(): Promise<string> {
    if (this.own) return this.own.certificate;
    this.creating ??= this.create().finally(() => {
      this.creating = undefined;
    });
    return this.creating;
  }

  async certify(subject: string): Promise<KeyAndCertificate | undefined> {
    return this.own && this.network?.certify(this.own, subject);
  }

  private async create(): Promise<string> {
    const { network } = this;
    if (!network) {
      throw new UserError({
        code: "personal-pool",
        problem: "a personal pool is for one account on one machine",
        cure: "give the manager a config file, as docs/deployment.md shows",
      });
    }
    const own = await network.createAuthority();
    await network.listen(await network.certify(own, MANAGER_SUBJECT));
    this.own = own;
    this.context.unitOfWork.save(this, () => ({ table: "secrets", key: ["authority"], body: own }));
    this.context.log.info({}, "made the pool's certificate authority");
    this.onCreated();
    return own.certificate;
  }
}

/**
 * What an agent shows an access point to get at the sandboxes of its runs. Each is for one machine at one access point,
 * so an access point learns nothing that would serve at another, and lasts as long as the machine's link.
 */
export class Tickets {
  private readonly byMachine = new Map<string, { token?: string; byAccessPoint: Map<string, string> }>();

  issue(machine: string, token: string | undefined, accessPoint: string): string {
    const { byAccessPoint } = getOrAdd(this.byMachine, machine, () => ({ token, byAccessPoint: new Map() }));
    return getOrAdd(byAccessPoint, accessPoint, randomUUID);
  }

  /** Throws unless the ticket is the machine's. Returns the id of the machine's token, if it has one. */
  check(machine: string, accessPoint: string, ticket: string): string | undefined {
    const issued = this.byMachine.get(machine);
    if (issued?.byAccessPoint.get(accessPoint) === ticket) return issued.token;
    throw new UserError({ code: "wrong-ticket", problem: "the ticket has lapsed, or the run is another machine's" });
  }

  withdraw(machine: string): void {
    this.byMachine.delete(machine);
  }
}
