import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { lacks } from "../support/needs.ts";
import { startPool, until } from "../support/pool.ts";
import { freePort } from "../support/ports.ts";

const PYTHON = process.env.KUNTUR_TEST_PYTHON;
const PRELUDE = `
import htcondor2 as h
master = h.Collector().locate(h.DaemonType.Master)
def attempt(action):
    try: action(); print("done")
    except h.HTCondorException: print("refused")
`;

describe.skipIf(lacks("other accounts") || lacks("KUNTUR_TEST_PYTHON", PYTHON))("HTCondor's bindings", () => {
  let pool;
  beforeAll(async () => {
    const address = `COLLECTOR_HOST = 127.0.0.1:${await freePort()}\nNETWORK_HOSTNAME = node.pool.test\nNO_DNS = true`;
    const rights = "ALLOW_WRITE = *\nALLOW_ADMINISTRATOR = daemon@*, root@*\nDEFAULT_DOMAIN_NAME = pool.test";
    const knobs = "ENABLE_RUNTIME_CONFIG = true\nSETTABLE_ATTRS_ADMINISTRATOR = TEA\nTEA = green";
    pool = await startPool({ config: `${address}\n${rights}\n${knobs}` });
    await until(() => pool.output(["status", "-master", "-af", "Name"]), "the master's ad");
  });
  afterAll(() => pool.stop());

  async function python(uid, lines) {
    const options = { cwd: pool.work, env: pool.env, uid, gid: uid };
    const { stdout } = await promisify(execFile)(PYTHON, ["-c", PRELUDE + lines.join("\n")], options);
    return stdout.trim().split("\n");
  }

  test("read a master's knobs, but only an administrator changes them, and only through a master's ad", async () => {
    const lines = [
      "knobs = h.RemoteParam(master)",
      "print(knobs['TEA'], knobs.get('COFFEE'))",
      "attempt(lambda: knobs.update(TEA='black'))",
      "stray = h.Collector().locate(h.DaemonType.Master)",
      "stray['MyAddress'] = h.Collector().query(h.AdType.Collector)[0]['MyAddress']",
      "attempt(lambda: h.send_command(stray, h.DaemonCommand.OffFast, None))",
      "attempt(lambda: h.send_command(master, h.DaemonCommand.Reconfig, None))",
    ];
    expect(await python(2, lines)).toEqual(["green None", "refused", "refused", "refused"]);
    expect(await python(1, lines)).toEqual(["green None", "done", "refused", "done"]);
    await until(async () => (await pool.output(["config_val", "-master", "TEA"])) === "black");
  });

  test("switch a daemon off and on", async () => {
    const slots = () => pool.output(["status", "-af", "Name"]);
    await python(1, ["h.send_command(master, h.DaemonCommand.DaemonOffFast, 'STARTD')"]);
    await until(async () => (await slots()) === "");
    await python(1, ["h.send_command(master, h.DaemonCommand.DaemonOn, 'STARTD')"]);
    expect(await until(slots)).toBe("slot1@node.pool.test");
  });
});
