import { causeIn, UserError } from "../../base/errors.ts";
import { fitsPattern } from "../../base/names.ts";
import { type Holder, parentsOf, type Scope, standingOf, type TokenRecord } from "../../core/tokens.ts";
import { audited } from "../../protocol/audit.ts";
import { cosponsorsBindingOf, keyNamedBy } from "../../protocol/id-token.ts";
import { JOINED_ALREADY, type RemotePeer } from "../../protocol/link.ts";
import { nameOf, type Principal, principalOf } from "../../protocol/principal.ts";
import type { Answers, IssuedToken, RequestOf } from "../../protocol/requests.ts";
import { type Issuer, tokenIdOf } from "../../protocol/token.ts";
import type { Context } from "../context.ts";
import { type Authority, SELF, type Tokens } from "./tokens.ts";

const PAGE_ROWS = 2000;
/** Lets the answer to a rotation go out first. */
const REDIAL_MS = 250;

/** Issues, lists and revokes tokens, and keeps each machine's name its own. */
export class TokenRequests {
  constructor(
    private readonly context: Context,
    private readonly authority: Authority,
    private readonly tokens: Tokens,
  ) {}

  async issue(caller: Principal, request: RequestOf<"issueToken">): Promise<Answers["issueToken"]> {
    const { publicKey, scopes, lifetimeMs = Number.POSITIVE_INFINITY, note } = request;
    const holder = holderOf(request.holder, this.context.settings.domain);
    const beyond = scopes.filter((scope) => scope !== "READ" && !scope.startsWith("ADVERTISE_"));
    if (holder.kind !== "user" && beyond.length > 0) {
      const cure = "give a machine only READ and the ADVERTISE_ scopes";
      throw new UserError({ code: "bad-scope", problem: `a machine's token cannot have ${beyond.join(", ")}`, cure });
    }
    // Otherwise a token's holder could prolong it.
    const parent = caller.token && this.tokens.requireValid(caller.token.id);
    const endMs = Math.min(this.context.clock.nowMs() + lifetimeMs, parent?.expiresAtMs ?? Number.POSITIVE_INFINITY);
    const expiresAtMs = Number.isFinite(endMs) ? endMs : undefined;
    return this.record({ publicKey, holder, scopes, note, issuedBy: nameOf(caller), parent: parent?.id, expiresAtMs });
  }

  async enrol(invitationId: string, peer: RemotePeer, request: RequestOf<"enrol">): Promise<Answers["enrol"]> {
    const invitation = this.tokens.requireValid(invitationId);
    const { publicKey } = request;
    const name = request.name.toLowerCase();
    if (!this.tokens.find(tokenIdOf(publicKey))) this.requireName(invitation, peer, name);
    const { holder, scopes, issuedBy, id: parent } = invitation;
    const machine = { kind: "machine", name, domain: holder.domain } as const;
    const issued = await this.record({
      publicKey,
      holder: machine,
      scopes,
      issuedBy,
      parent,
      note: `joined from ${peer.address}`,
    });
    return { ...issued, administrators: this.context.settings.administrators };
  }

  /** Gives a machine a token of its own, which ends with the IDTOKENS that it shows. */
  async joinByIdToken(caller: Principal, request: RequestOf<"joinByIdToken">): Promise<Answers["joinByIdToken"]> {
    const issuer = await this.tokens.issuer();
    const parent = caller.token && this.tokens.requireValid(caller.token.id);
    if (parent?.idToken === undefined) throw noIdToken();
    const [address = "", ...names] = caller.hosts ?? [];
    const hosts = [address, ...names, ...issuer.namesWithoutDns(address)];
    const others = await Promise.allSettled(
      (request.cosponsors ?? []).map((proof) => this.tokens.identify(proof, cosponsorsBindingOf(request.publicKey))),
    );
    const offered = [parent, ...others.flatMap((other) => (other.status === "fulfilled" ? other.value : []))];
    const sponsors = new Map<Scope, TokenRecord>();
    const refusals: UserError[] = [];
    for (const scope of request.scopes) {
      const verdicts = offered.map((token) => this.refusalOf(token, hosts, scope, issuer));
      const sponsor = offered[verdicts.indexOf(undefined)];
      if (sponsor) sponsors.set(scope, sponsor);
      else if (verdicts[0]) refusals.push(verdicts[0]);
    }
    const used = [...sponsors.values()];
    // The caller's own token becomes the parent, so it must be good for something.
    const refusal = used.includes(parent)
      ? undefined
      : this.refusalOf(parent, hosts, request.scopes[0] ?? "DAEMON", issuer);
    if (refusal) throw refusal;
    if (refusals[0] && !request.mayBePartial) throw refusals[0];
    for (const { id } of used) this.tokens.requireValid(id);
    const name = request.name.toLowerCase();
    this.vacateName(name, used, address);
    const cosponsors = [...sponsors].flatMap(([scope, { id }]) => (id === parent.id ? [] : [[scope, id] as const]));
    const ends = used.flatMap(({ expiresAtMs }) => expiresAtMs ?? []);
    const issued = await this.record({
      publicKey: request.publicKey,
      holder: { kind: "machine", name, domain: request.domain },
      scopes: ["READ", ...sponsors.keys()],
      issuedBy: SELF,
      parent: parent.id,
      cosponsors: cosponsors.length > 0 ? Object.fromEntries(cosponsors) : undefined,
      expiresAtMs: ends.length > 0 ? Math.min(...ends) : undefined,
      note: `joined from ${address} as ${nameOf(caller)}`,
    });
    return { ...issued, refusals: refusals.map(causeIn) };
  }

