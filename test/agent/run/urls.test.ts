import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, statSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createSecureServer } from "node:https";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test, vi } from "vitest";
import { findSitePlugins } from "../../../src/agent/run/site-plugins.ts";
import { lacks } from "../../support/needs.ts";
import { AccessPoint } from "./access-point.ts";
import { AT_ONCE, AWAIT_GATE, isAlive, Machine, OWNER, until } from "./machine.ts";

const SUCCESS = { kind: "exited", exit: { kind: "code", code: 0 } };

function pool(knobs = "KUNTUR_URL_RETRIES = 1") {
  const machine = new Machine(knobs);
  const access = new AccessPoint(machine);
  const start = (body, job) => machine.script(body, { ShouldTransferFiles: "YES", ...job });
  const finish = async (run) => {
    const ending = await machine.ending(run);
    await access.publish(run);
    return ending;
  };
  return { machine, start, finish, run: (body, job) => finish(start(body, job)) };
}

async function serve(handler, tls?) {
  const server = (tls ? createSecureServer(tls, handler) : createServer(handler)).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `127.0.0.1:${(server.address() as { port: number }).port}`;
}

test("the executable and inputs come by URL, through redirects and passing faults, and do not return", async () => {
  const { machine, run } = pool();
  const asked: string[] = [];
  const host = await serve(({ url }, response) => {
    asked.push(url);
    const isFirst = asked.filter((path) => path === url).length === 1;
    if (url === "/job") response.end("#!/bin/sh\ncat data near; ls");
    else if (url === "/a/data?key=1") response.writeHead(302, { location: "/moved" }).end();
    else if (isFirst) response.writeHead(200, { "content-length": 99 }).write("half", () => response.destroy());
    else response.end("far\n");
  });
  machine.write("near", "near\n");
  const inputs = `http://${host}/a/data?key=1, file://${machine.home}/near`;
  expect(await run("", { Cmd: `http://${host}/job`, TransferInput: inputs })).toEqual(SUCCESS);
  expect(machine.read("out")).toBe("far\nnear\n_condor_stderr\n_condor_stdout\ndata\njob\nnear\n");
  expect(existsSync(`${machine.home}/data`)).toBe(false);
});

test.each([
  ["missing", 404, "answered 404 Not Found. To fix"],
  ["busy", 503, "answered 503 Service Unavailable, on the last of 2 tries"],
  ["silent", 0, "silent for 0.2 s"],
  ["loop", 0, "more than 10 times"],
  ["local", 0, "redirects to file:///etc/hostname, which is not"],
])("the hold names the URL and the cause, but no secret: %s", async (name, subcode, cause) => {
  const { run } = pool(
    `KUNTUR_URL_RETRIES = ${name === "busy" ? 1 : 0}\nKUNTUR_URL_TIMEOUT = ${name === "silent" ? 0.2 : 30}`,
  );
  const host = await serve(({ url }, response) => {
    if (name === "loop") response.writeHead(302, { location: url }).end();
    else if (name === "local") response.writeHead(302, { location: "file:///etc/hostname" }).end();
    else if (name !== "silent") response.writeHead(subcode).end();
  });
  const ending = await run("true", { TransferInput: `http://me:hunter22@${host}/${name}?token=hunter22` });
  expect(ending).toEqual({ kind: "failed", hold: { code: 13, subcode, reason: expect.stringContaining(cause) } });
  expect(JSON.stringify(ending)).toContain(`http://${host}/${name}?...`);
  expect(JSON.stringify(ending)).not.toContain("hunter22");
});

function certificateOf(machine: Machine) {
  const [key, cert] = [`${machine.root}/key`, `${machine.home}/cert`];
  const words =
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1";
  execFileSync("openssl", [...words.split(" "), "-keyout", key, "-out", cert], { stdio: "ignore" });
  return { key: readFileSync(key), cert: readFileSync(cert) };
}

