import { spawn } from "node:child_process";
import { once } from "node:events";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { suggest } from "../../src/cli/completion.ts";
import { catalog } from "../../src/main/catalog.ts";
import { lacks } from "../support/needs.ts";
import { preparePool, until } from "../support/pool.ts";

const wordsOf = (answer) => answer.replace(/\t.*/g, "").trim().replaceAll("\n", " ");

test.each([
  ["kuntur to", "words token token_create token_fetch token_list"],
  ["kuntur help token l", "words list"],
  ["kuntur token ", "words create list revoke"],
  ["/usr/bin/kuntur cap --l", "words --lift"],
  ["kuntur down ", "words --fast --json --help"],
  ["kuntur q -bett", "words -better-analyze"],
  ["condor_master -k", "words"],
  ["condor_master -pid ", "files"],
  ["condor_wait ", "files"],
  ["kuntur link ", "folders"],
  ["kuntur link here --f", "words --force"],
  ["kuntur cap --reason -", "words"],
  ["kuntur cap --reason = text --l", "words --lift"],
  ["kuntur simulate --html=", "files"],
  ["kuntur simulate --html =", "files"],
  ["kuntur run -- ls -", "files"],
  ["kuntur completion z", "words zsh"],
  ["condor_config_val MAX_DEF", "words MAX_DEFAULT_LOG"],
  ["kuntur nonsense ", "words"],
])("'%s' is completed from the tables", async (line, expected) => {
  expect(wordsOf(await suggest(catalog, line.split(" ")))).toBe(expected);
});

describe("beside a pool", () => {
  const pool = preparePool({ knobs: { NETWORK_HOSTNAME: "node1.pool.test" } });
  const suggested = async (line) => wordsOf(await pool.output(["completion", "--suggest", "--", ...line.split(" ")]));
  beforeAll(async () => {
    await pool.start();
    await pool.output(["link", "bin"]);
    await pool.submit("executable = /bin/true\nbatch_name = `touch run`\nhold = true\nqueue 12");
    pool.write("sweep.sub", "");
  });
  afterAll(() => pool.stop());

  test("job ids and machines come from the pool", async () => {
    await expect.poll(() => suggested("kuntur why "), { timeout: 30_000 }).toBe("words 1 node1.pool.test");
    await expect.poll(() => suggested("condor_rm 1.1"), { timeout: 30_000 }).toBe("words 1.1 1.10 1.11");
  });

  test("a pool that is frozen or absent offers nothing, and is not waited for", async () => {
    process.kill(pool.pidOf("manager"), "SIGSTOP");
    try {
      expect(await suggested("kuntur why ")).toBe("words");
    } finally {
      process.kill(pool.pidOf("manager"), "SIGCONT");
    }
    const env = { KUNTUR_HOME: pool.path("none"), _CONDOR_LOCK: pool.path("none") };
    const result = await pool.run(["completion", "--suggest", "--", "condor_rm", ""], { env });
    expect(result).toEqual({ status: 0, stdout: "words\n", stderr: "" });
  });

  /** Types each line and a tab at a terminal, and returns what the lines became. */
  async function typeInto(shell, setUp, lines) {
    const env = { ...pool.env, PATH: `${pool.path("bin")}:${pool.env.PATH}`, TERM: "xterm", SHELL: "/bin/sh" };
    pool.write("typed", "");
    const terminal = spawn("script", ["-qec", shell, "/dev/null"], { cwd: pool.work, env });
    let screen = "";
    terminal.stdout.on("data", (text) => (screen += text));
    const noted = () => pool.read("typed").split("\n").slice(0, -1);
    const type = async (line) => {
      const [count, shown] = [noted().length, screen.length];
      terminal.stdin.write(`${line}; echo DONE''${count}\r`);
      // Keys that arrive while a command runs are not the line editor's.
      await until(() => new RegExp(`DONE${count}[^]*READY>`).test(screen.slice(shown)), `${line} in ${shell}`);
    };
    try {
      await type(setUp);
      for (const line of lines) await type(`${line}\t\x01echo >>typed \x05`);
      return noted();
    } finally {
      terminal.stdin.end("exit\r");
      await once(terminal, "exit");
    }
  }

  const SHELLS = {
    bash: ["bash --norc -i", "PS1=READY'>'; source <(kuntur completion bash)"],
    zsh: ["zsh -f", "PS1=READY'>'; bindkey -e; autoload compinit; compinit -uD; source <(kuntur completion zsh)"],
    fish: ["fish -N", "function fish_prompt; echo READY'>'; end; kuntur completion fish | source"],
  };
  for (const [name, [shell, setUp]] of Object.entries(SHELLS)) {
    test(`${name} completes a line at a terminal`, async ({ skip }) => {
      skip(lacks(name) || lacks("script"));
      const lines = [
        "kuntur quar",
        "condor_q -bett",
        "condor_submit swe",
        "kuntur simulate --config=swe",
        "kuntur cap no",
      ];
      // On a loaded machine, the pool may miss the second that it is given.
      await expect
        .poll(() => typeInto(shell, setUp, [...lines, "condor_hold "]), { timeout: 55_000 })
        .toEqual([
          "kuntur quarantine",
          "condor_q -better-analyze",
          "condor_submit sweep.sub",
          "kuntur simulate --config=sweep.sub",
          "kuntur cap node1.pool.test",
          "condor_hold 1",
        ]);
      expect(pool.read("run")).toBeUndefined();
    });
  }
});
