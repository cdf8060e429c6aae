import { execFile, execFileSync } from "node:child_process";
import { cpSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { KUNTUR, startPool } from "../support/pool.ts";

const EXAMPLES = join(import.meta.dirname, "../../examples");
const GUIDE = readFileSync(join(import.meta.dirname, "../../docs/guide.md"), "utf8");

const blocksOf = (language) =>
  Array.from(GUIDE.matchAll(new RegExp(`^\`\`\`${language}\n([^]*?)^\`\`\``, "gm")), ([, text]) => text);
const STEPS = blocksOf("console")
  .flatMap((block) => block.split(/^\$ /m).slice(1))
  .map((step) => [step.slice(0, step.indexOf("\n")), step.slice(step.indexOf("\n") + 1)]);

let pool, folder;
beforeAll(async () => {
  pool = await startPool();
  folder = pool.work;
  cpSync(EXAMPLES, folder, { recursive: true, filter: (path) => !/\/results$|\.dag\./.test(path) });
  execFileSync(process.execPath, [KUNTUR, "link", join(pool.home, "bin")]);
});
afterAll(() => pool.stop());

test.each(STEPS)("$ %s", async (command, shown) => {
  const env = { ...pool.env, PATH: `${pool.home}/bin:${pool.env.PATH}` };
  const { error, output, endedIn } = await new Promise((resolve) => {
    execFile("sh", ["-c", `{ ${command}; } 2>&1 && pwd >&2`], { cwd: folder, env }, (error, output, endedIn) =>
      resolve({ error, output, endedIn }),
    );
  });
  folder = endedIn.trim() || folder;
  const pattern = shown
    .split("...")
    .map((part) => part.replace(/[^\w\s]/g, "\\$&"))
    .join("[^]*");
  expect({ error, output }).toEqual({ error: null, output: expect.stringMatching(new RegExp(`^${pattern}$`)) });
});

test("what the guide quotes is in the examples", () => {
  const files = readdirSync(EXAMPLES, { recursive: true }).filter((name) => /\.(sub|dag)$/.test(name));
  const all = files.map((name) => readFileSync(join(EXAMPLES, name), "utf8")).join("\n");
  expect(blocksOf("ini").filter((block) => !all.includes(block))).toEqual([]);
  expect(STEPS.length).toBeGreaterThan(10);
});
