import { randomUUID } from "node:crypto";
import { getOrAdd } from "../../base/collections.ts";
import { UserError } from "../../base/errors.ts";
import {
  type AuthorityRecord,
  describeHolder,
  type KeyAndCertificate,
  parentsOf,
  type Scope,
  standingOf,
  type TokenRecord,
} from "../../core/tokens.ts";
import { formatAddress, MANAGER_SUBJECT, type NetworkAddress, networkAddressOf } from "../../protocol/addresses.ts";
import type { Proof } from "../../protocol/link.ts";
import { type Issuer, isProved } from "../../protocol/token.ts";
import { TokenLinks } from "../../protocol/token-links.ts";
import type { Context } from "../context.ts";

/** For so long, whoever shows an ended token is told when it ended. */
const MEMORY_OF_ENDED_MS = 30 * 86_400_000;
/** For one identity. */
const MAX_IDTOKENS_LISTED = 1000;
const FAREWELL_MS = 250;
/** `SEC_TOKEN_REVOCATION_EXPR` may read the clock. */
const REVIEW_MS = 60_000;
/** Who issues the token of a machine that joins without an invitation. No account has such a name. */
export const SELF = "its own IDTOKEN or password";
const ASK_FOR_ANOTHER = "ask the pool's administrator for a new one";

/** The tokens that the pool has issued, and the IDTOKENS that it has been shown. When one ends, so do its links. */
export class Tokens {
  onEnded: (ids: string[]) => void = () => {};
  /** Loads what knows this machine's signing keys. */
  issuer: () => Promise<Issuer> = () =>
    Promise.reject(new UserError({ code: "bad-token", problem: "there are no keys" }));
  readonly links = new TokenLinks();
  private readonly byId = new Map<string, TokenRecord>();
  /** The valid ones that have a lifetime. */
  private readonly expiring = new Map<string, TokenRecord>();
  /** The ids of the tokens in each machine's own name. */
  private readonly byMachine = new Map<string, Set<string>>();
  /** Why the configuration shuts out an IDTOKEN, and so all that were obtained with it. It is not stored: a mistake can be undone. */
  private readonly objections = new Map<string, string>();
  /** The manager's own machine's, which is not stored either. */
  private lent: TokenRecord | undefined;
  private hasIdTokens = false;
  private lastReview: { readonly settings: object; readonly atMs: number } | undefined;

  constructor(private readonly context: Context) {}

  get all(): TokenRecord[] {
    return [...this.byId.values()];
  }

  async load(): Promise<void> {
    await this.context.store.scan("tokens", (_id, token) => this.index(token));
  }

  find(id: string): TokenRecord | undefined {
    return this.byId.get(id) ?? (this.lent?.id === id ? this.lent : undefined);
  }

  isValid(token: TokenRecord): boolean {
    return standingOf(token, this.context.clock.nowMs()) === "valid" && this.objectionTo(token) === undefined;
  }

  /** The token, those with which it was obtained, and so on. */
  lineOf(token: TokenRecord): TokenRecord[] {
    const parents = parentsOf(token).flatMap((id) => this.byId.get(id) ?? []);
    return [token, ...parents.flatMap((parent) => this.lineOf(parent))];
  }

  /** The IDTOKEN or the pool password with which a machine has joined, or got one of its scopes. */
  sponsorOf({ holder, issuedBy, parent, cosponsors }: TokenRecord, scope: Scope = "READ"): TokenRecord | undefined {
    const id = cosponsors?.[scope] ?? parent;
    return holder.kind === "machine" && issuedBy === SELF && id ? this.byId.get(id) : undefined;
  }

  sponsorsOf(token: TokenRecord): TokenRecord[] {
    return token.scopes.flatMap((scope) => this.sponsorOf(token, scope) ?? []);
  }

  lend(token: TokenRecord): void {
    this.lent = token;
  }

  /** A valid token that is bound to just this machine. */
  ofMachine(name: string): TokenRecord | undefined {
    const tokens = [...(this.byMachine.get(name) ?? [])].map((id) => this.byId.get(id));
    return tokens.find((token) => token && this.isValid(token));
  }

