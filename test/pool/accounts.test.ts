import { statSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { canSwitchUsers, startPool } from "../support/pool.ts";

const NOBODY = { uid: 65534, gid: 65534 };
const DAEMON = { uid: 1, gid: 1 };
const BIN = { uid: 2, gid: 2 };
const HELD = "executable = /bin/true\nhold = true\nqueue";

describe.skipIf(!canSwitchUsers)("a pool that root has started", () => {
  let pool;
  beforeAll(async () => {
    pool = await startPool({ config: "ALLOW_READ = *\nALLOW_WRITE = *\nDENY_WRITE = bin@*" });
  });
  afterAll(() => pool.stop());

  test("runs a job as its owner, whose files its output and log become", async () => {
    const cluster = await pool.submit(
      "executable = /usr/bin/id\narguments = -u\noutput = id\nlog = id.log\nshould_transfer_files = YES\nqueue",
      DAEMON,
    );
    expect(await pool.finished(cluster, "Owner", "ExitCode")).toBe("daemon 0");
    expect([pool.read("id"), statSync(pool.path("id")).uid, statSync(pool.path("id.log")).uid]).toEqual(["1\n", 1, 1]);
  });

  test("lets nobody but the owner and a super user change a job", async () => {
    const job = `${await pool.submit(HELD, DAEMON)}.0`;
    for (const words of [
      ["rm", job],
      ["release", job],
      ["qedit", job, "A", "1"],
    ])
      expect((await pool.run(words, NOBODY)).status).toBe(1);
    expect(await pool.queued(job, "JobStatus", "A")).toBe("5 undefined");
    expect(await pool.output(["rm", job])).toContain("marked for removal");
  });

  test("takes no job from root, or from a user who is denied", async () => {
    expect((await pool.run(["submit"], { input: HELD })).stderr).toContain("(root) is not allowed");
    expect((await pool.run(["submit"], { input: HELD, ...BIN })).stderr).toContain("DENY_WRITE lists it");
    expect((await pool.run(["q"], BIN)).status).toBe(0);
  });
});

test.skipIf(!canSwitchUsers)("a personal pool answers nobody but its owner", async () => {
  const pool = await startPool();
  const env = { _CONDOR_COLLECTOR_HOST: await pool.output(["config_val", "COLLECTOR_HOST"]) };
  const results = [await pool.run(["q"], { ...NOBODY, env }), await pool.run(["status"], { ...NOBODY, env })];
  await pool.stop();
  for (const { stderr } of results) expect(stderr).toContain("permission denied: nobody@");
});
