import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { afterAll, beforeAll, expect, test } from "vitest";
import { ChirpReader, requestLine } from "../../src/protocol/chirp.ts";
import { preparePool, until } from "../support/pool.ts";

const pool = preparePool({
  knobs: { MOUNT_UNDER_SCRATCH: "", CHIRP_DELAYED_UPDATE_MAX_ATTRS: 3, PROTECTED_JOB_ATTRS: "Quota ChirpQuota" },
});
beforeAll(async () => {
  pool.env._CONDOR_LIMIT_DIRECTORY_ACCESS = pool.work;
  pool.write(
    "wait.sh",
    '#!/bin/sh\ncp "$_CONDOR_CHIRP_CONFIG" "$1.config"\nuntil [ -e "$1.gate" ]; do sleep 0.05; done\n',
  );
  await pool.start();
});
afterAll(() => pool.stop());

/** A job that waits, and whose part the test plays with a copy of its `.chirp.config`. */
async function startJob(name, more = "") {
  const cluster = await pool.submit(
    `executable = wait.sh\narguments = ${pool.path(name)}\nlog = ${name}.log\n${more}\nqueue`,
  );
  const config = await until(() => pool.read(`${name}.config`));
  const env = { _CONDOR_CHIRP_CONFIG: pool.path(`${name}.config`) };
  return {
    cluster,
    config,
    chirp: (words, input) => pool.run(["chirp", ...words], { env, input }),
    end: () => pool.write(`${name}.gate`, ""),
  };
}

async function connectTo(config) {
  const [host, port, cookie] = config.trim().split(" ");
  const socket = connect({ host, port: Number(port) });
  await once(socket, "connect");
  const reader = new ChirpReader(socket);
  const ask = async (...words) => {
    socket.write(requestLine(words));
    return Number(await reader.line());
  };
  const text = async (...words) => {
    const pieces = [];
    for await (const piece of reader.pieces(await ask(...words))) pieces.push(piece);
    return Buffer.concat(pieces).toString();
  };
  return { socket, reader, ask, text, greeting: await ask("cookie", cookie) };
}

test.concurrent("a job's last words reach the history, without want_io_proxy or a PATH", async () => {
  const libexec = await pool.output(["config_val", "LIBEXEC"]);
  pool.write("last.sh", `#!/bin/sh\n${libexec}/condor_chirp set_job_attr_delayed ChirpEvents -500\n`);
  const cluster = await pool.submit("executable = last.sh\nshould_transfer_files = YES\nqueue");
  expect(await pool.finished(cluster, "ExitCode", "ChirpEvents")).toBe("0 -500");
  expect(existsSync(pool.path(".chirp.config"))).toBe(false);
});

test.concurrent("a plain job makes only delayed updates, within the site's rules, and only while it runs", async () => {
  const job = await startJob("plain");
  const { socket, ask, text } = await connectTo(job.config);
  const set = (name, value) => ask("set_job_attr_delayed", name, value);
  expect([await set("ChirpStep", '"a b"'), await set("chirpstep", '"c d"'), await set("ChirpQuota", 1)]).toEqual([
    0, 0, 0,
  ]);
  expect([await set("Other", 1), await set("ChirpBad", "1 +"), await set("ChirpLong", "1".repeat(994))]).toEqual([
    -2, -8, -5,
  ]);
  expect([await set("ChirpThird", 3), await set("ChirpFourth", 4)]).toEqual([0, -5]);
  expect(await text("get_job_attr_delayed", "ChirpStep")).toBe('"c d"');
  expect(await text("get_job_attr_delayed", "Nothing")).toBe("UNDEFINED");
  expect([await ask("set_job_attr", "A", 1), await ask("ulog", "hi"), await ask("stat", ".")]).toEqual([-8, -8, -8]);
  expect(await job.chirp(["ulog", "hi"])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("want_io_proxy"),
  });
  expect((await connectTo(`${job.config.trim()}0`)).greeting).toBe(-1);
  await until(async () => (await pool.queued(job.cluster, "ChirpStep")) !== "undefined");
  job.end();
  expect(await pool.finished(job.cluster, "ChirpStep", "ChirpQuota", "ChirpThird")).toBe("c d undefined 3");
  expect(await set("ChirpStep", 0)).toBe(-1);
  socket.destroy();
});

