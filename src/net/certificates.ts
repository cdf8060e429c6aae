import "reflect-metadata";
import { createPrivateKey, KeyObject, webcrypto } from "node:crypto";
import { isIP } from "node:net";
import * as x509 from "@peculiar/x509";
import type { KeyAndCertificate } from "../core/tokens.ts";

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
/** Trust ends when a token is revoked, not on a date, so no machine's clock and no forgotten renewal stops a pool. */
const VALIDITY = { notBefore: new Date(0), notAfter: new Date("9999-12-31T23:59:59Z") };

/** It is kept small, since every token carries its certificate. */
export async function createAuthority(): Promise<KeyAndCertificate> {
  const keys = await newKeys();
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    name: [{ CN: ["Kuntur"] }],
    keys,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
      await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
    ],
    ...VALIDITY,
  });
  return asPem(keys, certificate);
}

/** A fresh key for one listener, which keeps it in memory alone. Only clients of HTTPS look at `hosts`. */
export async function certify(
  authority: KeyAndCertificate,
  subject: string,
  hosts: readonly string[] = [],
): Promise<KeyAndCertificate> {
  const keys = await newKeys();
  const authorityKey = createPrivateKey(authority.key).export({ type: "pkcs8", format: "der" });
  const issuer = new x509.X509Certificate(authority.certificate);
  const names = hosts.map((value) => ({ type: isIP(value) ? ("ip" as const) : ("dns" as const), value }));
  const certificate = await x509.X509CertificateGenerator.create({
    subject: new x509.Name([{ CN: [{ utf8String: subject }] }]),
    issuer: issuer.subjectName,
    publicKey: keys.publicKey,
    signingKey: await webcrypto.subtle.importKey("pkcs8", authorityKey, ALGORITHM, false, ["sign"]),
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(false, undefined, true),
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
      await x509.AuthorityKeyIdentifierExtension.create(issuer.publicKey),
      ...(names.length > 0 ? [new x509.SubjectAlternativeNameExtension(names)] : []),
    ],
    ...VALIDITY,
  });
  return asPem(keys, certificate);
}

function newKeys(): Promise<webcrypto.CryptoKeyPair> {
  return webcrypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
}

function asPem({ privateKey }: webcrypto.CryptoKeyPair, certificate: x509.X509Certificate): KeyAndCertificate {
  const key = KeyObject.from(privateKey).export({ type: "pkcs8", format: "pem" }).toString();
  return { key, certificate: certificate.toString("pem") };
}
