import { execFile } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, afterEach, beforeAll, expect, test, vi } from "vitest";
import { connect } from "../../src/main/sdk-library.ts";
import { certify, createAuthority } from "../../src/net/certificates.ts";
import { formatToken, parseToken } from "../../src/protocol/token.ts";
import { freePort } from "../support/ports.ts";
import { startSite } from "../support/site.ts";
import { all } from "./support.ts";

const folder = mkdtempSync(join(tmpdir(), "kuntur-test-"));
let site, token, url;
beforeAll(async () => {
  const authority = await createAuthority();
  const { key, certificate } = await certify(authority, "the site", ["127.0.0.1"]);
  writeFileSync(`${folder}/authority.pem`, authority.certificate);
  writeFileSync(`${folder}/site.pem`, `${certificate}\n${key}`);
  site = await startSite(`KUNTUR_HTTPS_CERTIFICATE = ${folder}/site.pem`);
  ({ token } = await site.token("--user", "alice"));
  url = `https://${site.address}`;
});
afterEach(() => vi.unstubAllEnvs());
afterAll(() => {
  rmSync(folder, { recursive: true });
  return site.stop();
});

const ordersBy = async (options) => all((await connect(options)).orders());

test("a URL and a token connect, over HTTPS or HTTP, and to whichever manager answers", async () => {
  const standby = `127.0.0.1:${await freePort()}`;
  for (const given of [url, `http://${site.address}/`, [standby, site.address]])
    expect(await ordersBy({ url: given, token: `${token}\n` })).toEqual([]);
});

test("so do KUNTUR_TOKEN and KUNTUR_URL, or the token and the configuration", async () => {
  vi.stubEnv("KUNTUR_TOKEN", token);
  vi.stubEnv("KUNTUR_URL", url);
  expect(await ordersBy()).toEqual([]);
  vi.stubEnv("KUNTUR_URL", undefined);
  vi.stubEnv("CONDOR_CONFIG", site.head.env.CONDOR_CONFIG);
  const order = (await connect()).order({ kind: "quarantine", machine: "any" });
  await expect(order).rejects.toMatchObject({ status: 403, problem: expect.stringContaining("alice") });
});

test("only the token's own authority is believed, whatever Node.js is told", async () => {
  vi.stubEnv("NODE_TLS_REJECT_UNAUTHORIZED", "0");
  const other = formatToken({ ...parseToken(token, ""), authority: (await createAuthority()).certificate });
  await expect(connect({ url, token: other })).rejects.toMatchObject({ name: "KunturError", code: "untrusted-daemon" });
});

test("with trust in the system's authorities, the site's own certificate must have one of them", async () => {
  await expect(connect({ url, token, trust: "system" })).rejects.toMatchObject({ code: "untrusted-daemon" });
  const program = 'import { connect } from "kuntur"; await connect({ trust: "system" }); console.log("connected");';
  const env = { KUNTUR_URL: url, KUNTUR_TOKEN: token, NODE_EXTRA_CA_CERTS: `${folder}/authority.pem` };
  const words = ["--input-type=module", "--eval", program];
  const { stdout } = await promisify(execFile)(process.execPath, words, { env, cwd: import.meta.dirname });
  expect(stdout).toBe("connected\n");
});

test("a token that is missing, cut short or revoked is refused, and its stream ends", async () => {
  vi.stubEnv("HOME", site.head.work);
  await expect(connect({ url })).rejects.toMatchObject({ code: "no-token" });
  await expect(connect({ url, token: token.slice(0, -3) })).rejects.toMatchObject({ code: "bad-token" });
  const bob = await site.token("--user", "bob");
  const pool = await connect({ url, token: bob.token });
  const listening = async () => {
    for await (const _ of pool.events({ topics: ["orders"] })) await site.head.output(["token", "revoke", bob.id]);
  };
  await expect(listening()).rejects.toMatchObject({ name: "KunturError" });
  await expect(all(pool.orders())).rejects.toMatchObject({ status: 401 });
});
