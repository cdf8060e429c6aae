/**
 * HTCondor's IDTOKENS. One is a JWT whose signature is a secret that its holder shares with whoever has the signing key.
 * Only its claims, the text before the signature, ever travel. The pool password is such a secret too, and has the name
 * of its key in place of claims.
 *
 * Both ends derive a token of Kuntur's from the secret. The holder trusts the manager's authority once the manager has
 * shown, on that very connection, that it knows the secret. From then on the holder is a caller like any other.
 */
import { createHmac, hkdfSync, randomBytes } from "node:crypto";
import { UserError } from "../base/errors.ts";
import { TokenKey } from "./token.ts";

export const MAX_CLAIMS_LENGTH = 4096;
const LIMIT_PREFIX = "condor:/";
const KEY_PREFIX = "key:";
const DIGESTS = new Map([256, 384, 512].map((bits) => [`HS${bits}`, `sha${bits}`]));

/** What a caller shows, and the secret that goes with it. */
export interface Credential {
  readonly claims: string;
  readonly secret: Buffer;
}

export interface Claims {
  readonly text: string;
  readonly digest: string;
  readonly keyName: string;
  readonly issuer: string;
  readonly subject: string;
  /** The access levels that it is limited to. None means no limit. */
  readonly limits: readonly string[];
  readonly issuedAtMs?: number;
  readonly validFromMs?: number;
  readonly expiresAtMs?: number;
  /** The id of the token with which it was fetched. */
  readonly parent?: string;
  readonly payload: Readonly<Record<string, unknown>>;
}

export function badIdToken(problem: string, cure = "ask the pool's administrator for a new one"): UserError {
  return new UserError({ code: "bad-token", problem, cure });
}

/** The claims of one who holds a signing key itself. The pool password has the empty name. */
export function claimsOfKey(name: string): string {
  return KEY_PREFIX + name;
}

export function keyNamedBy(claims: string): string | undefined {
  return claims.startsWith(KEY_PREFIX) ? claims.slice(KEY_PREFIX.length) : undefined;
}

/** Nothing, unless the line has the three parts of a JWT. */
export function splitIdToken(line: string): Credential | undefined {
  const [, claims, signature] = /^([\w-]+\.[\w-]+)\.([\w-]+)=*$/.exec(line) ?? [];
  return claims && signature ? { claims, secret: Buffer.from(signature, "base64url") } : undefined;
}

export function decodeParts(claims: string): string[] {
  return claims.split(".").map((part) => Buffer.from(part, "base64url").toString());
}

export function readClaims(text: string): Claims {
  const [header = {}, payload = {}, ...more] = decodeParts(text).map(objectIn);
  const { alg, kid: keyName } = header;
  const { iss: issuer, sub: subject, scope = "", kuntur_parent: parent } = payload;
  const digest = DIGESTS.get(String(alg));
  if (!digest || typeof keyName !== "string" || !keyName || more.length > 0 || text.length > MAX_CLAIMS_LENGTH)
    throw badIdToken("the token is not one of HTCondor's IDTOKENS");
  if (typeof issuer !== "string" || typeof scope !== "string" || typeof subject !== "string" || payload.cap)
    throw badIdToken("the IDTOKEN names no issuer or no identity");
  if (!isIdentity(subject)) throw badIdToken(`the IDTOKEN's identity, ${JSON.stringify(subject)}, is not USER@DOMAIN`);
  const timeIn = (claim: string): number | undefined => {
    const seconds = payload[claim];
    if (seconds === undefined) return undefined;
    if (typeof seconds === "number" && Math.abs(seconds) < 1e12) return 1000 * seconds;
    throw badIdToken(`the IDTOKEN's ${claim} is not a time`);
  };
  return {
    text,
    digest,
    keyName,
    issuer,
    subject,
    limits: scope
      .split(/[\s,]+/)
      .flatMap((item) => (item.startsWith(LIMIT_PREFIX) ? item.slice(LIMIT_PREFIX.length).toUpperCase() : [])),
    issuedAtMs: timeIn("iat"),
    validFromMs: timeIn("nbf"),
    expiresAtMs: timeIn("exp"),
    parent: typeof parent === "string" ? parent : undefined,
    payload,
  };
}

export function isIdentity(text: string): boolean {
  return text.length <= 256 && /^[\p{L}\p{N}_][\p{L}\p{N}_.$+-]*(@[^\s\p{C}/*,"\\]+)?$/u.test(text);
}

function objectIn(json: string): Record<string, unknown> {
  try {
    return Object(JSON.parse(json));
  } catch {
    return {};
  }
}

export function signatureOf({ text, digest }: Pick<Claims, "text" | "digest">, signingKey: Buffer): Buffer {
  return createHmac(digest, derive(signingKey, "htcondor", "master jwt"))
    .update(text)
    .digest();
}

export interface IdTokenGrant extends Pick<Claims, "keyName" | "issuer" | "subject" | "limits" | "parent"> {
  /** Without one, it never expires. */
  readonly lifetimeSeconds?: number;
}

export function makeIdToken(grant: IdTokenGrant, signingKey: Buffer, nowMs: number): string {
  const iat = Math.floor(nowMs / 1000);
  const payload = {
    exp: grant.lifetimeSeconds === undefined ? undefined : iat + grant.lifetimeSeconds,
    iat,
    iss: grant.issuer,
    jti: randomBytes(16).toString("hex"),
    kuntur_parent: grant.parent,
    scope: grant.limits.map((level) => LIMIT_PREFIX + level).join(" ") || undefined,
    sub: grant.subject,
  };
  const text = [{ alg: "HS256", kid: grant.keyName }, payload]
    .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
    .join(".");
  return `${text}.${signatureOf({ text, digest: "sha256" }, signingKey).toString("base64url")}`;
}

export function tokenKeyOf({ claims, secret }: Credential): TokenKey {
  return new TokenKey(derive(secret, "kuntur", "token key"), claims);
}

/** Says that this authority is the pool's. A go-between has another binding with each end, and so cannot pass it on. */
export function managersProofOf(secret: Buffer, binding: string, authority: string): string {
  const key = derive(secret, "kuntur", "manager's proof");
  return createHmac("sha256", key).update(`${binding}\n${authority}`).digest("base64url");
}

/** What a machine's further IDTOKENS sign as it joins. Their word is of use only to the holder of this key. */
export function cosponsorsBindingOf(publicKey: string): string {
  return `cosponsor of ${publicKey}`;
}

export function derive(secret: Buffer, salt: string | Buffer, purpose: string): Buffer {
  return Buffer.from(hkdfSync("sha256", secret, salt, purpose, 32));
}
