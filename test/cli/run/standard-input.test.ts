import { execFile, spawn } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { text } from "node:stream/consumers";
import { promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { KUNTUR, startPool, until } from "../../support/pool.ts";

let pool;
beforeAll(async () => {
  pool = await startPool();
  pool.write("lines", "a\nb\nc\n");
});
afterAll(() => pool.stop());

const RUN = `${process.execPath} ${KUNTUR} run --memory 64MB`;
const TRANSFERRING = ["--append", "should_transfer_files = YES"];
const shell = async (line) =>
  (await promisify(execFile)("bash", ["-c", line], { cwd: pool.work, env: pool.env })).stdout;

/** Its standard input stays open. */
function start(...words) {
  const child = spawn(process.execPath, [KUNTUR, "run", "--memory", "64MB", ...words], {
    cwd: pool.work,
    env: pool.env,
  });
  const result = Promise.all([text(child.stdout), text(child.stderr), once(child, "exit")]);
  return { child, ended: result.then(([stdout, stderr, [status]]) => ({ stdout, stderr, status })) };
}

describe.concurrent("a command", () => {
  test.each([
    ["a pipe", `printf 'a\\nb\\n' | ${RUN} -- wc -l`, "2\n"],
    ["a file", `${RUN} -- wc -l <lines`, "3\n"],
    ["what is left of a file, which stays for the shell", `{ read -r; ${RUN} -- cat; cat; } <lines`, "b\nc\nb\nc\n"],
    ["a pipe with no end", `yes | ${RUN} -- head -1`, "y\n"],
    ["none of a loop's pipe", `seq 2 | while read -r n; do ${RUN} -- echo "<$n>"; done`, "<1>\n<2>\n"],
    ["as much as it wants of a shell's pipe", `seq 3 | { ${RUN} -- sh -c 'read a; echo "<$a>"'; cat; }`, "<1>\n2\n3\n"],
    [
      "no part of a shell's pipe when it runs again",
      `seq 3 | { ${RUN} --append max_retries=1 -- sh -c 'test -e read || { read a; touch read; exit 1; }; cat || echo fails'; cat; }`,
      "fails\n2\n3\n",
    ],
    [
      "all of a shell's pipe if it transfers, and says so",
      `seq 3 | { ${RUN} --append should_transfer_files=YES -- wc -l 2>&1 | cut -c -39; cat; }`,
      "WARNING: the command is given all that \n3\n",
    ],
    ["nothing from a closed descriptor", `${RUN} -- wc -c <&-`, "0\n"],
  ])("reads %s", async (_, line, output) => {
    expect(await shell(line)).toBe(output);
  });

  test.each([[[]], [TRANSFERRING]])("gets every byte of a large input, with the options %j", async (options) => {
    const input = randomBytes(5 * 2 ** 20);
    const output = await pool.output(["run", ...options, "--", "sha256sum"], { input });
    expect(output).toBe(`${createHash("sha256").update(input).digest("hex")}  -`);
  });

  test("that reads nothing does not wait for a pipe that stays open", async () => {
    expect(await start("--", "echo", "done").ended).toEqual({ stdout: "done\n", stderr: "", status: 0 });
  });

  test("gets input that comes late, and all of it again when it runs again", async () => {
    const script = 'read -r first; test -e again || { touch again; exit 1; }; touch ready; echo "$first"; cat';
    const { child, ended } = start("--append", "max_retries = 1", "--", "sh", "-c", script);
    child.stdin.write("one\ntwo\n");
    await until(() => pool.read("ready") !== undefined);
    child.stdin.end("three\n");
    expect(await ended).toMatchObject({ stdout: "one\ntwo\nthree\n", status: 0 });
  });
});

test("an interrupt removes a job that waits for input, and its files", async () => {
  const { child, ended } = start("--", "sh", "-c", "touch waiting; exec cat");
  await until(() => pool.read("waiting") !== undefined);
  const folder = (await pool.output(["q", "-af", "In"])).replace(/\/in$/, "");
  child.kill("SIGINT");
  expect((await ended).status).toBe(130);
  await until(async () => (await pool.output(["q", "-af", "ClusterId"])) === "");
  expect(() => readdirSync(folder)).toThrow("ENOENT");
});
