import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createSecureServer } from "node:https";
import { afterAll, beforeAll, expect, test } from "vitest";
import { configFromText } from "../../src/languages/config/index.ts";
import { sendNotification } from "../../src/main/roles/mailer.ts";
import { lacks } from "../support/needs.ts";
import { preparePool, until } from "../support/pool.ts";

const pool = preparePool({
  knobs: { EMAIL_DOMAIN: "lab.test", MAIL_FROM: "pool@lab.test", KUNTUR_SPOOL_MIN_FREE_MB: 0 },
});
const calls = [];
async function answer(request, response) {
  const body = JSON.parse(Buffer.concat(await request.toArray()).toString());
  const isFirst = !calls.some(({ path }) => path === request.url);
  calls.push({ path: request.url, body });
  if (request.url === "/moved") response.writeHead(307, { Location: "/elsewhere" });
  else if (request.url === "/shaky" && isFirst) response.writeHead(503);
  response.end();
}
const [server, secureServer] = [createServer(answer), createSecureServer(answer)];
let origin, secureOrigin;
const lacksOpenssl = lacks("openssl");

beforeAll(async () => {
  await once(server.listen(0, "127.0.0.1"), "listening");
  origin = `http://127.0.0.1:${server.address().port}`;
  await once(secureServer.listen(0, "127.0.0.1"), "listening");
  secureOrigin = `https://127.0.0.1:${secureServer.address().port}`;
  if (!lacksOpenssl) {
    secureServer.setSecureContext(certificateNamed("trusted"));
    pool.env.NODE_EXTRA_CA_CERTS = pool.path("trusted.pem");
  }
  const mail = pool.path("mail");
  pool.write("mail/.keep", "");
  pool.write(
    "mailer",
    `#!/bin/sh\n[ -e ${mail}/.down ] && touch ${mail}/.tried && exit 75\n{ printf '%s|' "$@"; echo; cat; } >${mail}/.$$; mv ${mail}/.$$ ${mail}/$$\n`,
  );
  Object.assign(pool.env, {
    _CONDOR_MAIL: pool.path("mailer"),
    _CONDOR_KUNTUR_WEBHOOK_HOSTS: `${origin} ${new URL(secureOrigin).host}`,
  });
  await pool.start();
  // It slows every command.
  delete pool.env.NODE_EXTRA_CA_CERTS;
});
afterAll(async () => {
  await pool.stop();
  server.close();
  secureServer.close();
});

