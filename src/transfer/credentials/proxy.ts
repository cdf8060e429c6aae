// Reads an X.509 proxy, and decides what the job's ad may say of it. Site policy trusts those attributes, and anyone can
// make a certificate with any name, so a name counts only if it leads to an authority that the site trusts.
import { createPrivateKey, verify, X509Certificate } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { attempt, UserError } from "../../base/errors.ts";
import type { AdRecord } from "../../languages/classad/index.ts";
import { type Element, parseDer, partOf, partsOf, valueIn } from "./der.ts";

const CERTIFICATE = /-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g;
const MAX_CHAIN = 16;
/** The identifier of RFC 3820's extension, which no user's own certificate has. */
const PROXY_EXTENSION = Buffer.from("06082b0601050507010e", "hex");
const EXTENSIONS_TAG = 0xa3;
/** Below 1.3.6.1.4.1.8005.100.100. */
const VOMS = { fqans: "2b06010401be45646404", assertions: "2b06010401be45646405", signers: "2b06010401be4564640a" };
const DIGESTS: Readonly<Partial<Record<string, string>>> = {
  "2a864886f70d010105": "sha1",
  "2a864886f70d01010b": "sha256",
  "2a864886f70d01010c": "sha384",
  "2a864886f70d01010d": "sha512",
  "2a8648ce3d040302": "sha256",
  "2a8648ce3d040303": "sha384",
  "2a8648ce3d040304": "sha512",
};

export interface Proxy {
  /** The certificates that the user has made, the newest first. */
  readonly delegations: readonly X509Certificate[];
  /** The user's own certificate. */
  readonly identity: X509Certificate;
  /** Whatever else the file has. */
  readonly intermediates: readonly X509Certificate[];
  readonly expiresAtMs: number;
}

/** The folders of the site's certificate authorities and of the VOMS servers that it knows. */
export interface Trust {
  readonly authorities: string;
  readonly vomsServers: string;
}

/** Throws unless the text has a chain, and the key that goes with it. No error quotes the text. */
export function parseProxy(text: string, path: string): Proxy {
  const chain = unlessMalformed(() => certificatesIn(text)) ?? [];
  const key = unlessMalformed(() => createPrivateKey({ key: text, passphrase: "" }));
  const own = chain.findIndex((certificate, index) => !isDelegatedBy(certificate, chain[index + 1]));
  const identity = chain[own];
  if (!identity || !key || !unlessMalformed(() => chain[0]?.checkPrivateKey(key))) {
    const problem = `${path} is not an X.509 proxy: it lacks a certificate, or the key for it without a password`;
    throw new UserError({ code: "bad-credential", problem, cure: "make one with voms-proxy-init" });
  }
  // Tools write a proxy in place, and a running job must not get the first part of one in exchange for its whole one.
  if (identity.raw.includes(PROXY_EXTENSION) || text.lastIndexOf("-----BEGIN") > text.lastIndexOf("-----END")) {
    const problem = `the proxy ${path} is incomplete: it lacks a certificate of its chain`;
    throw new UserError({ code: "bad-credential", problem, cure: "make a new one with voms-proxy-init" });
  }
  const expiresAtMs = Math.min(...chain.map(({ validTo }) => Date.parse(validTo)));
  return { delegations: chain.slice(0, own), identity, intermediates: chain.slice(own + 1), expiresAtMs };
}

