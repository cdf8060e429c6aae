import { chownSync } from "node:fs";
import { expect, test } from "vitest";
import { lacks } from "../support/needs.ts";
import { KUNTUR, preparePool, until } from "../support/pool.ts";
import { hasSlurm, startSlurm } from "../support/slurm.ts";

const AS_USER = ["setpriv", "--reuid=daemon", "--regid=daemon", "--clear-groups", process.execPath, KUNTUR];

test.skipIf(lacks("other accounts") || lacks("namespaces") || lacks("Slurm with munge and ip", hasSlurm))(
  "an ordinary account's personal pool borrows from Slurm",
  { timeout: 180_000 },
  async () => {
    const pool = preparePool({ knobs: { NETWORK_INTERFACE: "127.0.0.1", START: false } });
    chownSync(pool.home, 1, 1);
    const slurm = await startSlurm();
    const kuntur = (...words) => slurm.run([...AS_USER, ...words], { env: pool.env, cwd: pool.work });
    let factory;
    try {
      slurm.start([...AS_USER, "master", "-f"], pool.env);
      await until(() => kuntur("status", "-af", "Name").catch(() => false), "the pool");
      const options = [
        "--max=1",
        "--memory=1G",
        "--interval=1s",
        `--logs=${pool.path("logs")}`,
        `--scratch=${pool.work}`,
      ];
      factory = slurm.start([...AS_USER, "pilots", ...options], pool.env);
      await until(() => factory.said.includes('"status"'), "the factory");
      pool.write("job.sub", "executable = /bin/echo\narguments = $$(IsPilot)\noutput = out\nqueue");
      await kuntur("run", "job.sub");
      expect(pool.read("out")).toBe("true\n");
    } finally {
      if (factory) await slurm.end(factory);
      await slurm.run(["scancel", "--user=daemon"]);
      await slurm.stop();
      await pool.stop();
    }
  },
);
