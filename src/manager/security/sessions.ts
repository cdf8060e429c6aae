import { createHash, randomBytes } from "node:crypto";
import { getOrAdd } from "../../base/collections.ts";
import { UserError } from "../../base/errors.ts";
import { nameOf, type Principal } from "../../protocol/principal.ts";
import type { Answers, RequestOf } from "../../protocol/requests.ts";
import type { BodyOf } from "../../store/store.ts";
import type { Context } from "../context.ts";
import type { Tokens } from "./tokens.ts";

export const SESSION_PREFIX = "kuntur-session.";

const CODE_LIFETIME_MS = 5 * 60_000;
/** Of codes, and of sessions. Beyond that a caller loses the one that has gone unused longest. */
const MAX_PER_CALLER = 1000;
const SIGN_IN_AGAIN = "run `kuntur console` for a new link";

export type SessionRecord = BodyOf<"sessions">;

/** Says at which origin a caller can sign in, and sees to it that the manager answers there. */
export type Entrance = (caller: Principal, secure: boolean | undefined) => Promise<string>;

/** Sign-in codes, and the sessions that they are traded for. Each stands for the caller who asked for the code. */
export class Sessions {
  private entrance: Entrance | undefined;
  private readonly codes = new Grants();
  private readonly sessions = new Grants();

  constructor(
    private readonly context: Context,
    private readonly tokens: Tokens,
  ) {}

  /** Where a session that is still good was made. */
  get originInUse(): string | undefined {
    return [...this.sessions.byDigest.values()].findLast((session) => this.isFresh(session))?.origin;
  }

  async load(): Promise<void> {
    await this.context.store.scan("sessions", ([digest], session) => this.sessions.add(digest, session));
  }

  openTo(entrance: Entrance): void {
    this.entrance = entrance;
  }

  async invite(caller: Principal, { secure }: RequestOf<"signIn">): Promise<Answers["signIn"]> {
    if (!this.entrance || caller.isAnonymous)
      throw new UserError({ code: "permission-denied", problem: `${nameOf(caller)} cannot sign in here` });
    const origin = await this.entrance(caller, secure);
    const [code, expiresAtMs] = [newSecret(), this.endFor(caller, CODE_LIFETIME_MS)];
    this.codes.add(digestOf(code), { principal: caller, origin, expiresAtMs });
    return { origin, code, expiresAtMs, name: nameOf(caller), isReadOnly: caller.token?.machine !== undefined };
  }

  /** Uses the code up. */
  open(code: string): { secret: string; session: SessionRecord } {
    const invitation = this.codes.remove(digestOf(code));
    if (!invitation || !this.isFresh(invitation)) {
      const problem = "this sign-in link has been used, or has expired";
      throw new UserError({ code: "bad-code", problem, cure: SIGN_IN_AGAIN });
    }
    const secret = SESSION_PREFIX + newSecret();
    const expiresAtMs = this.endFor(invitation.principal, this.context.settings.sessionLifetimeMs);
    const session = { ...invitation, expiresAtMs };
    const dropped = this.sessions.add(digestOf(secret), session);
    this.save(digestOf(secret), session);
    if (dropped) this.save(dropped, undefined);
    return { secret, session };
  }

  /** Throws unless the session is good, and so is the token that made it. */
  identify(secret: string): SessionRecord {
    const digest = digestOf(secret);
    const session = this.sessions.byDigest.get(digest);
    if (!session || !this.isFresh(session)) {
      const problem = "this session has expired, or was signed out";
      throw new UserError({ code: "session-ended", problem, cure: SIGN_IN_AGAIN });
    }
    if (session.principal.token) this.tokens.requireValid(session.principal.token.id);
    this.sessions.add(digest, session);
    return session;
  }

  close(secret: string): void {
    if (this.sessions.remove(digestOf(secret))) this.save(digestOf(secret), undefined);
  }

  forgetOld(): void {
    for (const [digest, code] of this.codes.byDigest) if (!this.isFresh(code)) this.codes.remove(digest);
    for (const [digest, session] of this.sessions.byDigest)
      if (!this.isFresh(session) && this.sessions.remove(digest)) this.save(digest, undefined);
  }

  private endFor({ token }: Principal, lifetimeMs: number): number {
    const tokenEndMs = token && this.tokens.requireValid(token.id).expiresAtMs;
    return Math.min(this.context.clock.nowMs() + lifetimeMs, tokenEndMs ?? Number.POSITIVE_INFINITY);
  }

  private isFresh({ expiresAtMs }: SessionRecord): boolean {
    return this.context.clock.nowMs() < expiresAtMs;
  }

  private save(digest: string, body: SessionRecord | undefined): void {
    this.context.unitOfWork.save(`session ${digest}`, () => ({ table: "sessions", key: [digest], body }));
  }
}

/** Only digests are kept, so a copy of the store signs nobody in. */
class Grants {
  readonly byDigest = new Map<string, SessionRecord>();
  private readonly byCaller = new Map<string, Set<string>>();

  /** Makes it its caller's newest. Returns the digest of one that had to go for that. */
  add(digest: string, grant: SessionRecord): string | undefined {
    const own = getOrAdd(this.byCaller, nameOf(grant.principal), () => new Set<string>());
    own.delete(digest);
    own.add(digest);
    this.byDigest.set(digest, grant);
    const [oldest] = own.size > MAX_PER_CALLER ? own : [];
    if (oldest) this.remove(oldest);
    return oldest;
  }

  remove(digest: string): SessionRecord | undefined {
    const grant = this.byDigest.get(digest);
    this.byDigest.delete(digest);
    if (grant) this.byCaller.get(nameOf(grant.principal))?.delete(digest);
    return grant;
  }
}

function newSecret(): string {
  return randomBytes(32).toString("base64url");
}

function digestOf(secret: string): string {
  return createHash("sha256").update(secret).digest("base64url");
}
