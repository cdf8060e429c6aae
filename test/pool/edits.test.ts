import { afterAll, beforeAll, expect, test } from "vitest";
import { startPool, until } from "../support/pool.ts";

let pool;
beforeAll(async () => {
  pool = await startPool();
});
afterAll(() => pool.stop());

test("a file's name can depend on the slot", async () => {
  pool.write("LINUX.dat", "penguin\n");
  const lines = ["executable = /bin/cat", "arguments = $$(OpSys).dat", "transfer_input_files = $$(OpSys).dat"];
  const cluster = await pool.submit([...lines, "output = out", "should_transfer_files = YES", "queue"].join("\n"));
  expect([await pool.finished(cluster, "ExitCode"), pool.read("out")]).toEqual(["0", "penguin\n"]);
});

test("a run returns its files as its ad was when it began", async () => {
  pool.write(
    "wait.sh",
    `#!/bin/sh\ntouch ${pool.work}/begun\nuntil [ -e ${pool.work}/gate ]; do sleep 0.05; done\necho kept\n`,
  );
  const cluster = await pool.submit("executable = wait.sh\noutput = first\nshould_transfer_files = YES\nqueue");
  await until(() => pool.read("begun") === "");
  await pool.output(["qedit", `${cluster}.0`, "Out", '"second"']);
  pool.write("gate", "");
  expect([await pool.finished(cluster, "ExitCode"), pool.read("first")]).toEqual(["0", "kept\n"]);
});

test("a large cluster is queued whole, with a submit event for each job, and listed page by page", async () => {
  const cluster = await pool.submit(
    "executable = /bin/true\narguments = $(Process)\nhold = true\nlog = big.log\nqueue 12000",
  );
  expect(pool.events("big.log")).toHaveLength(12_000);
  expect((await pool.queued(cluster, "Args")).split("\n")).toEqual(
    Array.from({ length: 12_000 }, (_, proc) => `${proc}`),
  );
});
