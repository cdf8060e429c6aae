// A token is a private key and the certificate of the pool's authority. The key never leaves its holder.
import { createHash, createPrivateKey, createPublicKey, type KeyObject, randomBytes, sign, verify } from "node:crypto";
import { UserError } from "../base/errors.ts";
import type { TokenRecord } from "../core/tokens.ts";
import type { Authorization } from "./authorization.ts";
import type { Proof } from "./link.ts";
import type { Principal } from "./principal.ts";
import type { RequestOf } from "./requests.ts";

const SEED_BYTES = 32;
const ID_DIGITS = 12;
const CHECK_DIGITS = 8;
const FORMAT = /^(kuntur1\.[0-9a-f]+\.([\w-]{43})\.([\w-]+))\.([0-9a-f]+)$/;
/** What comes before the seed of an Ed25519 key in PKCS #8 (RFC 8410). */
const PKCS8_PREFIX = Buffer.from("302e020100300506032b657004220420", "hex");

export class TokenKey {
  readonly publicKey: string;
  private readonly privateKey: KeyObject;

  /** `idToken` has the claims of the IDTOKEN that the key is derived from. */
  constructor(
    readonly seed: Buffer = randomBytes(SEED_BYTES),
    private readonly idToken?: string,
  ) {
    this.privateKey = createPrivateKey({ key: Buffer.concat([PKCS8_PREFIX, seed]), format: "der", type: "pkcs8" });
    this.publicKey = createPublicKey(this.privateKey).export({ format: "jwk" }).x ?? "";
  }

  prove(binding: string): Proof {
    const signature = sign(null, Buffer.from(binding), this.privateKey).toString("base64url");
    return { token: tokenIdOf(this.publicKey), signature, idToken: this.idToken };
  }
}

export interface Token {
  readonly key: TokenKey;
  /** As PEM. Its holder talks only to daemons that this authority has certified. */
  readonly authority: string;
}

/** What a daemon asks of its machine's keys about IDTOKENS, by their claims. All throw if no key here fits. */
export interface Issuer {
  /** Shows the holder that this authority is the pool's. */
  proofFor(claims: string, binding: string, authority: string): string;
  /** What it would stand for. That the caller holds it is yet to be proved. */
  recordOf(claims: string): TokenRecord;
  /** Why the configuration shuts it out, if it does. */
  objectionTo(claims: string): string | undefined;
  /** Applies this daemon's own knobs to a holder whom the manager has identified. */
  restrict(holder: Principal, claims: string): Principal;
  /** Whether it is a key, or was made for a machine's levels. */
  isForMachines(claims: string): boolean;
  /** The name that HTCondor makes up for an address under `NO_DNS`, and that a site's lists may count on. */
  namesWithoutDns(address: string): string[];
  fetch(caller: Principal, request: RequestOf<"fetchToken">, authorization: Authorization): string;
}

export function tokenIdOf(publicKey: string): string {
  return digestOf(publicKey, ID_DIGITS);
}

export function isProved({ signature }: Proof, binding: string, publicKey: string): boolean {
  const key = createPublicKey({ key: { kty: "OKP", crv: "Ed25519", x: publicKey }, format: "jwk" });
  return verify(null, Buffer.from(binding), key, Buffer.from(signature, "base64url"));
}

export function formatToken({ key, authority }: Token): string {
  const certificate = Buffer.from(authority.replace(/-----.*-----/g, ""), "base64").toString("base64url");
  const body = `kuntur1.${tokenIdOf(key.publicKey)}.${key.seed.toString("base64url")}.${certificate}`;
  return `${body}.${digestOf(body, CHECK_DIGITS)}`;
}

/** White space is ignored, since mail and terminals fold so long a line. `source` says where the text is from. */
export function parseToken(text: string, source: string, idToken?: string): Token {
  const [, body = "", seed = "", certificate = "", check] = FORMAT.exec(text.replace(/\s/g, "")) ?? [];
  if (check !== digestOf(body, CHECK_DIGITS)) {
    throw new UserError({
      code: "bad-token",
      problem: `${source} is ${text.includes("kuntur1.") ? "cut short or altered" : "not a token of Kuntur's"}`,
      cure: "copy the whole of what `kuntur invite` or `kuntur token create` printed, from kuntur1 on",
    });
  }
  const lines = Buffer.from(certificate, "base64url")
    .toString("base64")
    .replace(/.{1,64}/g, "$&\n");
  return {
    key: new TokenKey(Buffer.from(seed, "base64url"), idToken),
    authority: `-----BEGIN CERTIFICATE-----\n${lines}-----END CERTIFICATE-----\n`,
  };
}

function digestOf(text: string, digits: number): string {
  return createHash("sha256").update(text).digest("hex").slice(0, digits);
}
