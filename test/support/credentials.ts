// A certificate authority, a VOMS server and an OAuth issuer of the tests' own.
import "reflect-metadata";
import { KeyObject, randomBytes, sign, webcrypto } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import * as x509 from "@peculiar/x509";

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const VOMS = "2b06010401be456464";

/** `name` is as in `DC=org, CN=Ana`. Without a signer, it signs itself. */
export async function certify(name, signer, { isAuthority = false, seconds = 7200, extensions = [] } = {}) {
  const keys = await webcrypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
  const certificate = await x509.X509CertificateGenerator.create({
    serialNumber: `01${randomBytes(4).toString("hex")}`,
    subject: name,
    issuer: signer?.name ?? name,
    notBefore: new Date(Date.now() - 3_600_000),
    notAfter: new Date(Date.now() + 1000 * seconds),
    publicKey: keys.publicKey,
    signingKey: (signer?.keys ?? keys).privateKey,
    signingAlgorithm: ALGORITHM,
    extensions: [new x509.BasicConstraintsExtension(isAuthority), ...extensions],
  });
  const key = KeyObject.from(keys.privateKey).export({ type: "pkcs8", format: "pem" }).toString();
  return { name, keys, key, certificate, pem: `${certificate.toString("pem")}\n` };
}

/** The text of a proxy's file. */
export async function proxyOf(user, options = {}) {
  const { pem, key } = await certify(`${user.name}, CN=12345`, user, { seconds: 3600, ...options });
  return pem + key + user.pem;
}

function der(tag, ...parts) {
  const body = Buffer.concat(parts.map((part) => Buffer.from(part)));
  const { length } = body;
  const size = length < 128 ? [length] : length < 256 ? [0x81, length] : [0x82, length >> 8, length & 255];
  return Buffer.concat([Buffer.from([tag, ...size]), body]);
}

/** The extension in which `server` says that `user` is in an organization. */
export function membership(user, server, name, fqans, { seconds = 3600, key = server.key } = {}) {
  const list = (...parts) => der(0x30, ...parts);
  const oid = (hex) => der(6, Buffer.from(hex, "hex"));
  const names = ({ certificate }) => list(der(0xa4, certificate.subjectName.toArrayBuffer()));
  const time = (ms) => der(0x18, `${new Date(Date.now() + ms).toISOString().replace(/\D/g, "").slice(0, 14)}Z`);
  const algorithm = list(oid("2a8648ce3d040302"));
  const groups = list(der(0xa0, der(0x86, `${name}://voms:15000`)), list(...fqans.map((fqan) => der(4, fqan))));
  const body = list(
    der(2, [1]),
    list(der(0xa0, names(user), der(2, Buffer.from(user.certificate.serialNumber, "hex")))),
    der(0xa0, names(server)),
    algorithm,
    der(2, [1]),
    list(time(-7_200_000), time(1000 * seconds)),
    list(list(oid(`${VOMS}04`), der(0x31, groups))),
    list(list(oid(`${VOMS}0a`), der(4, list(list(server.certificate.rawData))))),
  );
  const signed = list(body, algorithm, der(3, [0], sign("sha256", body, key)));
  return new x509.Extension("1.3.6.1.4.1.8005.100.100.5", false, list(list(signed)));
}

/** Takes each refresh token once. `/data` and `/upload` want one of its access tokens, and `/away` redirects to `?to`. */
export async function startIssuer() {
  const refreshTokens = new Set();
  const issuer = {
    url: "",
    lifeSeconds: 3600,
    isDown: false,
    takesUploads: true,
    grants: [],
    /** The path and the Authorization header of each other request. */
    visits: [],
    refreshToken() {
      const token = `refresh-${randomBytes(8).toString("hex")}`;
      refreshTokens.add(token);
      return token;
    },
    stop: () => server.close().closeAllConnections(),
  };
  const server = createServer(async (request, response) => {
    const form = Object.fromEntries(new URLSearchParams(await text(request)));
    const { pathname, searchParams } = new URL(request.url, issuer.url);
    const { authorization = "" } = request.headers;
    const answer = (status, body) => void response.writeHead(status).end(JSON.stringify(body));
    if (pathname !== "/token") {
      issuer.visits.push([pathname, authorization]);
      if (pathname === "/away") return void response.writeHead(302, { location: searchParams.get("to") }).end();
      if (pathname === "/upload" && !issuer.takesUploads) return answer(403, "closed");
      return authorization.startsWith("Bearer access-") ? answer(200, "protected") : answer(401, "who?");
    }
    if (issuer.isDown) return answer(503, {});
    if (form.client_id !== "site" || form.client_secret !== "hush") return answer(401, { error: "invalid_client" });
    if (!refreshTokens.delete(form.refresh_token))
      return answer(400, { error: "invalid_grant", error_description: form.refresh_token });
    const access_token = `access-${issuer.grants.push(form)}`;
    answer(200, { access_token, expires_in: issuer.lifeSeconds, refresh_token: issuer.refreshToken() });
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  issuer.url = `http://127.0.0.1:${server.address().port}`;
  return issuer;
}
