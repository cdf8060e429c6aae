import { execFileSync } from "node:child_process";
import { expect, test } from "vitest";
import { KUNTUR } from "../support/pool.ts";

const LIST_LOADED = `process.argv.splice(0, 2, process.execPath, ${JSON.stringify(KUNTUR)});
  process.on("exit", () => console.log(JSON.stringify(Object.keys(require.cache))));
  require(process.argv[1]);`;

// One library, such as zod, takes longer to load than all the rest of a command.
test.each(["q", "status", "history", "rm", "submit", "ssh_to_job", "forward", "why"])("%s loads no library", (name) => {
  const printed = execFileSync(process.execPath, ["-e", LIST_LOADED, "kuntur", name, "-help"], { encoding: "utf8" });
  const loaded = JSON.parse(printed.trim().split("\n").at(-1));
  expect(printed).toContain(name);
  expect(loaded).toContainEqual(expect.stringContaining("cli.cjs"));
  expect(loaded.filter((path) => path.includes("node_modules"))).toEqual([]);
});
