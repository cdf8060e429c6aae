import { UserError } from "../base/errors.ts";
import { fitsPattern } from "../base/names.ts";
import { isMachineScope, POOL_PASSWORD_USER, SCOPES, type Scope, type TokenRecord } from "../core/tokens.ts";
import { ClassAd, evaluate, toNumber } from "../languages/classad/index.ts";
import type { Config } from "../languages/config/index.ts";
import { type Authorization, methodsFor } from "../protocol/authorization.ts";
import {
  badIdToken,
  type Claims,
  keyNamedBy,
  makeIdToken,
  managersProofOf,
  readClaims,
  signatureOf,
  tokenKeyOf,
} from "../protocol/id-token.ts";
import type { Principal } from "../protocol/principal.ts";
import type { RequestOf } from "../protocol/requests.ts";
import { type Issuer, tokenIdOf } from "../protocol/token.ts";
import { hasSecrets, POOL_KEY, POOL_PASSWORD, readSharedKey, readSigningKey, trustDomainOf } from "./id-token-files.ts";

/** Judges and makes IDTOKENS by one daemon's keys and knobs. It reads the keys each time, so a changed key holds at once. */
export class IdTokenIssuer implements Issuer {
  constructor(private readonly config: () => Config) {}

  get hasSecrets(): boolean {
    return hasSecrets(this.config());
  }

  /** The secret that the holder of these claims must know. */
  secretOf(text: string): Buffer {
    const keyName = keyNamedBy(text);
    if (keyName !== undefined) return readSharedKey(this.config(), keyName).secret;
    const claims = readClaims(text);
    const own = trustDomainOf(this.config());
    if (claims.issuer !== own)
      throw badIdToken(`the IDTOKEN is from ${JSON.stringify(claims.issuer)}, and TRUST_DOMAIN is ${own}`);
    return signatureOf(claims, readSigningKey(this.config(), claims.keyName));
  }

  proofFor(text: string, binding: string, authority: string): string {
    return managersProofOf(this.secretOf(text), binding, authority);
  }

  recordOf(text: string): TokenRecord {
    const config = this.config();
    const secret = this.secretOf(text);
    const { publicKey } = tokenKeyOf({ claims: text, secret });
    const claims = keyNamedBy(text) === undefined ? readClaims(text) : undefined;
    const methods = claims ? ["IDTOKENS"] : this.methodsOfKey(text, secret);
    const { limits = [] } = claims ?? {};
    // HTCondor's NEGOTIATOR implies READ, and has no other use here.
    const wanted = limits.map((level) => (level === "NEGOTIATOR" ? "READ" : level));
    const limited = SCOPES.filter((scope) => wanted.length === 0 || wanted.includes(scope));
    if (limited.length === 0)
      throw badIdToken(`the IDTOKEN is limited to ${limits.join(", ")}, which allows nothing here`);
    const scopes = this.acceptedOf(limited, methods);
    const subject = claims?.subject ?? POOL_PASSWORD_USER;
    const jti = claims?.payload.jti;
    const at = subject.lastIndexOf("@");
    const [account, domain] =
      at < 0 ? [subject, config.string("UID_DOMAIN")] : [subject.slice(0, at), subject.slice(at + 1)];
    return {
      id: tokenIdOf(publicKey),
      publicKey,
      holder: { kind: "user", account, domain },
      scopes,
      note: claims ? `IDTOKEN ${typeof jti === "string" ? jti.slice(0, 64) : ""}`.trim() : "the pool password or a key",
      issuedBy: trustDomainOf(config),
      issuedAtMs: claims?.issuedAtMs ?? Date.now(),
      expiresAtMs: claims?.expiresAtMs,
      parent: claims?.parent,
      idToken: text,
    };
  }

  /** The pool password is a signing key too, unless the site keeps them in different files. */
  private methodsOfKey(text: string, secret: Buffer): string[] {
    const isAlso = (name: string): boolean => {
      try {
        return readSharedKey(this.config(), name).secret.equals(secret);
      } catch {
        return false;
      }
    };
    const isPassword = isAlso(POOL_PASSWORD);
    const isKey = keyNamedBy(text) !== POOL_PASSWORD || isAlso(POOL_KEY);
    return [...(isPassword ? ["PASSWORD"] : []), ...(isKey ? ["IDTOKENS"] : [])];
  }