/** Without `trust` the proxy is taken at its word. `doubt` says why attributes are left out. */
export function describeProxy(
  proxy: Proxy,
  { trust, readsVoms, nowMs }: { readonly trust?: Trust; readonly readsVoms: boolean; readonly nowMs: number },
): { attributes: AdRecord; doubt?: string } {
  const { identity, intermediates, expiresAtMs } = proxy;
  const attributes: AdRecord = { x509UserProxyExpiration: Math.floor(expiresAtMs / 1000) };
  const authorities = trust ? authoritiesIn(trust.authorities) : [];
  if (trust && (identity.ca || !leadsTo(authorities, identity, intermediates, nowMs)))
    return { attributes, doubt: `its certificate is not from an authority in ${trust.authorities}` };
  const subject = oneLine(identity.subject);
  attributes.x509userproxysubject = subject;
  const email =
    /^emailAddress=(.+)$/m.exec(identity.subject) ?? /(?:^|, )email:([^",]+)/.exec(identity.subjectAltName ?? "");
  if (email?.[1]) attributes.x509UserProxyEmail = email[1];
  const voms = readsVoms ? unlessMalformed(() => assertionIn(proxy)) : undefined;
  if (!voms) return { attributes };
  if (trust && !unlessMalformed(() => isGenuine(voms, identity, trust.vomsServers, authorities, nowMs)))
    return { attributes, doubt: `its VOMS attributes have expired, or are not from a server in ${trust.vomsServers}` };
  const escaped = (text: string): string => text.replaceAll("&", "&amp;").replaceAll(",", "&comma;");
  attributes.x509UserProxyVOName = voms.name;
  attributes.x509UserProxyFirstFQAN = voms.fqans[0] ?? "";
  attributes.x509UserProxyFQAN = [subject, ...voms.fqans].map(escaped).join(",");
  return { attributes };
}

function unlessMalformed<Result>(read: () => Result): Result | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

function certificatesIn(text: string): X509Certificate[] {
  return (text.match(CERTIFICATE) ?? []).slice(0, MAX_CHAIN).map((pem) => new X509Certificate(pem));
}

function isSignedBy(certificate: X509Certificate, signer: X509Certificate): boolean {
  return certificate.issuer === signer.subject && unlessMalformed(() => certificate.verify(signer.publicKey)) === true;
}

function isDelegatedBy(certificate: X509Certificate, signer: X509Certificate | undefined): boolean {
  if (!signer || signer.ca) return false;
  return certificate.subject?.startsWith(`${signer.subject}\nCN=`) && isSignedBy(certificate, signer);
}

/** The form of the Grid's tools, such as `/DC=org/CN=Ana`. */
function oneLine(name: string): string {
  const plain = `/${name.replaceAll("\n", "/").replaceAll(" + ", "+")}`.replace(/\\([,+"\\<>;# ])/g, "$1");
  return Buffer.from(plain)
    .toString("latin1")
    .replace(/[^ -~]/g, (byte) => `\\x${Buffer.from(byte, "latin1").toString("hex").toUpperCase()}`);
}

function textsIn(folder: string, names: RegExp): string[] {
  const found = attempt(() => readdirSync(folder).filter((name) => names.test(name))) ?? [];
  return found.flatMap((name) => attempt(() => readFileSync(join(folder, name), "utf8")) ?? []);
}

/** A site has some hundred of them, and a workflow submits many times a second. */
const parsedAuthorities = new Map<string, X509Certificate[]>();

function authoritiesIn(folder: string): X509Certificate[] {
  return textsIn(folder, /\.(\d+|pem|crt)$/).flatMap((text) => {
    const parsed = parsedAuthorities.get(text) ?? unlessMalformed(() => certificatesIn(text)) ?? [];
    parsedAuthorities.set(text, parsed);
    return parsed;
  });
}

function leadsTo(
  authorities: readonly X509Certificate[],
  certificate: X509Certificate,
  intermediates: readonly X509Certificate[],
  nowMs: number,
): boolean {
  const isCurrent = ({ validTo }: X509Certificate): boolean => Date.parse(validTo) > nowMs;
  const signs = (signer: X509Certificate): boolean => signer.ca && isCurrent(signer) && isSignedBy(certificate, signer);
  if (!isCurrent(certificate)) return false;
  if (authorities.some(signs)) return true;
  const signer = intermediates.find(signs);
  const others = intermediates.filter((other) => other !== signer);
  return signer !== undefined && leadsTo(authorities, signer, others, nowMs);
}

/** What a VOMS server says of a user, as an attribute certificate of RFC 5755. */
interface Assertion {
  /** Of the virtual organization. */
  readonly name: string;
  readonly fqans: readonly string[];
  readonly signed: Element;
}

function assertionIn({ delegations }: Proxy): Assertion | undefined {
  for (const { raw } of delegations) {
    const extensions = partOf(parseDer(raw), 0, -1);
    const assertions = extensions.tag === EXTENSIONS_TAG ? valueIn(partOf(extensions, 0), VOMS.assertions) : undefined;
    if (!assertions) continue;
    const signed = partOf(assertions, 0, 0, 0);
    const membership = valueIn(partOf(signed, 0, 6), VOMS.fqans);
    if (!membership) return undefined;
    const [name = ""] = partOf(membership, 0, 0, 0).contents.toString().split("://");
    return { name, fqans: partsOf(partOf(membership, 0, 1)).map(({ contents }) => contents.toString()), signed };
  }
  return undefined;
}

/** Whether it is current, about this user, and signed by a server that the site lists for that organization. */
function isGenuine(
  { name, fqans, signed }: Assertion,
  user: X509Certificate,
  folder: string,
  authorities: readonly X509Certificate[],
  nowMs: number,
): boolean {
  const body = partOf(signed, 0);
  const signers = valueIn(partOf(body, -1), VOMS.signers);
  const [server, ...intermediates] = (signers ? partsOf(partOf(signers, 0, 0)) : []).map(
    ({ whole }) => new X509Certificate(whole),
  );
  const digest = DIGESTS[partOf(signed, 1, 0).contents.toString("hex")];
  if (!server || !digest || !/^\w[\w.-]*$/.test(name)) return false;
  const listing = `\n${oneLine(server.subject)}\n${oneLine(server.issuer)}\n`;
  const isListed = (text: string): boolean => `\n${text}\n`.replace(/\s*\n\s*/g, "\n").includes(listing);
  const endsAt = partOf(body, 5, 1).contents.toString();
  const userPart = (index: number): Buffer => partOf(parseDer(user.raw), 0, index).whole;
  const holderName = partOf(body, 1, 0, 0, 0, 0).whole;
  return (
    endsAt > new Date(nowMs).toISOString().replace(/\D/g, "") &&
    fqans.every((fqan) => `${fqan}/`.startsWith(`/${name}/`)) &&
    partOf(body, 1, 0, 1).whole.equals(userPart(1)) &&
    // The standard has the issuer of the user's certificate there, and most servers write its subject.
    (holderName.equals(userPart(3)) || holderName.equals(userPart(5))) &&
    textsIn(join(folder, name), /\.lsc$/).some(isListed) &&
    leadsTo(authorities, server, intermediates, nowMs) &&
    verify(digest, body.whole, server.publicKey, partOf(signed, 2).contents.subarray(1))
  );
}
