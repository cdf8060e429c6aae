import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";
import { KUNTUR } from "../support/pool.ts";

test("output that meets a full disk is an error with its cause", () => {
  const words = ["-c", 'exec "$@" > /dev/full', "sh", process.execPath, KUNTUR, "version"];
  const { status, stderr } = spawnSync("/bin/sh", words, { encoding: "utf8" });
  expect([status, stderr]).toEqual([
    1,
    expect.stringMatching(/^ERROR: cannot write the output: ENOSPC.*\n.*make room.*\n$/),
  ]);
});