  objectionTo(text: string): string | undefined {
    if (keyNamedBy(text) !== undefined) return undefined;
    const config = this.config();
    const claims = readClaims(text);
    const { issuedAtMs, validFromMs = 0 } = claims;
    const maxAgeSeconds = config.integer("SEC_TOKEN_MAX_AGE", -1);
    if (Date.now() < validFromMs) return `is not valid before ${new Date(validFromMs).toISOString()}`;
    if (maxAgeSeconds > 0 && issuedAtMs !== undefined && Date.now() - issuedAtMs > 1000 * maxAgeSeconds)
      return "is older than SEC_TOKEN_MAX_AGE allows";
    const test = config.expr("SEC_TOKEN_REVOCATION_EXPR") ?? config.expr("SEC_TOKEN_BLACKLIST_EXPR");
    // As in HTCondor, a test that has no answer revokes.
    return test && toNumber(evaluate(test, adOf(claims))) !== 0 ? "is revoked by SEC_TOKEN_REVOCATION_EXPR" : undefined;
  }

  restrict(holder: Principal, text: string): Principal {
    const objection = this.objectionTo(text);
    if (objection) throw badIdToken(`the IDTOKEN ${objection}`);
    const methods = keyNamedBy(text) === undefined ? ["IDTOKENS"] : ["PASSWORD", "IDTOKENS"];
    const scopes = this.acceptedOf(holder.token?.scopes ?? [], methods);
    return { ...holder, token: holder.token && { ...holder.token, scopes } };
  }

  private acceptedOf(scopes: readonly Scope[], methods: readonly string[]): Scope[] {
    const config = this.config();
    const accepted = scopes.filter((scope) => methodsFor(config, scope).some((method) => methods.includes(method)));
    if (accepted.length > 0) return accepted;
    const cure = `add ${methods[0]} to SEC_DEFAULT_AUTHENTICATION_METHODS on ${config.string("FULL_HOSTNAME")}`;
    throw badIdToken(`${methods[0]} is not among the daemon's methods of authentication`, cure);
  }

  isForMachines(text: string): boolean {
    return keyNamedBy(text) !== undefined || readClaims(text).limits.some(isMachineScope);
  }

  namesWithoutDns(address: string): string[] {
    const domain = this.config().boolean("NO_DNS") && this.config().get("DEFAULT_DOMAIN_NAME");
    return domain ? [`${address.replace(/[.:]/g, "-")}.${domain}`] : [];
  }

  /** It can do no more than the caller can, and ends no later than the caller's own token. */
  fetch(caller: Principal, request: RequestOf<"fetchToken">, authorization: Authorization): string {
    const config = this.config();
    const { token, account, domain = config.string("UID_DOMAIN") } = caller;
    const refusal = (problem: string, cure = "ask the pool's administrator for one"): UserError =>
      new UserError({ code: "permission-denied", problem, cure });
    if (!config.boolean("SEC_ENABLE_TOKEN_FETCH")) throw refusal("Token fetch disabled.");
    if (caller.isAnonymous || token?.machine !== undefined)
      throw refusal("only a caller who has shown who it is can fetch a token", "run this on the daemon's own machine");
    const { keyName = config.string("SEC_TOKEN_ISSUER_KEY") } = request;
    const allowed = config.list("SEC_TOKEN_FETCH_ALLOWED_SIGNING_KEYS");
    if (request.keyName !== undefined && !allowed.some((pattern) => fitsPattern(pattern, keyName)))
      throw refusal("Server will not sign with requested key.");

    const own: readonly string[] = token && token.scopes.length < SCOPES.length ? token.scopes : [];
    const asked = request.limits.length > 0 ? request.limits.map((level) => level.toUpperCase()) : own;
    // A limit to a machine's levels shows that the token was meant for one, so users cannot give themselves that.
    const limits = asked.filter(
      (level) =>
        (own.length === 0 || own.includes(level) || level === "READ") &&
        (!isMachineScope(level) || authorization.namesAsMachine({ ...caller, domain }, level)),
    );
    if (asked.length > 0 && limits.length === 0) throw refusal("Session doesn't allow requested authorization levels.");
    const longest = config.integer("SEC_ISSUED_TOKEN_EXPIRATION", -1);
    const seconds = Math.min(
      request.lifetimeSeconds ?? Number.POSITIVE_INFINITY,
      longest > 0 ? longest : Number.POSITIVE_INFINITY,
      Math.floor(((token?.expiresAtMs ?? Number.POSITIVE_INFINITY) - Date.now()) / 1000),
    );
    const grant = {
      keyName,
      issuer: trustDomainOf(config),
      subject: `${account}@${domain}`,
      limits,
      lifetimeSeconds: Number.isFinite(seconds) ? seconds : undefined,
      parent: token?.isUnlisted ? undefined : token?.id,
    };
    return makeIdToken(grant, readSigningKey(config, keyName), Date.now());
  }
}

function adOf({ payload }: Claims): ClassAd {
  const isScalar = (entry: [string, unknown]): entry is [string, string | number | boolean] =>
    entry[0] !== "" && ["string", "number", "boolean"].includes(typeof entry[1]);
  return ClassAd.fromRecord(Object.fromEntries(Object.entries(payload).filter(isScalar)));
}
