import { execFile, execFileSync } from "node:child_process";
import { cpSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { lacks } from "../support/needs.ts";
import { KUNTUR, preparePool, until } from "../support/pool.ts";
import { inTerminal } from "../support/terminal.ts";

const EXAMPLES = join(import.meta.dirname, "../../examples");
const GUIDE = readFileSync(join(import.meta.dirname, "../../docs/guide.md"), "utf8");

const blocksOf = (language) =>
  Array.from(GUIDE.matchAll(new RegExp(`^\`\`\`${language}\n([^]*?)^\`\`\``, "gm")), ([, text]) => text);
const STEPS = blocksOf("console")
  .flatMap((block) => block.split(/^\$ /m).slice(1))
  .map((step) => [step.slice(0, step.indexOf("\n")), step.slice(step.indexOf("\n") + 1)]);

const patternOf = (shown) =>
  shown
    .split("...")
    .map((part) => part.replace(/[^\w\s]/g, "\\$&"))
    .join("[^]*?");

// What a reader's shell carries from one step to the next.
let pool, folder, cluster;
beforeAll(async () => {
  // A job's own /tmp would hide the commands, which are linked there.
  pool = preparePool({ knobs: { MOUNT_UNDER_SCRATCH: "" } });
  pool.write("mailer", `#!/bin/sh\ncat >>${pool.path("mail")}\n`);
  pool.env._CONDOR_SENDMAIL = pool.path("mailer");
  await pool.start();
  folder = pool.work;
  cpSync(EXAMPLES, folder, { recursive: true, filter: (path) => !/\/results$|\.dag\./.test(path) });
  execFileSync(process.execPath, [KUNTUR, "link", join(pool.home, "bin")]);
  // The README's steps come first, so the guide cannot count on any cluster id.
  execFileSync(process.execPath, [KUNTUR, "run", "--", "uname", "-a"], { cwd: folder, env: pool.env, stdio: "ignore" });
});
afterAll(() => pool.stop());

test.each(STEPS)("$ %s", async (command, shown) => {
  // A job reaches the history a moment after condor_wait has seen its end, which no reader types fast enough to notice.
  if (command.startsWith("condor_history $cluster")) await until(async () => !(await pool.queued(cluster, "ProcId")));
  const env = { ...pool.env, PATH: `${pool.home}/bin:${pool.env.PATH}`, cluster };
  const { error, output, state } = await new Promise((resolve) => {
    const script = `{ ${command}; } 2>&1 && printf '%s\\n' "$PWD" "$cluster" >&2`;
    execFile("sh", ["-c", script], { cwd: folder, env }, (error, output, state) => resolve({ error, output, state }));
  });
  if (state) [folder, cluster] = state.split("\n");
  expect({ error, output }).toEqual({
    error: null,
    output: expect.stringMatching(new RegExp(`^${patternOf(shown)}$`)),
  });
});

test.skipIf(lacks("script")).each(blocksOf("shell-session"))("example %# works in a terminal", async (block) => {
  const [first, ...typed] = block.split(/^(?:job)?\$ (.*)\n/m).slice(1);
  const terminal = inTerminal(first, {
    cwd: pool.work,
    env: { ...pool.env, PATH: `${pool.home}/bin:${pool.env.PATH}` },
  });
  // What is shown and what is typed take turns.
  for (const [index, text] of typed.entries()) {
    if (index % 2 === 0) await terminal.shows(new RegExp(patternOf(text)));
    else await terminal.shows(/[$#] $/).then(() => terminal.type(`${text}\r`));
  }
  expect(await terminal.exited).toBe(0);
});

test("the summary that the guide promises is sent", async () => {
  expect(await until(() => pool.read("mail"))).toMatch(/^Subject: .* has ended: 1 of 1 job succeeded$/m);
});

test("what the guide quotes is in the examples", () => {
  const files = readdirSync(EXAMPLES, { recursive: true }).filter((name) => /\.(sub|dag)$/.test(name));
  const all = files.map((name) => readFileSync(join(EXAMPLES, name), "utf8")).join("\n");
  expect(blocksOf("ini").filter((block) => !all.includes(block))).toEqual([]);
  expect(STEPS.length).toBeGreaterThan(10);
});
