import { execFile, execFileSync } from "node:child_process";
import { chmodSync, chownSync, copyFileSync, mkdirSync, mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir, userInfo } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { Session } from "../../src/store/postgres/session.ts";
import { parseDatabaseUrl } from "../../src/store/postgres/url.ts";
import { lacks } from "../support/needs.ts";
import { until } from "../support/pool.ts";
import { freePort } from "../support/ports.ts";
import { POSTGRES, sql, startPostgres } from "../support/postgres.ts";

const parse = (url, env = {}) => parseDatabaseUrl(url, env);
const places = (url) => parse(url).endpoints.map(({ address, port }) => `${address} ${port}`);

test.each([
  ["postgresql://one:1,[::1]:2,three/db", ["one 1", "::1 2", "three 5432"]],
  ["postgres://%2Frun%2Fpg:6/db", ["/run/pg 6"]],
  ["postgresql://me@/db?host=/run/a+b,two&port=7", ["/run/a+b 7", "two 7"]],
  ["postgresql://name?hostaddr=10.0.0.1", ["10.0.0.1 5432"]],
])("%s names its servers", (url, expected) => expect(places(url)).toEqual(expected));

test("the user is the account's by default, the database is the user's, and variables fill what the URL leaves out", () => {
  const { username } = userInfo();
  expect(parse("postgresql://db", { USER: "other" })).toMatchObject({ user: username, database: username });
  expect(parse("postgresql://a%40b@db/")).toMatchObject({ user: "a@b", database: "a@b" });
  expect(parse("postgresql://db/x?ssl=true", { PGSSLMODE: "disable", PGUSER: "u", PGDATABASE: "y" })).toMatchObject({
    user: "u",
    database: "x",
    choices: { sslmode: "require" },
  });
});

test.each([
  ["?sslmode=no-verify", "sslmode"],
  ["?service=main", "service"],
  ["?gssencmode=require", "gssencmode"],
  ["?requirepeer=postgres", "requirepeer"],
  ["?uselibpqcompat=true", "uselibpqcompat"],
  ["?constructor=1", "constructor"],
  ["?connect_timeout=soon", "connect_timeout"],
  ["?sslrootcert=system&sslmode=require", "sslrootcert"],
  ["?host=a,b&port=1,2,3", "port"],
  ["?options=%zz", "percent-encoding"],
  ["?pass%77ord=hunter2", "holds a password"],
  ["?sslpassword=hunter2", "sslpassword"],
])("%s is refused by name", (query, name) => {
  expect(() => parse(`postgresql://db/x${query}`)).toThrow(name);
  expect(() => parse(`postgresql://db/x${query}`)).not.toThrow("hunter2");
});

