import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import "reflect-metadata";
import { Extension } from "@peculiar/x509";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { configFromText } from "../../src/languages/config/index.ts";
import { describeProxy, parseProxy } from "../../src/transfer/credentials/proxy.ts";
import { TokenStore } from "../../src/transfer/credentials/token-store.ts";
import { moveUrls } from "../../src/transfer/urls/built-in.ts";
import { certify, membership, proxyOf, startIssuer } from "../support/credentials.ts";
import { until } from "../support/pool.ts";

const home = mkdtempSync(`${tmpdir()}/kuntur-test-`);
/** The same server, by an address that does not look like loopback. */
const asIfFar = ({ url }) => url.replace("127.0.0.1", "[::ffff:7f00:1]");
afterAll(() => rmSync(home, { recursive: true }));

describe("what the ad says of a proxy", () => {
  const trust = { authorities: `${home}/certificates`, vomsServers: `${home}/vomsdir` };
  const FQANS = ["/cms/Role=production", "/cms/de"];
  const attributesOf = (text) =>
    describeProxy(parseProxy(text, "proxy"), { trust, readsVoms: true, nowMs: Date.now() }).attributes;
  let authority, ana, server;
  beforeAll(async () => {
    authority = await certify("DC=org, CN=CA", undefined, { isAuthority: true });
    ana = await certify("DC=org, O=A\\, B, CN=Ana, E=ana@example.org", authority);
    server = await certify("DC=org, CN=voms", authority);
    mkdirSync(trust.authorities);
    mkdirSync(`${trust.vomsServers}/cms`, { recursive: true });
    writeFileSync(`${trust.authorities}/12345678.0`, authority.pem);
    writeFileSync(`${trust.vomsServers}/cms/voms.lsc`, "/DC=org/CN=voms\r\n/DC=org/CN=CA");
  });

  test("a genuine one gives all of HTCondor's attributes", async () => {
    expect(attributesOf(await proxyOf(ana, { extensions: [membership(ana, server, "cms", FQANS)] }))).toEqual({
      x509UserProxyExpiration: expect.closeTo(Date.now() / 1000 + 3600, -3),
      x509userproxysubject: "/DC=org/O=A, B/CN=Ana/emailAddress=ana@example.org",
      x509UserProxyEmail: "ana@example.org",
      x509UserProxyVOName: "cms",
      x509UserProxyFirstFQAN: FQANS[0],
      x509UserProxyFQAN: `/DC=org/O=A&comma; B/CN=Ana/emailAddress=ana@example.org,${FQANS.join()}`,
    });
  });

  test("an authority in between counts", async () => {
    const between = await certify("DC=org, CN=Sub", authority, { isAuthority: true });
    const text = (await proxyOf(await certify("CN=Bo", between))) + between.pem;
    expect(attributesOf(text).x509userproxysubject).toBe("/CN=Bo");
  });

  test.each([
    ["signs itself", () => certify(ana.name)],
    ["has an authority of the same name", async () => certify(ana.name, await certify(authority.name))],
    ["is signed by another user", () => certify("DC=org, CN=Boss", ana)],
  ])("a certificate that %s gives no name", async (_how, make) => {
    expect(Object.keys(attributesOf((await proxyOf(await make())) + ana.pem))).toEqual(["x509UserProxyExpiration"]);
  });

  test.each([
    ["is signed by the user", () => membership(ana, ana, "cms", FQANS)],
    ["has a wrong signature", () => membership(ana, server, "cms", FQANS, { key: ana.key })],
    [
      "has a server of the same name",
      async () => membership(ana, await certify(server.name, await certify(authority.name)), "cms", FQANS),
    ],
    ["is another user's", async () => membership(await certify("CN=Bo", authority), server, "cms", FQANS)],
    ["is from another organization's server", () => membership(ana, server, "atlas", ["/atlas"])],
    ["names another organization's groups", () => membership(ana, server, "cms", ["/atlas"])],
    ["has expired", () => membership(ana, server, "cms", FQANS, { seconds: -60 })],
  ])("a membership that %s is left out", async (_how, make) => {
    const attributes = attributesOf(await proxyOf(ana, { extensions: [await make()] }));
    expect([attributes.x509UserProxyEmail, attributes.x509UserProxyVOName]).toEqual(["ana@example.org", undefined]);
  });

  test("one that is still being written is refused", async () => {
    const extensions = [new Extension("1.3.6.1.5.5.7.1.14", true, Buffer.from("300c300a06082b06010505071501", "hex"))];
    const whole = await proxyOf(ana, { extensions });
    expect(attributesOf(whole).x509UserProxyEmail).toBe("ana@example.org");
    for (const text of [whole.slice(0, -ana.pem.length), whole + authority.pem.slice(0, 200)])
      expect(() => parseProxy(text, "file")).toThrow("the proxy file is incomplete");
  });

  test("somebody's certificate without its key is no proxy", () => {
    for (const text of [ana.pem, ana.pem + server.key, ana.key, "nonsense"])
      expect(() => parseProxy(text, "file")).toThrow("file is not an X.509 proxy");
  });
});