  /** Why the token does not make a machine's daemon, if it does not. */
  private refusalOf(token: TokenRecord, hosts: string[], level: Scope, issuer: Issuer): UserError | undefined {
    if (token.idToken === undefined) return noIdToken();
    const { authorization } = this.context.settings;
    const holder = { ...principalOf(token), hosts };
    try {
      authorization.require(holder, level);
    } catch (error) {
      if (error instanceof UserError) return error;
      throw error;
    }
    if (issuer.isForMachines(token.idToken) || authorization.namesAsMachine(holder, level)) return undefined;
    return new UserError({
      code: "permission-denied",
      problem: `permission denied: the IDTOKEN of ${nameOf(holder)} is a user's, not a machine's`,
      cure: `name that account in ALLOW_DAEMON, or make the token with -authz ${level}`,
    });
  }

  /**
   * Whether root on the machine may name any administrator. An administrator's invitation gives an access point that. One that
   * joined by itself chose its own scopes, so it gets no more than its secret gave it in HTCondor.
   */
  vouchesForAdministrators(id: string, hosts: string[]): boolean {
    const token = this.tokens.find(id);
    if (!token?.scopes.includes("ADVERTISE_SCHEDD")) return false;
    const sponsor = this.tokens.sponsorOf(token, "ADVERTISE_SCHEDD");
    // The holder of a signing key can make any administrator's IDTOKEN.
    if (!sponsor || keyNamedBy(sponsor.idToken ?? "")) return true;
    return this.context.settings.authorization.allows({ ...principalOf(sponsor), hosts }, "ADMINISTRATOR");
  }

  /** A machine that is installed anew, or has a newer IDTOKEN for the same identity, takes its own name back. */
  private vacateName(name: string, credentials: readonly TokenRecord[], address: string): void {
    const { clock, settings } = this.context;
    const isHere = /^(127\.|::1$)/.test(address) || settings.names.includes(address);
    if (name === settings.host.toLowerCase() && !isHere) throw managersName(name);
    const earlier = this.tokens.all.filter(({ holder }) => holder.kind === "machine" && holder.name === name);
    const last = earlier.toSorted((a, b) => a.issuedAtMs - b.issuedAtMs).at(-1);
    // To revoke an IDTOKEN says nothing about the machines that held it.
    if (
      last?.revokedAtMs !== undefined &&
      !this.tokens.sponsorsOf(last).some(({ revokedAtMs }) => revokedAtMs === last.revokedAtMs)
    ) {
      const problem = `the machine ${name} was revoked at ${new Date(last.revokedAtMs).toISOString()}`;
      throw new UserError({ code: "token-ended", problem, cure: "to let it back in, use `kuntur invite`" });
    }
    const standing = earlier.filter((token) => standingOf(token, clock.nowMs()) === "valid");
    const identities = credentials.map((credential) => nameOf(principalOf(credential)));
    for (const token of standing.filter((each) => this.tokens.isValid(each))) {
      const isSame = this.tokens.sponsorsOf(token).some((sponsor) => identities.includes(nameOf(principalOf(sponsor))));
      if (!isSame || this.tokens.links.peersOf(token.id).some((peer) => peer.address !== address))
        throw joinedAlready(name, token);
    }
    for (const token of standing) this.tokens.supersede(token);
  }

  /** Throws unless the lists let a machine in. If it joined with an IDTOKEN, they go on judging it as they did then. */
  async requireMachine(token: TokenRecord, caller: Principal, peer: RemotePeer, level: Scope): Promise<void> {
    const sponsor = this.tokens.sponsorOf(token, level);
    if (!sponsor) return this.context.settings.authorization.requireOfMachine(caller, level);
    const names = [...(await peer.names()), ...(await this.tokens.issuer()).namesWithoutDns(peer.address)];
    const hosts = [...(caller.hosts ?? []), ...names];
    const { authorization } = this.context.settings;
    authorization.requireOfMachine({ ...caller, hosts }, level);
    authorization.require({ ...principalOf(sponsor), hosts }, level);
  }

  lend({ publicKey }: RequestOf<"lendToken">): Answers["lendToken"] {
    const { settings, clock } = this.context;
    const holder = { kind: "machine", name: settings.host.toLowerCase(), domain: settings.domain } as const;
    const id = tokenIdOf(publicKey);
    this.tokens.lend({ id, publicKey, holder, scopes: ["READ"], issuedBy: "the pool", issuedAtMs: clock.nowMs() });
    return { authority: this.authority.certificate };
  }