test.skipIf(lacks("openssl"))("the access point signs S3 URLs, and the keys stay there", async () => {
  const { machine, run } = pool();
  const asked: string[] = [];
  const host = await serve(async (request, response) => {
    asked.push(
      `${request.method} ${request.url?.replace(/\?.*Credential=(\w+).*Signature=\w{64}$/, " $1")} ${await text(request)}`,
    );
    response.end("far");
  }, certificateOf(machine));
  machine.write("id", "AKID\n");
  machine.write("secret", "hunter22\n");
  const job = {
    TransferInput: `s3://${host}/bucket/a+b, cert`,
    OutputDestination: `s3://${host}/bucket/results/`,
    Environment: "SSL_CERT_FILE=cert",
    EC2AccessKeyId: "id",
    EC2SecretAccessKey: "secret",
  };
  expect(await run("cp a+b 'r 1'; ! grep -rq hunter2[2] .", job)).toEqual(SUCCESS);
  expect(asked).toEqual(["GET /bucket/a%2Bb AKID ", "PUT /bucket/results/r%201 AKID far"]);
  expect(await run("true", { ...job, EC2SecretAccessKey: "absent" })).toMatchObject({ hold: { code: 13, subcode: 2 } });
});

test.skipIf(lacks("openssl"))("https trusts only known authorities", async () => {
  const { machine, run } = pool();
  const host = await serve((_, response) => response.end("safe"), certificateOf(machine));
  const job = { TransferInput: `https://${host}/data, cert` };
  expect(await run("cat data", job)).toMatchObject({ hold: { reason: expect.stringContaining("self-signed") } });
  expect(await run("cat data", { ...job, Environment: "SSL_CERT_FILE=cert" })).toEqual(SUCCESS);
  expect(machine.read("out")).toBe("safe");
});

test.skipIf(lacks("root"))("a file URL has the job's rights, not root's", async () => {
  const { machine, run } = pool();
  const secret = machine.write("secret", "root's", 0o600);
  expect(await run("true", { TransferInput: `file://${secret}` })).toMatchObject({ hold: { code: 13, subcode: 13 } });
  const sending = (folder) => run("echo 1 >f; echo said", { OutputDestination: `file://${folder}` });
  expect(await sending(machine.root)).toMatchObject({ hold: { code: 12, subcode: 13 } });
  expect(machine.read("out")).toBe("said\n");
  expect(await sending(`${machine.home}/new`)).toEqual(SUCCESS);
  expect(statSync(`${machine.home}/new/f`).uid).toBe(OWNER.uid);
});

test("a URL and a file of one name are both named", async () => {
  const { machine, run } = pool();
  machine.write("data", "");
  const ending = await run("true", { TransferInput: `data, file://${machine.root}/data` });
  expect(ending).toMatchObject({ hold: { reason: expect.stringMatching(/file:.*data.*home\/data would both/) } });
});

test("outputs go to their URLs and nowhere else, also under a later agent", async () => {
  const { machine, start, finish } = pool();
  const stored = {};
  const host = await serve(async (request, response) => {
    stored[`${request.method} ${request.url}`] = await text(request);
    response.writeHead(201).end();
  });
  const run = start(
    `${AWAIT_GATE}; mkdir -p d/e; for f in a b c "d/e/f g"; do echo $f >"$f"; done; echo o; echo e >&2`,
    {
      TransferOutput: "a,b,c,d/e",
      PreserveRelativePaths: true,
      OutputDestination: `http://${host}/all/?key=1`,
      TransferOutputRemaps: `b = http://${host}/one; c = ${machine.home}/kept`,
      Err: `http://${host}/err`,
    },
  );
  await machine.pid();
  machine.restart();
  machine.write("gate", "");
  expect(await finish(run)).toEqual(SUCCESS);
  expect(stored).toEqual({
    "PUT /all/a?key=1": "a\n",
    "PUT /one": "b\n",
    "PUT /all/d/e/f%20g?key=1": "d/e/f g\n",
    "PUT /err": "e\n",
  });
  expect(["a", "b", "kept", "out"].map((name) => machine.read(name))).toEqual(["", "", "c\n", "o\n"]);
  expect(existsSync(`${machine.home}/d`)).toBe(false);
});

