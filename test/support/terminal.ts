import { execFileSync, spawn } from "node:child_process";
import { stripVTControlCharacters } from "node:util";
import { onTestFinished } from "vitest";
import { until } from "./pool.ts";

/** Runs a command line on a real terminal of 30 rows and 100 columns, which util-linux's `script` provides. */
export function inTerminal(line, { env, ...options }, prefix = []) {
  const setUp = `stty rows 30 cols 100; echo "$(tty) is ready"; ${line}`;
  const [program, ...words] = [...prefix, "script", "-qec", setUp, "/dev/null"];
  const child = spawn(program, words, { ...options, env: { ...env, SHELL: "/bin/sh", TERM: "dumb" } });
  let [printed, seen] = ["", 0];
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (bytes) => (printed += bytes));
  const exited = new Promise((resolve) => child.on("close", resolve));
  onTestFinished(() => void child.kill("SIGKILL"));
  const screen = () => stripVTControlCharacters(printed).replaceAll("\r", "");
  return {
    exited,
    screen,
    type: (keys) => void child.stdin.write(keys),
    /** Waits for this to appear after what was waited for last. */
    async shows(pattern) {
      const found = await until(() => pattern.exec(screen().slice(seen))).catch(() => {
        throw new Error(`${pattern} did not appear in:\n${screen()}`);
      });
      seen += found.index + found[0].length;
      return found;
    },
    resize: (rows, columns) => execFileSync("stty", ["-F", screen().split(" ")[0], "rows", rows, "cols", columns]),
  };
}