  /** The token that the caller has proved to hold. Throws unless there is one, and it is valid. */
  async identify(proof: Proof, binding: string): Promise<TokenRecord> {
    const known = this.find(proof.token);
    const claims = proof.idToken;
    // The signing key is read each time, so replacing it ends all that it has signed.
    const token = claims === undefined ? known : (await this.issuer()).recordOf(claims);
    if (token?.id !== proof.token || token.idToken !== claims || !isProved(proof, binding, token.publicKey)) {
      const problem = `this pool knows no such token as ${JSON.stringify(proof.token)}`;
      throw new UserError({ code: "bad-token", problem, cure: ASK_FOR_ANOTHER });
    }
    if (claims !== undefined) this.note(token);
    if (this.hasIdTokens) await this.review(this.lineOf(token));
    return this.requireValid(token.id);
  }

  requireValid(id: string): TokenRecord {
    const token = this.find(id);
    if (token && this.isValid(token)) return token;
    const how = token?.revokedAtMs === undefined ? "expired" : "was revoked";
    const when = token ? ` at ${new Date(Math.min(endOf(token), this.context.clock.nowMs())).toISOString()}` : "";
    const problem = (token && this.objectionTo(token)) ?? `token ${id} ${how}${when}`;
    throw new UserError({ code: "token-ended", problem, cure: ASK_FOR_ANOTHER });
  }

  /** Lists an IDTOKEN when it is first shown, so that it can be revoked like any other. */
  private note(token: TokenRecord): void {
    const known = this.byId.get(token.id);
    if (!known && token.parent !== undefined) this.requireValid(token.parent);
    if (!known) this.save(token);
    else if (known.scopes.join() !== token.scopes.join()) this.save({ ...known, scopes: token.scopes });
  }

  private objectionTo(token: TokenRecord): string | undefined {
    if (this.objections.size === 0) return undefined;
    return this.lineOf(token)
      .map(({ id }) => this.objections.get(id))
      .find(Boolean);
  }

  private async review(tokens: readonly TokenRecord[]): Promise<void> {
    const issuer = await this.issuer();
    let hasBarred = false;
    for (const { id, idToken } of tokens) {
      const objection = idToken === undefined ? undefined : issuer.objectionTo(idToken);
      hasBarred ||= objection !== undefined && !this.objections.has(id);
      if (objection === undefined) this.objections.delete(id);
      else this.objections.set(id, `the IDTOKEN ${id} ${objection}`);
    }
    if (hasBarred) this.end(this.all.filter((token) => this.objectionTo(token) !== undefined).map(({ id }) => id));
  }

  save(token: TokenRecord): void {
    this.index(token);
    this.context.unitOfWork.save(`token ${token.id}`, () => ({ table: "tokens", key: [token.id], body: token }));
  }

  revoke(tokens: readonly TokenRecord[]): TokenRecord[] {
    const revokedAtMs = this.context.clock.nowMs();
    const revoked = tokens.map((token) => ({ ...token, revokedAtMs }));
    for (const token of revoked) this.save(token);
    this.end(revoked.map(({ id }) => id));
    return revoked;
  }

  /** Ends a machine's token because it has a newer one. Unlike a revocation, this does not keep the machine out. */
  supersede(token: TokenRecord): void {
    this.save({ ...token, expiresAtMs: this.context.clock.nowMs() });
    this.end([token.id]);
  }

  async endExpired(): Promise<void> {
    const { clock, settings } = this.context;
    const nowMs = clock.nowMs();
    const expired = [...this.expiring.values()].filter((token) => endOf(token) <= nowMs).map(({ id }) => id);
    for (const id of expired) this.expiring.delete(id);
    this.end(expired);
    const { lastReview } = this;
    if (!this.hasIdTokens || (lastReview?.settings === settings && clock.monotonicMs() < lastReview.atMs + REVIEW_MS))
      return;
    this.lastReview = { settings, atMs: clock.monotonicMs() };
    await this.review(this.all);
  }