test("a server that answers before it has read an output still gets all of it", async () => {
  const { run } = pool();
  let bytes = 0;
  const host = await serve((request, response) => {
    response.writeHead(200).flushHeaders();
    request.on("data", (piece) => (bytes += piece.length)).on("end", () => response.end());
  });
  expect(await run("head -c 8000000 /dev/zero >big", { OutputDestination: `http://${host}` })).toEqual(SUCCESS);
  expect(bytes).toBe(8_000_000);
});

test("a stop ends a download", async () => {
  const { machine, start } = pool();
  let socket;
  const host = await serve((request) => (socket = request.socket));
  const run = start("true", { TransferInput: `http://${host}/slow` });
  await until(() => socket);
  machine.runner.stop(run, AT_ONCE);
  expect(await machine.ending(run)).toEqual({ kind: "stopped", reason: "removed" });
  await until(() => socket.destroyed);
});

const COPYING_PLUGIN = `#!/bin/sh
sed 's|.*Url = "box://\\(.*\\)"; LocalFileName = "\\(.*\\)".*|\\1 \\2|' "$2" | while read -r far near; do
  if [ "$5" = -upload ]; then cp "$near" "$far"; else cp "$far" "$near"; fi
  echo "[ TransferUrl = \\"box://$far\\"; TransferSuccess = true ]"
done 1<>"$4"
`;

test("a job's own plug-in fetches and sends, as the job's account", async () => {
  const { machine, run } = pool();
  const { home } = machine;
  machine.write("plugin", COPYING_PLUGIN, 0o644);
  for (const name of ["x", "y"]) machine.write(name, name);
  const job = { TransferInput: `box://${home}/x, box://${home}/y`, TransferOutputRemaps: `r = box://${home}/sent` };
  expect(await run("cat x y >r", { ...job, TransferPlugins: "crate, box = plugin" })).toEqual(SUCCESS);
  expect([machine.read("sent"), statSync(`${home}/sent`).uid]).toEqual(["xy", OWNER.uid]);

  machine.configure("STARTER_DISABLE_USER_SUPPLIED_TRANSFER_PLUGINS = true");
  const ending = await run("true", { ...job, TransferPlugins: "box = plugin" });
  expect(ending).toMatchObject({ hold: { reason: expect.stringContaining('no method "box"') } });
});

test.each([
  [
    `#!/bin/sh\necho '[TransferSuccess=false; TransferError="no box://h/x?key=k3y"]' >$4; exit 1`,
    256,
    "status 1: no box://h/x?...",
  ],
  ["#!/bin/sh\necho crashed >&2; exit 3", 768, "exited with status 3: crashed"],
  ["#!/bin/sh\nkill -9 $$", 9, "killed by signal 9"],
  ["#!/bin/sh\nexit 0", 256, "gave no result"],
  ["#!/bin/sh\ntouch x; echo '[TransferSuccess=false]' >$4", 256, "plugin failed"],
  ["#!/bin/sh\ntouch x; echo '[TransferSuccess=true; TransferHTTPStatusCode=202]' >$4", 256, "only 202"],
  ["#!/absent\n", -1, 'could not be run (ENOENT; its first line asks for "/absent")'],
  ["#!/bin/sh\nsleep 100", 62, "ran longer than"],
])("a plug-in's failure is told: %j", async (plugin, subcode, cause) => {
  const { machine, run } = pool(plugin.includes("sleep") ? "MAX_FILE_TRANSFER_PLUGIN_LIFETIME = 0.1" : "");
  machine.write("plugin", plugin);
  const ending = await run("true", { TransferInput: "box://h/x?key=k3y", TransferPlugins: "box=plugin" });
  expect(ending).toMatchObject({ hold: { code: 13, subcode, reason: expect.stringContaining(cause) } });
  expect(JSON.stringify(ending)).not.toContain("k3y");
});

