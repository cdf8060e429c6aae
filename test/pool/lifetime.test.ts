import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { lacks } from "../support/needs.ts";
import { KUNTUR, preparePool, until } from "../support/pool.ts";

/** Node.js has no Unix datagram sockets. */
const LISTENER = `
import socket, sys
s = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); s.bind(sys.argv[1]); print("listening", flush=True)
while True: print(s.recv(4096).decode(), flush=True)`;
const WATCHDOG_MS = 150;

function startMaster(pool, variables = {}) {
  const master = spawn(process.execPath, [KUNTUR, "master", "-f"], {
    env: { ...pool.env, ...variables },
    stdio: "ignore",
  });
  const ended = once(master, "exit");
  onTestFinished(async () => {
    master.kill("SIGCONT");
    master.kill("SIGQUIT");
    await ended;
    await pool.stop();
  });
  return { master, ended };
}

test.skipIf(lacks("python3"))("the supervisor tells systemd how it stands, and follows DAEMON_SHUTDOWN", async () => {
  const pool = preparePool({
    knobs: {
      "STARTD.DAEMON_SHUTDOWN": 'State == "Claimed" && JobId == "2.0"',
      "SCHEDD.DAEMON_SHUTDOWN_FAST": "TotalJobAds == 1 && JobsSubmitted == 2",
      "MASTER.DAEMON_SHUTDOWN": "STARTD_StartTime =?= 0 && SCHEDD_StartTime =?= 0",
    },
  });
  const systemd = spawn("python3", ["-c", LISTENER, pool.path("notify")]);
  onTestFinished(() => void systemd.kill());
  let heard = "";
  systemd.stdout.on("data", (text) => {
    heard += text;
  });
  await until(() => heard);
  const { master, ended } = startMaster(pool, {
    NOTIFY_SOCKET: pool.path("notify"),
    WATCHDOG_USEC: String(1000 * WATCHDOG_MS),
  });
  await until(() => heard.includes("READY=1"));
  await pool.finished(await pool.submit("executable = /usr/bin/env\noutput = env\nqueue"), "ExitCode");
  expect(pool.read("env")).not.toMatch(/NOTIFY|WATCHDOG/);
  expect(readFileSync(`/proc/${pool.pidOf("agent")}/environ`, "utf8")).toMatch(/^(?![^]*NOTIFY_SOCKET)[^]*KUNTUR_HOME/);

  // Its roles run on, and must not feed the watchdog in its place.
  master.kill("SIGSTOP");
  const isSilent = async () => heard === (await sleep(2 * WATCHDOG_MS).then(() => heard));
  await until(isSilent);
  heard = "";
  master.kill("SIGCONT");
  await until(() => heard.includes("WATCHDOG=1"));

  await pool.submit("executable = /bin/sleep\narguments = 600\nqueue");
  expect(await ended).toEqual([99, null]);
  await until(() => heard.includes("STOPPING=1"));
});

test("START_DAEMONS leaves the daemons off, and ALLOW_ADMIN_COMMANDS keeps them so", async () => {
  const pool = preparePool({ config: "START_MASTER = false", knobs: { ALLOW_READ: "*", ALLOW_ADMINISTRATOR: "*" } });
  expect(await pool.run(["master", "-f"])).toMatchObject({
    status: 0,
    stderr: expect.stringContaining("START_MASTER"),
  });
  pool.configure("START_DAEMONS = false\nALLOW_ADMIN_COMMANDS = false");
  startMaster(pool);
  await until(async () => (await pool.run(["on"])).stderr.includes("ALLOW_ADMIN_COMMANDS is false"));
  expect(() => pool.pidOf("agent")).toThrow("ENOENT");
  pool.configure("START_DAEMONS = false");
  await pool.output(["reconfig"]);
  await pool.output(["on", "-daemon", "startd"]);
  expect(pool.pidOf("agent")).toBeGreaterThan(0);
});
