import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { APPTAINER, buildImages, hasApptainer } from "../agent/containers/apptainer.ts";
import { lacks } from "../support/needs.ts";
import { startPool, until } from "../support/pool.ts";

describe.skipIf(lacks("apptainer and a static busybox", hasApptainer))("a pool under Apptainer", () => {
  let pool;
  beforeAll(async () => {
    pool = await startPool({ knobs: { KUNTUR_CONTAINER_RUNTIMES: "apptainer", SINGULARITY: APPTAINER } });
  });
  afterAll(() => pool.stop());

  test("runs a job in the image that it transfers", async () => {
    const { sif } = buildImages(pool.home);
    const cluster = await pool.submit(`container_image = ${sif}\nexecutable = /bin/cat\narguments = /etc/image
      should_transfer_files = YES\nrun_as_owner = false\noutput = out\nqueue`);
    expect(await pool.finished(cluster, "ExitCode")).toBe("0");
    expect(pool.read("out")).toBe("busybox\n");
  });

  test("says that a job waits for a runtime that no machine has", async () => {
    await until(async () => (await pool.output(["status", "-af", "HasSIF"])).includes("true"), "the runtime's test");
    const cluster = await pool.submit("universe = docker\ndocker_image = localhost/absent\nqueue");
    expect(await pool.output(["why", `${cluster}`])).toContain(
      "matches no machine, since the machine has no working Docker or Podman",
    );
  });
});