test.each([
  [7, 7 << 8],
  [0, 2],
])("a missing output holds its job, though the plug-in exits with %i", async (status, subcode) => {
  const { machine, run } = pool();
  machine.write("plugin", `#!/bin/sh\necho '[TransferSuccess=true]' >$4; exit ${status}`);
  const job = { TransferOutput: "r", OutputDestination: "box://h", TransferPlugins: "box=plugin" };
  expect(await run("true", job)).toMatchObject({ hold: { subcode, reason: expect.stringContaining("No such file") } });
});

test("plug-ins get the daemon's environment, less its secrets, and may make files of other names", async () => {
  const { machine, run } = pool();
  onTestFinished(() => void vi.unstubAllEnvs());
  for (const name of ["SITE_CACHE", "PYTHONPATH", "_CONDOR_SECRET"]) vi.stubEnv(name, "daemon");
  const show = `echo $SITE_CACHE,$PYTHONPATH,$_CONDOR_SECRET,$OWN_LEVEL,$ONE_LEVEL,\${_CONDOR_JOB_AD##*/}`;
  const site = machine.write(
    "one_plugin",
    `#!/bin/sh
    [ $1 = -classad ] && echo 'SupportedMethods = "one,broken"' && exit
    case $1 in broken:*) exit 1;; one:*) ${show} >$2;; *) cp $1 /\${2#*///};; esac`,
  );
  machine.write(
    "own.sh",
    `#!/bin/sh\n${show} >other; grep -o 'PluginData.*' $2 >>other; echo '[TransferSuccess=true]' >$4`,
  );
  const log = `${machine.root}/transfers`;
  machine.configure(`FILETRANSFER_PLUGINS = ${site}\nBROKEN_TEST_URL = broken://x\nFILE_TRANSFER_STATS_LOG = ${log}`);
  machine.sitePlugins = (await findSitePlugins(machine.config, { info() {}, warn() {}, error() {} })).byMethod;
  expect([...machine.sitePlugins.keys()]).toEqual(["one"]);
  const job = {
    TransferInput: "one://h/a?key=hunter22, box://h/archive",
    TransferPlugins: "box=own.sh",
    TransferOutputRemaps: `r = one://${machine.home}/sent`,
    Environment: "PYTHONPATH=job OWN_LEVEL=1 ONE_LEVEL=2",
    PluginData: 7,
  };
  expect(await run("cat a other >r", job)).toEqual(SUCCESS);
  expect(machine.read("sent")).toBe("daemon,daemon,,,2,.job.ad\n,daemon,,1,,.job.ad\nPluginData = 7 ]\n");
  const logged = readFileSync(log, "utf8");
  expect(logged.match(/(?<=TransferType = ).*/g)).toEqual(['"download"', '"download"', '"upload"']);
  expect(logged).toContain('TransferUrl = "one://h/a?..."');
});

test.each(["stop", "restart"])("a plug-in and all that it started die with the run: %s", async (cause) => {
  const { machine, start } = pool();
  machine.write("plugin", `#!/bin/sh\nsetsid sleep 100 & echo $! >${machine.home}/child; wait`);
  const run = start("true", { TransferInput: "box://h/x", TransferPlugins: "box=plugin" });
  const child = await machine.pid("child");
  if (cause === "stop") machine.runner.stop(run, AT_ONCE);
  else machine.restart();
  expect((await machine.ending(run)).kind).toBe(cause === "stop" ? "stopped" : "lost");
  machine.runner.release(run);
  await until(() => !isAlive(child) && machine.leftovers().length === 0);
});