describe.skipIf(lacks("PostgreSQL") || lacks("psql") || lacks("openssl"))(`${POSTGRES}, beside psql`, () => {
  const WHO = `SELECT concat_ws(' ', ssl, client_dn, current_user, current_database(), inet_server_port(),
    current_setting('work_mem')) AS who FROM pg_stat_ssl WHERE pid = pg_backend_pid()`;
  const home = mkdtempSync(join(tmpdir(), "kuntur-url-"));
  const silent = createServer((socket) => socket.on("error", () => {}).resume());
  const values = { HOME: home };
  let secure;
  let plain;

  const certify = (name, ...words) => {
    const files = ["-keyout", `${name}.key`, "-out", `${name}.crt`, "-subj", `/CN=${name}`];
    const key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"];
    execFileSync("openssl", ["req", "-x509", ...key, ...files, ...words], { cwd: home, stdio: "ignore" });
  };

  beforeAll(async () => {
    vi.stubEnv("HOME", home);
    [secure, plain] = await Promise.all([
      startPostgres(),
      startPostgres({ settings: { default_transaction_read_only: "on" } }),
    ]);
    for (const name of ["root", "stranger"]) certify(name);
    const signed = ["-CA", "root.crt", "-CAkey", "root.key", "-addext", "basicConstraints=CA:FALSE"];
    certify("server", ...signed, "-addext", "subjectAltName=DNS:db.test");
    certify("holder", ...signed);
    copyFileSync(join(home, "holder.key"), join(home, "open.key"));
    chmodSync(join(home, "open.key"), 0o644);
    const { uid, gid } = statSync(secure.data);
    for (const file of ["server.key", "server.crt", "root.crt"]) {
      copyFileSync(join(home, file), join(secure.data, file));
      chownSync(join(secure.data, file), uid, gid);
    }
    writeFileSync(
      join(secure.data, "pg_hba.conf"),
      `local all all trust\nhostssl all holder all cert\nhostssl all tls all trust\nhostnossl all bare all trust
      hostssl all scram all scram-sha-256\nhost all kuntur all trust\n`,
    );
    for (const statement of [
      "CREATE USER holder; CREATE USER tls; CREATE USER bare; CREATE USER scram PASSWORD 'secret'",
      'CREATE DATABASE "a b+c"',
      "CREATE DATABASE kuntur",
      "ALTER SYSTEM SET ssl = on",
      "ALTER SYSTEM SET ssl_ca_file = 'root.crt'",
      "SELECT pg_reload_conf()",
    ])
      await sql(secure.socketUrl, statement);
    await until(async () => (await sql(secure.socketUrl, "SHOW ssl"))[0].ssl === "on");
    await new Promise((resolve) => silent.listen(0, "127.0.0.1", resolve));
    Object.assign(values, {
      SECURE: `127.0.0.1:${secure.port}`,
      PLAIN: `127.0.0.1:${plain.port}`,
      SILENT: `127.0.0.1:${silent.address().port}`,
      CLOSED: `127.0.0.1:${await freePort()}`,
      PORT: secure.port,
      SOCKETS: encodeURIComponent(dirname(secure.data)),
    });
  });
  afterAll(async () => {
    vi.unstubAllEnvs();
    silent.close();
    await Promise.all([secure?.stop(), plain?.stop()]);
    rmSync(home, { recursive: true });
  });

  async function outcomesOf(text) {
    const url = `postgresql://${text.replace(/[A-Z]{4,}/g, (name) => values[name])}`;
    const env = { PATH: process.env.PATH, HOME: home, PGPASSWORD: "secret" };
    const theirs = new Promise((resolve) =>
      execFile("psql", ["-XAtwc", WHO, url], { env }, (error, stdout) => resolve(error ? "refused" : stdout.trim())),
    );
    const session = new Session({ url, password: () => "secret" }, "kuntur test");
    const ours = await session.query(WHO, 30_000).then(
      ([{ who }]) => who,
      () => "refused",
    );
    session.drop();
    return { ours, theirs: await theirs };
  }

  test.each([
    ["kuntur@SECURE", true],
    ["kuntur@PLAIN/postgres", true],
    ["kuntur@SECURE?sslmode=disable", true],
    ["kuntur@SECURE?sslmode=allow", true],
    ["tls@SECURE/postgres?sslmode=allow", true],
    ["bare@SECURE/postgres?sslmode=prefer", true],
    ["bare@SECURE/postgres?sslmode=require", false],
    ["kuntur@PLAIN/postgres?sslmode=require", false],
    ["kuntur@SECURE?sslmode=require", true],
    ["kuntur@SECURE?sslmode=require&sslrootcert=HOME/stranger.crt", false],
    ["kuntur@SECURE?sslrootcert=HOME/stranger.crt", true],
    ["kuntur@SECURE?sslmode=verify-ca", false],
    ["kuntur@SECURE?sslmode=verify-ca&sslrootcert=HOME/root.crt", true],
    ["kuntur@SECURE?sslmode=verify-full&sslrootcert=HOME/root.crt", false],
    ["kuntur@db.test:PORT?hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=HOME/root.crt", true],
    ["kuntur@db.test:PORT?hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=HOME/root.crt&sslsni=0", true],
    ["holder@SECURE/postgres?sslcert=HOME/holder.crt&sslkey=HOME/holder.key", true],
    ["holder@SECURE/postgres?sslcert=HOME/holder.crt&sslkey=HOME/open.key", false],
    ["holder@SECURE/postgres", false],
    ["scram@SECURE/postgres?channel_binding=require", true],
    ["kuntur@SECURE?channel_binding=require", false],
    ["kuntur@SOCKETS:PORT/a%20b+c?sslmode=verify-full", true],
    ["/postgres?host=SOCKETS&port=PORT&user=tls&options=-c%20work_mem%3D7MB", true],
    ["kuntur@CLOSED,PLAIN,SECURE/postgres", true],
    ["kuntur@PLAIN,SECURE/postgres?target_session_attrs=read-write", true],
    ["kuntur@SECURE,PLAIN/postgres?target_session_attrs=read-only", true],
    ["kuntur@SECURE,PLAIN/postgres?target_session_attrs=prefer-standby", true],
    ["kuntur@SECURE,PLAIN/postgres?target_session_attrs=standby", false],
    ["tls@PLAIN,SECURE/postgres", false],
    ["kuntur@SILENT,SECURE?connect_timeout=2", true],
  ])("%s", async (text, connects) => {
    const { ours, theirs } = await outcomesOf(text);
    expect([ours, ours !== "refused"]).toEqual([theirs, connects]);
  });

  test("the files in ~/.postgresql are used unasked", async () => {
    mkdirSync(join(home, ".postgresql"));
    const files = { "root.crt": "root.crt", "holder.crt": "postgresql.crt", "holder.key": "postgresql.key" };
    for (const [from, to] of Object.entries(files)) copyFileSync(join(home, from), join(home, ".postgresql", to));
    const { ours, theirs } = await outcomesOf("holder@SECURE/postgres?sslmode=verify-ca");
    expect([ours, ours]).toEqual([theirs, expect.stringContaining("/CN=holder")]);
  });
});