  /** Machines learn the new authority when they connect, so they are made to connect again. */
  async rotate(): Promise<Answers["rotateAuthority"]> {
    const certificate = await this.authority.rotate();
    this.context.clock.after(REDIAL_MS, () => {
      for (const { id, holder } of this.tokens.all)
        if (holder.kind === "machine") this.tokens.links.cut(id, "the pool's authority was rotated");
    });
    return { certificate };
  }

  async fetch(caller: Principal, request: RequestOf<"fetchToken">): Promise<Answers["fetchToken"]> {
    const { audit, settings } = this.context;
    let token = "";
    // The log gets the claims alone.
    await audited(audit, caller, request, async () => {
      token = (await this.tokens.issuer()).fetch(caller, request, settings.authorization);
      return { claims: token.slice(0, token.lastIndexOf(".")) };
    });
    return { token };
  }

  /** Throws unless the token's holder may go by this machine's name. */
  requireName({ id, holder }: TokenRecord, peer: RemotePeer, name: string): void {
    const refusal = (problem: string, cure: string): UserError =>
      new UserError({ code: "wrong-machine", problem, cure });
    if (holder.kind === "user")
      throw refusal(`token ${id} is a user's, not a machine's`, "run `kuntur join` on this machine");
    if (!fitsPattern(holder.name, name))
      throw refusal(
        `token ${id} is for ${holder.name}, not for ${name}`,
        "join under this name, or set NETWORK_HOSTNAME",
      );
    if (holder.kind === "machine" && holder.name === name) return;
    const other = this.tokens.ofMachine(name);
    if (other) throw joinedAlready(name, other);
    if (name === this.context.settings.host.toLowerCase() && !peer.isThisMachine) throw managersName(name);
  }

  list({ withEnded, after = "" }: RequestOf<"queryTokens">): Answers["queryTokens"] {
    const keyOf = ({ issuedAtMs, id }: TokenRecord): string => `${String(issuedAtMs).padStart(16, "0")} ${id}`;
    const rows = this.tokens.all
      .filter((token) => (withEnded || this.tokens.isValid(token)) && keyOf(token) > after)
      .sort((a, b) => a.issuedAtMs - b.issuedAtMs || (a.id < b.id ? -1 : 1))
      .slice(0, PAGE_ROWS);
    const last = rows[PAGE_ROWS - 1];
    return { rows, next: last && keyOf(last) };
  }

  revoke({ id, alone }: RequestOf<"revokeToken">): Answers["revokeToken"] {
    const named = this.tokens.find(id);
    if (!named) {
      const problem = `this pool knows no such token as ${JSON.stringify(id)}`;
      throw new UserError({ code: "no-such-token", problem, cure: "take its id from `kuntur token list`" });
    }
    const family = [named];
    for (let parents = new Set(alone ? [] : [id]); parents.size > 0; ) {
      const generation = parents;
      const children = this.tokens.all.filter((token) => parentsOf(token).some((parent) => generation.has(parent)));
      family.push(...children);
      parents = new Set(children.map((child) => child.id));
    }
    const nowMs = this.context.clock.nowMs();
    return { revoked: this.tokens.revoke(family.filter((token) => standingOf(token, nowMs) === "valid")) };
  }

  /** It is recorded before anything is awaited, so that of two machines that ask for one name, one gets it. */
  private async record(draft: Omit<TokenRecord, "id" | "issuedAtMs">): Promise<IssuedToken> {
    const authority = this.authority.certificate ?? (await this.authority.establish());
    const id = tokenIdOf(draft.publicKey);
    const record = this.tokens.find(id) ?? { id, ...draft, issuedAtMs: this.context.clock.nowMs() };
    this.tokens.save(record);
    return { record, authority, managers: await this.authority.managers() };
  }
}

function noIdToken(): UserError {
  const problem = "joining without an invitation takes the pool password or an IDTOKEN";
  return new UserError({ code: "no-invitation", problem, cure: "get an invitation with `kuntur invite`" });
}

function joinedAlready(name: string, { id }: TokenRecord): UserError {
  const cure = `give this machine another NETWORK_HOSTNAME or, if it replaces that one, run \`kuntur token revoke ${id}\` and invite it`;
  return new UserError({ code: JOINED_ALREADY, problem: `a machine named ${name} has joined already`, cure });
}

function managersName(name: string): UserError {
  const cure = "give this machine another NETWORK_HOSTNAME";
  return new UserError({ code: "wrong-machine", problem: `${name} is the manager's machine`, cure });
}

function holderOf(given: RequestOf<"issueToken">["holder"], ownDomain: string): Holder {
  const domain = given.domain ?? ownDomain;
  return given.kind === "user" ? { ...given, domain } : { ...given, name: given.name.toLowerCase(), domain };
}
