import "reflect-metadata";
import { createPrivateKey, KeyObject, webcrypto, X509Certificate } from "node:crypto";
import { isIP } from "node:net";
import * as x509 from "@peculiar/x509";
import type { AuthorityRecord, KeyAndCertificate } from "../core/tokens.ts";

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
/** Trust ends when a token is revoked, not on a date, so no machine's clock and no forgotten renewal stops a pool. */
const VALIDITY = { notBefore: new Date(0), notAfter: new Date("9999-12-31T23:59:59Z") };

/** How many rotations a token can miss, within the length of chain that TLS clients accept. */
const MAX_CHAIN = 50;

/**
 * It is kept small, since every token carries its certificate. If it succeeds another, that one certifies its key too. Both
 * have the same name, so this does not count towards the length of path that an authority allows (RFC 5280, 6.1).
 */
export async function createAuthority(previous?: AuthorityRecord): Promise<AuthorityRecord> {
  const keys = await newKeys();
  const name = [{ CN: ["Kuntur"] }];
  const extensions = [
    new x509.BasicConstraintsExtension(true, 0, true),
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
    await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
  ];
  const terms = { name, keys, signingAlgorithm: ALGORITHM, extensions, ...VALIDITY };
  const own = asPem(keys, await x509.X509CertificateGenerator.createSelfSigned(terms));
  if (!previous) return own;
  const link = await signedBy(previous, name, keys, extensions);
  return { ...own, chain: [link.toString("pem"), ...(previous.chain ?? [])].slice(0, MAX_CHAIN) };
}

/** A fresh key for one listener, which keeps it in memory alone. Only clients of HTTPS look at `hosts`. */
export async function certify(
  authority: AuthorityRecord,
  subject: string,
  hosts: readonly string[] = [],
): Promise<KeyAndCertificate> {
  const keys = await newKeys();
  const names = hosts.map((value) => ({ type: isIP(value) ? ("ip" as const) : ("dns" as const), value }));
  const signed = await signedBy(authority, new x509.Name([{ CN: [{ utf8String: subject }] }]), keys, [
    new x509.BasicConstraintsExtension(false, undefined, true),
    new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
    ...(names.length > 0 ? [new x509.SubjectAlternativeNameExtension(names)] : []),
  ]);
  const { key, certificate } = asPem(keys, signed);
  return { key, certificate: [certificate, ...(authority.chain ?? [])].join("\n") };
}

async function signedBy(
  authority: KeyAndCertificate,
  subject: x509.X509CertificateCreateParamsName,
  { publicKey }: webcrypto.CryptoKeyPair,
  extensions: readonly x509.Extension[],
): Promise<x509.X509Certificate> {
  const authorityKey = createPrivateKey(authority.key).export({ type: "pkcs8", format: "der" });
  const issuer = new x509.X509Certificate(authority.certificate);
  return x509.X509CertificateGenerator.create({
    subject,
    issuer: issuer.subjectName,
    publicKey,
    signingKey: await webcrypto.subtle.importKey("pkcs8", authorityKey, ALGORITHM, false, ["sign"]),
    signingAlgorithm: ALGORITHM,
    extensions: [...extensions, await x509.AuthorityKeyIdentifierExtension.create(issuer.publicKey)],
    ...VALIDITY,
  });
}

function newKeys(): Promise<webcrypto.CryptoKeyPair> {
  return webcrypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
}

function asPem({ privateKey }: webcrypto.CryptoKeyPair, certificate: x509.X509Certificate): KeyAndCertificate {
  const key = KeyObject.from(privateKey).export({ type: "pkcs8", format: "pem" }).toString();
  return { key, certificate: certificate.toString("pem") };
}

/** The receiver's half of the delegation of an X.509 proxy. `assemble` makes a proxy's file of the answer's certificates. */
export async function requestProxy(): Promise<{ request: Buffer; assemble: (certificates: Buffer) => string }> {
  const rsa = {
    name: "RSASSA-PKCS1-v1_5",
    hash: "SHA-256",
    modulusLength: 2048,
    publicExponent: Uint8Array.of(1, 0, 1),
  };
  const keys = await webcrypto.subtle.generateKey(rsa, true, ["sign", "verify"]);
  const { rawData } = await x509.Pkcs10CertificateRequestGenerator.create({ keys, signingAlgorithm: rsa });
  const key = KeyObject.from(keys.privateKey);
  return {
    request: Buffer.from(rawData),
    assemble(certificates) {
      const chain = [new X509Certificate(certificates)];
      for (let at = chain[0]?.raw.length ?? 0; at < certificates.length; at += chain.at(-1)?.raw.length ?? 0)
        chain.push(new X509Certificate(certificates.subarray(at)));
      return [chain[0], key.export({ type: "pkcs1", format: "pem" }), ...chain.slice(1)].join("");
    },
  };
}