function certificateNamed(name) {
  const [key, cert] = [pool.path(`${name}.key`), pool.path(`${name}.pem`)];
  const words = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=${name} -addext subjectAltName=IP:127.0.0.1`;
  execFileSync("openssl", [...words.split(" "), "-keyout", key, "-out", cert], { stdio: "ignore" });
  return { key: readFileSync(key), cert: readFileSync(cert) };
}

const mailsWith = (text) =>
  readdirSync(pool.path("mail"))
    .filter((name) => !name.startsWith("."))
    .map((name) => readFileSync(pool.path(`mail/${name}`), "utf8"))
    .filter((mail) => mail.includes(text));
const mailWith = (text) => until(() => mailsWith(text)[0], `a mail with ${text}`);

test.concurrent("a job's mail goes through MAIL, and its owner's text stays text", async () => {
  const cluster = await pool.submit(`executable = /bin/false\nnotification = Error\nnotify_user = Ana <ana@far.test>, bo
    +JobBatchName = strcat("a", "\\n~!touch escaped\\n.\\n")\n+Step = 7\nemail_attributes = Step, Environment\nenvironment = KEY=secret\nqueue`);
  const mail = await mailWith(`Condor job ${cluster}.0`);
  expect(mail.split("\n")[0]).toBe(`-s|[Condor] Condor Job ${cluster}.0|-r|pool@lab.test|ana@far.test|bo@lab.test|`);
  expect(mail).toMatch(/^exited normally with status 1$[^]*^Step = 7$/m);
  expect(mail).not.toMatch(/^[~.]|secret/m);

  const { stdout, stderr } = await pool.run(["submit", "-terse"], {
    input: "executable = /bin/true\nnotification = Start\nnotify_user = -oQ/tmp x@far.test\nqueue",
  });
  expect(stderr).toContain("notify_user is not a list");
  expect(await mailWith(`Condor job ${Number.parseInt(stdout, 10)}.0`)).toMatch(
    /^[^\n]*test\|\w+@lab.test\|\n[^]*^has started on/m,
  );
});

test.concurrent("SENDMAIL comes first, and reads the addresses from the headers", async () => {
  const config = configFromText(
    `SENDMAIL = ${pool.path("mailer")}\nMAIL = /bin/false\nUID_DOMAIN = lab.test\nCONDOR_IDS = ${process.getuid()}.${process.getgid()}`,
  );
  await sendNotification(config, "1", { way: "mail", to: ["cy"], subject: "News", lines: ["one\r\nBcc: line"] });
  expect(mailsWith("cy@")).toEqual([
    expect.stringMatching(/^-t\|-i\|\nSubject: News\nTo: cy@lab.test\n[^]*\n\none {2}Bcc: line\n/),
  ]);
});

test.concurrent("a DAG sends one mail and one call for its first hold, and again for its end", async () => {
  pool.write(
    "node.sub",
    "executable = /bin/cat\ntransfer_input_files = late\nshould_transfer_files = YES\nskip_filechecks = true\nnotification = Always\nqueue",
  );
  pool.write("two.dag", "JOB a node.sub\nJOB b node.sub");
  await pool.output([
    "submit_dag",
    "-notify_summary",
    "-notify_user",
    "dag",
    "-notify_webhook",
    `${origin}/dag`,
    "two.dag",
  ]);
  expect(await mailWith("has a held job")).toMatch(/\|dag@lab.test\|\n[^]* is held: .*late/);
  await until(async () => (await pool.output(["q", "-hold", "-af", "ProcId"])) === "0\n0");
  pool.write("late", "");
  await pool.output(["release", "-all"]);
  await mailWith("has succeeded: 2 of 2 nodes succeeded");
  const told = () => calls.filter(({ path }) => path === "/dag").map(({ body }) => body);
  await until(() => told().length === 2);
  expect(told()).toMatchObject([
    { outcome: "held", isDag: true, hold: { code: 13 } },
    { outcome: "succeeded", total: 2, succeeded: 2, failed: 0 },
  ]);
  expect([mailsWith("dag@").length, mailsWith("/bin/cat").length]).toEqual([2, 0]);
});

test.concurrent("a webhook must be at an allowed host, is called again after a fault, and is not followed elsewhere", async () => {
  const jobWith = (url) => `executable = /bin/true\nnotify_webhook = ${url}\nqueue`;
  expect(await pool.run(["submit"], { input: jobWith(origin.replace("http", "https")) })).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("KUNTUR_WEBHOOK_HOSTS"),
  });
  for (const path of ["moved", "shaky"]) await pool.submit(jobWith(`${origin}/${path}`));
  const paths = () => calls.map(({ path }) => path).filter((path) => path !== "/dag");
  await until(() => paths().length >= 3);
  expect(paths().toSorted((a, b) => a.localeCompare(b))).toEqual(["/moved", "/shaky", "/shaky"]);
});

test.skipIf(lacksOpenssl)("a webhook is called by HTTPS, unless its certificate is unknown", async () => {
  await pool.submit(`executable = /bin/true\nnotify_webhook = ${secureOrigin}/secure\nqueue`);
  expect((await until(() => calls.find(({ path }) => path === "/secure"))).body.outcome).toBe("succeeded");
  // This process does not trust it.
  const config = configFromText(`KUNTUR_WEBHOOK_HOSTS = ${secureOrigin}`);
  await expect(
    sendNotification(config, "1", { way: "webhook", url: `${secureOrigin}/secret`, body: {} }),
  ).rejects.toThrow(/^cannot reach https:\/\/[\d.:]+: self.signed certificate/);
});

test("a mail that cannot go yet delays no job, and outlasts the daemons", async () => {
  pool.write("mail/.down", "");
  const input = "executable = /bin/true\nnotify_summary = true\nqueue 2";
  const cluster = Number.parseInt(await pool.output(["submit", "-spool", "-terse"], { input }), 10);
  await until(() => pool.read("mail/.tried") === "");
  expect(await pool.queued(cluster, "JobStatus")).toBe("4\n4");
  for (const role of ["manager", "access"]) process.kill(pool.pidOf(role), "SIGKILL");
  rmSync(pool.path("mail/.down"));
  const mail = await mailWith(`Cluster ${cluster} has ended`);
  for (const text of ["2 of 2 jobs succeeded", `directory ${pool.work}\n`, `condor_transfer_data ${cluster}\n`])
    expect(mail).toContain(text);
});
