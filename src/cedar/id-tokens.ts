// The method IDTOKENS, in which each end shows the other that it knows a token's signature.
import { createHmac, randomBytes, timingSafeEqual } from "node:crypto";
import { UserError } from "../base/errors.ts";
import { POOL_PASSWORD_USER } from "../core/tokens.ts";
import { encodeBytes } from "../languages/classad/index.ts";
import type { IdTokenIssuer } from "../net/id-token-issuer.ts";
import { badIdToken, claimsOfKey, derive, readClaims } from "../protocol/id-token.ts";
import type { Channel } from "./channel.ts";

const NONCE_BYTES = 256;
const [OK, FAILED] = [0, -1];
/** A client that holds a signing key makes itself a token of this lifetime for each connection. */
const SELF_MADE_MS = 60_000;

/** The protocol's fixed salt. */
const SEED = Buffer.from(
  "3e4a502047d5f4e5dc7c69bb5210cbb6167add8084f7dd9ef3ad2cca71d283dd114a4fbb7b1ee90adfa862c44304de5473a3172f" +
    "735c2cbb6e775b5d40d39face873182523f9252b623be0d4b167a3a8040cacfee9ee3da02c0abbf4d9d8b11f89004c943923ce5d" +
    "9508bb3f04bc66a3fa20a13a416c5e6f4e0d3187d45fc78335c5e485db2c5a3717970cc26e7b6b9d1965b47a67df77a31f22f08a" +
    "6c0ba57097a21a9ca7c60424f72739ab5cb915a4185bd109828e35e42108ab851c08a3dffde0e3b06f3d3938cdad6df6ef9a6f6d" +
    "c2cb74f0228512eb7a3d6823010684b015c12ac3014c4f9f938e384dad1e3bd745ff8c141fd70b465ba8af5d1b98b4b1",
  "hex",
);

/** Returns the claims that the client has proved to be its own. If it throws a `UserError`, another method may follow. */
export async function byIdToken(channel: Channel, issuer: IdTokenIssuer): Promise<string> {
  const hello = await channel.receive();
  const [status, , name, claims, theirs] = [
    hello.integer(),
    hello.integer(),
    hello.string(),
    hello.string(),
    hello.block(),
  ];
  let key: Buffer;
  try {
    if (status !== OK || theirs.length !== NONCE_BYTES)
      throw badIdToken("the client has no IDTOKEN of this pool", "get one with condor_token_fetch");
    // This refuses a key's name, which is no token.
    const { expiresAtMs = Number.POSITIVE_INFINITY } = readClaims(claims);
    key = derive(issuer.secretOf(claims), Buffer.concat([SEED, Buffer.from(claims)]), "master ka");
    const objection = Date.now() < expiresAtMs ? issuer.objectionTo(claims) : "has expired";
    if (objection) throw badIdToken(`the IDTOKEN ${objection}`);
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    await channel.send(FAILED, 0, "", 0, "", 0, 0, 0);
    await channel.receive();
    throw error;
  }
  const macOf = (text: string, ...nonces: Buffer[]): Buffer =>
    createHmac("sha1", key)
      .update(encodeBytes(`${text}\0`))
      .update(Buffer.concat(nonces))
      .digest();
  const ours = randomBytes(NONCE_BYTES);
  const sized = (text: string): [number, string] => [encodeBytes(text).length, text];
  const proof = macOf(`${name} ${POOL_PASSWORD_USER}`, theirs, ours);
  await channel.send(OK, ...sized(name), ...sized(POOL_PASSWORD_USER), theirs, ours, proof);

  const reply = await channel.receive();
  const [verdict, , , , given] = [reply.integer(), reply.integer(), reply.string(), reply.block(), reply.block()];
  const expected = macOf(name, ours);
  if (verdict !== OK || given.length !== expected.length || !timingSafeEqual(given, expected))
    throw badIdToken("the IDTOKEN was signed with another key, or has been altered");
  return asKeyIfSelfMade(claims);
}

/** The pool then has one record for all who hold the key, and a session outlasts the minute. */
function asKeyIfSelfMade(text: string): string {
  const { subject, limits, keyName, parent, issuedAtMs = 0, expiresAtMs = Number.POSITIVE_INFINITY } = readClaims(text);
  const isSelfMade = subject === POOL_PASSWORD_USER && !parent && expiresAtMs - issuedAtMs <= SELF_MADE_MS + 1000;
  return isSelfMade && limits.length === 0 ? claimsOfKey(keyName) : text;
}