test("with want_io_proxy it edits its ad as its owner could and adds to its log, also after restarts", async () => {
  const job = await startJob("updates", "want_io_proxy = true");
  const { socket, ask } = await connectTo(job.config);
  expect([await ask("set_job_attr_delayed", "ChirpAt", 1), await ask("set_job_attr", "ChirpAt", 2)]).toEqual([0, 0]);
  expect(await pool.queued(job.cluster, "ChirpAt")).toBe("2");
  for (const name of ["Owner", "JobStatus", "Quota"]) expect(await ask("set_job_attr", name, 4)).toBe(-2);
  expect(await ask("ulog", "two\n...\nlines")).toBe(0);
  socket.destroy();

  for (const role of ["agent", "manager"]) process.kill(pool.pidOf(role), "SIGKILL");
  await until(async () => (await job.chirp(["set_job_attr", "Stage", '"late"'])).status === 0);
  expect(await job.chirp(["get_job_attr", "Stage"])).toMatchObject({ status: 0, stdout: '"late"\n' });
  job.end();
  expect(await pool.finished(job.cluster, "ChirpAt", "Stage", "NumJobStarts")).toBe("2 late 1");
  expect(pool.read("updates.log").match(/^008 .*\n.*/gm)).toEqual([
    expect.stringMatching(/:\d\d two \.\.\. lines\n\.\.\.$/),
  ]);
});

test.concurrent("a job that chirps in a loop is paced", async () => {
  const job = await startJob("loop", "want_io_proxy = true");
  const { socket, text } = await connectTo(job.config);
  const startMs = performance.now();
  for (let count = 0; count < 206; count++) await text("get_job_attr", "ProcId");
  expect(performance.now() - startMs).toBeGreaterThan(1000);
  socket.destroy();
  job.end();
});

test.concurrent("it uses files at the access point, within LIMIT_DIRECTORY_ACCESS", async () => {
  const job = await startJob("files", "want_io_proxy = true");
  const large = randomBytes(1_300_000);
  writeFileSync(pool.path("large"), large);
  mkdirSync(pool.path("far"));
  await job.chirp(["put", "large", "far/a copy"]);
  await job.chirp(["fetch", "far/a copy", "back"]);
  await job.chirp(["fetch", "back", "back"]);
  expect(readFileSync(pool.path("back")).equals(large)).toBe(true);
  expect(await job.chirp(["put", "missing", "far/a copy"])).toMatchObject({ status: 1 });
  expect((await job.chirp(["getdir", "-l", "far"])).stdout).toMatch(/^a copy\n[^]*\tsize: 1300000\n/);

  pool.write("text", "abcdefgh");
  await job.chirp(["put", "-mode", "wa", "-", "text"], "ij");
  await job.chirp(["write", "-offset", "1", "-stride", "1", "4", "text", "-"], "XY");
  expect(pool.read("text")).toBe("aXcdeYghij");
  const { socket, ask, text, reader } = await connectTo(job.config);
  const descriptor = await ask("open", "text", "r", 0);
  await reader.line();
  expect(await text("sread", descriptor, 4, 1, 2, 3)).toBe("XceY");
  expect([await ask("unlink", "text"), await ask("getfile", "text"), await ask("rmdir", "far")]).toEqual([0, -3, -15]);
  expect(await ask("putfile", "../outside", 0o644, 1)).toBe(-2);

  // HTCondor's condor_chirp hangs up without waiting, and its job may then end at once.
  expect(await ask("putfile", "last", 0o644, large.length)).toBe(0);
  socket.end(large);
  job.end();
  await pool.finished(job.cluster, "ExitCode");
  expect(readFileSync(pool.path("last")).equals(large)).toBe(true);
});