describe("stored tokens", () => {
  const BOX = { service: "box" };
  let count = 0;
  async function open() {
    const issuer = await startIssuer();
    onTestFinished(issuer.stop);
    const folder = `${home}/store${count++}`;
    writeFileSync(`${home}/secret`, "hush\n");
    const config = configFromText(`SEC_CREDENTIAL_DIRECTORY_OAUTH = ${folder}\nBOX_TOKEN_URL = ${issuer.url}/token
      BOX_CLIENT_ID = site\nBOX_CLIENT_SECRET_FILE = ${home}/secret\nLOCAL_CREDMON_PROVIDER_NAME = site\nTRUSTED_VAULT_HOSTS = vault\nFAR_TOKEN_URL = ${asIfFar(issuer)}/token`);
    const store = new TokenStore(() => config, { info() {}, warn() {}, error() {} });
    const age = (seconds) => utimesSync(`${folder}/ana/box.use`, 0, Date.now() / 1000 - seconds);
    const token = async (name = BOX) => JSON.parse((await store.accessToken("ana", name)).text);
    return { issuer, store, folder, age, token };
  }

  test("a refresh token is spent once for many jobs, and its successor is kept", async () => {
    const { issuer, store, folder, age, token } = await open();
    await store.add(
      "ana",
      BOX,
      `\uFEFF${issuer.refreshToken()}\r\n`,
      { scopes: "read:/a,write:/b", audience: "se" },
      false,
    );
    for (const access_token of ["access-2", "access-3"]) {
      age(3000);
      expect(await Promise.all([token(), token(), token()])).toEqual(Array(3).fill({ access_token, expires_in: 3600 }));
    }
    expect(issuer.grants.at(-1)).toMatchObject({ scope: "read:/a write:/b", audience: "se" });
    const modes = ["", "/ana", "/ana/box.top", "/ana/box.use"].map((name) => statSync(folder + name).mode & 0o777);
    expect(modes).toEqual([0o700, 0o700, 0o600, 0o600]);
  });

  test("while the issuer is down, the last token serves until it expires", async () => {
    const { issuer, store, age, token } = await open();
    await store.add("ana", BOX, issuer.refreshToken(), {}, false);
    issuer.isDown = true;
    age(3000);
    expect((await token()).access_token).toBe("access-1");
    age(4000);
    await expect(token()).rejects.toThrow("the issuer of box gave no token (503)");
  });

  test("a refused one replaces nothing, and is not quoted", async () => {
    const { issuer, store, token } = await open();
    await store.add("ana", BOX, issuer.refreshToken(), {}, false);
    const error = await store.add("ana", BOX, "stale-secret", {}, false).catch((error) => error);
    expect(error.complaint.problem).toBe("the issuer of box gave no token (400 invalid_grant)");
    expect((await token()).access_token).toBe("access-1");
  });

  test("no refresh token reaches a job or an issuer that the user names", async () => {
    const { issuer, store, folder, token } = await open();
    const own = { access_token: "a", refresh_token: "r", token_url: `${issuer.url}/data` };
    await store.add("ana", { service: "own" }, JSON.stringify(own), {}, false);
    writeFileSync(`${folder}/ana/credmon.use`, JSON.stringify(own));
    utimesSync(`${folder}/ana/own.use`, 0, 1);
    for (const service of ["own", "credmon"])
      expect(await token({ service })).toEqual({ ...own, refresh_token: undefined });
    expect(issuer.visits).toEqual([]);
    await expect(store.add("ana", { service: "far" }, "r", {}, false)).rejects.toThrow("has no https URL");
    await expect(store.add("ana", { service: "../bo/box" }, "a", {}, true)).rejects.toThrow("cannot name a token");
  });

  test("a job waits for the token that a credmon issues, and a credmon is sent to no other Vault", async () => {
    const { store, folder, token } = await open();
    const waiting = token({ service: "site" });
    await until(() => existsSync(`${folder}/ana/site.top`));
    writeFileSync(`${folder}/ana/site.use`, '{"access_token": "issued"}');
    expect(await waiting).toEqual({ access_token: "issued" });
    const vault = JSON.stringify({ vault_token: "v", vault_url: "https://127.0.0.1/" });
    await expect(store.add("ana", { service: "dune" }, vault, {}, false)).rejects.toThrow("TRUSTED_VAULT_HOSTS");
  });

  test("the files of a credmon's web service are enough to renew a token", async () => {
    const { issuer, folder, token } = await open();
    mkdirSync(`${folder}/ana`, { recursive: true });
    const meta = { token_url: `${issuer.url}/token`, client_id: "site", client_secret: "hush" };
    writeFileSync(`${folder}/ana/drive_read.meta`, JSON.stringify(meta));
    writeFileSync(
      `${folder}/ana/drive_read.top`,
      JSON.stringify({ refresh_token: issuer.refreshToken(), scopes: ["a", "b"] }),
    );
    expect((await token({ service: "drive", handle: "read" })).access_token).toBe("access-1");
    expect(issuer.grants[0].scope).toBe("a b");
  });
});

test("a URL's token goes to its own server alone, and never unencrypted", async () => {
  const [own, other] = [await startIssuer(), await startIssuer()];
  for (const server of [own, other]) onTestFinished(server.stop);
  writeFileSync(`${home}/box_read.use`, '{"access_token": "access-7"}\n');
  const terms = { silenceSeconds: 30, retries: 0, tokens: home };
  const get = async (url) =>
    (
      await moveUrls(
        { direction: "download", moves: [{ url, path: `${home}/got` }], terms },
        new AbortController().signal,
      )
    )?.reason;
  expect(await get(`box.read+${own.url}/away?to=/data`)).toBeUndefined();
  expect(readFileSync(`${home}/got`, "utf8")).toBe('"protected"');
  expect(await get(`box.read+${own.url}/away?to=${other.url}/data`)).toContain("401");
  expect(other.visits).toEqual([["/data", ""]]);
  expect(await get(`box.read+${asIfFar(own)}/data`)).toContain("A token is not sent unencrypted");
  expect(await get(`drive+${own.url}/data`)).toContain("The job has no token for drive");
});