  /**
   * An ended token stays while it is the way to revoke others that were obtained with it. A revocation stays while the
   * IDTOKEN or the machine could come back without it.
   */
  forgetOld(): void {
    const { clock, unitOfWork } = this.context;
    const parents = new Set(this.all.flatMap(parentsOf));
    const counts = new Map<string, number>();
    for (const token of this.all.reverse()) {
      const { idToken, expiresAtMs = Number.POSITIVE_INFINITY, holder, revokedAtMs } = token;
      const count = idToken ? (counts.get(describeHolder(holder)) ?? 0) + 1 : 0;
      if (idToken) counts.set(describeHolder(holder), count);
      // Users can fetch any number. One that is forgotten is listed again when it is next shown.
      const isSurplus = count > MAX_IDTOKENS_LISTED && this.links.peersOf(token.id).length === 0;
      const isOld =
        idToken || (this.sponsorOf(token) && revokedAtMs === undefined)
          ? expiresAtMs <= clock.nowMs() || (isSurplus && revokedAtMs === undefined)
          : clock.nowMs() - endOf(token) >= MEMORY_OF_ENDED_MS;
      const keepsOut = holder.kind === "machine" && revokedAtMs !== undefined && this.hasIdTokens;
      if (!isOld || parents.has(token.id) || (keepsOut && !this.ofMachine(holder.name))) continue;
      this.objections.delete(token.id);
      this.byId.delete(token.id);
      if (token.holder.kind === "machine" && !this.ofMachine(token.holder.name))
        this.byMachine.delete(token.holder.name);
      unitOfWork.save(`token ${token.id}`, () => ({ table: "tokens", key: [token.id], body: undefined }));
    }
  }

  private index(token: TokenRecord): void {
    const { id, holder } = token;
    const isValid = standingOf(token, this.context.clock.nowMs()) === "valid";
    this.hasIdTokens ||= token.idToken !== undefined;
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
  createAuthority(previous?: AuthorityRecord): Promise<AuthorityRecord>;
  certify(authority: AuthorityRecord, subject: string): Promise<KeyAndCertificate>;
  listen(credentials: KeyAndCertificate): Promise<void>;
  /** A personal pool is not where its `COLLECTOR_HOST` says. `widen` throws unless other machines can reach it. */
  readonly personalPort?: { readonly address: NetworkAddress; widen(): Promise<void> };
}

/** The pool's certificate authority. Until there is one, no other machine can join. */
export class Authority {
  /** Also after a rotation. */
  onCreated: () => void = () => {};
  /** `COLLECTOR_HOST` may have a name or the port 0, and HTCondor's clients take neither in an ad. */
  listensAt: NetworkAddress | undefined;
  private own: AuthorityRecord | undefined;
  private network: Network | undefined;
  private creating: Promise<string> | undefined;

  constructor(private readonly context: Context) {}

  get certificate(): string | undefined {
    return this.own?.certificate;
  }

  /** Where this manager listens. */
  get address(): NetworkAddress {
    return this.network?.personalPort?.address ?? this.listensAt ?? networkAddressOf(this.context.settings.address);
  }

  /** Where the holder of a token finds the pool. */
  async managers(): Promise<readonly string[]> {
    const port = this.network?.personalPort;
    await port?.widen();
    return port ? [formatAddress(port.address)] : this.context.settings.managers;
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

  /** Replaces its key, and forgets the old one. Returns its new certificate. */
  async rotate(): Promise<string> {
    if (!this.own) return this.establish();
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
    if (!network) throw new UserError({ code: "no-port", problem: "this manager takes no callers from the network" });
    const { unitOfWork, log } = this.context;
    const previous = this.own;
    const own = await network.createAuthority(previous);
    const credentials = await network.certify(own, MANAGER_SUBJECT);
    const save = (): void => unitOfWork.save(this, () => ({ table: "secrets", key: ["authority"], body: own }));
    if (previous) {
      // A machine that learned of a key which a crash then lost would trust no manager again.
      save();
      await unitOfWork.committed();
    }
    await network.listen(credentials);
    this.own = own;
    if (!previous) save();
    log.info({}, `${previous ? "rotated" : "made"} the pool's certificate authority`);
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
