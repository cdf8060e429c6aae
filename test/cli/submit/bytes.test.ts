import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { afterAll, assert, beforeAll, describe, expect, test } from "vitest";
import { KUNTUR, startPool } from "../../support/pool.ts";
import { hasPostgres, sql, startPostgres } from "../../support/postgres.ts";

describe.each(["SQLite", ...(hasPostgres ? ["PostgreSQL"] : [])])("bytes that are not UTF-8, on %s,", (store) => {
  let pool, postgres;
  beforeAll(async () => {
    postgres = store === "PostgreSQL" ? await startPostgres() : undefined;
    pool = await startPool({ knobs: postgres ? { KUNTUR_DATABASE_URL: postgres.url } : {} });
    if (postgres)
      await sql(postgres.url, "SELECT FROM information_schema.tables WHERE table_name = 'history'").then(([table]) =>
        assert(table),
      );
  });
  afterAll(async () => {
    await pool?.stop();
    await postgres?.stop();
  });

  /** In the script, `$odd` is café in Latin-1, and so is what it prints. */
  const shell = async (script) => {
    const text = `odd=$'caf\\xe9'; kuntur() { ${process.execPath} ${KUNTUR} "$@"; }; exec 2>&1 </dev/null; ${script}`;
    return (await promisify(execFile)("bash", ["-ec", text], { cwd: pool.work, env: pool.env, encoding: "latin1" }))
      .stdout;
  };

  test("reach the queue and the history from names, lists, words, variables and the folder", async () => {
    const said = await shell(`
      mkdir "$odd"; cd "$odd"; touch "$odd.in" 'a$(b).in'; ln -s nowhere c.in; echo "$odd" >list
      printf '%s\\n' 'executable = /bin/true' 'hold = true' 'getenv = V*' 'arguments = $(word) $(x)' \\
        'queue x matching *.in' 'input = $(x).in' 'queue x from list' >"$odd.sub"
      env "V=$odd" "V$odd=1" ${process.execPath} ${KUNTUR} submit -terse "word=$odd" "$odd.sub"
      kuntur q -long 1.3 | grep -aE '^(Iwd|In|Environment) '; kuntur rm 1`);
    expect(said).toContain('Environment = "V=café Vcafé=1"\nIn = "café.in"\n');
    expect(said).toContain(`Iwd = "${pool.work}/café"`);
    expect(said.match(/^WARNING.*?UTF-8|^WARNING/gm)).toEqual(["WARNING: list:1: this line is not valid UTF-8"]);
    for (const proc of [0, 1, 2, 3]) await pool.finished(`1.${proc}`, "JobStatus");
    expect(await shell("kuntur history 1 -af ProcId Args | LC_ALL=C sort")).toBe(
      "0 café a$(b).in\n1 café c.in\n2 café café.in\n3 café café\n",
    );
  });
});

test("a command gets its words, variables, folder and input as they are", async ({ onTestFinished }) => {
  const pool = await startPool();
  onTestFinished(() => pool.stop());
  const script = `odd=$'caf\\xe9'; mkdir "$odd"; cd "$odd"; echo input >"$odd"
    printf '%s\\n' '#!/bin/sh' 'printf "%s|" "$1" "$V" "$LINES2" "\${PWD##*/}"; cat' >"$odd.sh"; chmod +x "$odd.sh"
    V=$odd LINES2=$'a\\n$$(b)' ${process.execPath} ${KUNTUR} run --memory 64MB -- "./$odd.sh" "$odd" <"$odd"`;
  const options = { cwd: pool.work, env: pool.env, encoding: "latin1" };
  expect((await promisify(execFile)("bash", ["-ec", script], options)).stdout).toBe("café|café|a\n$$(b)|café|input\n");
});

test("the command of a queue statement and a DAG's script get words and variables as they are", async ({
  onTestFinished,
}) => {
  const pool = await startPool();
  onTestFinished(() => pool.stop());
  const script = `odd=$'caf\\xe9'; export V="$odd's \\\\n" W=plain
    printf '%s\\n' '#!/bin/sh' 'printf "%s|" "$1" "$V" "$W" "$KUNTUR_SCRIPT" >>seen; echo item' >tell; chmod +x tell
    printf '%s\\n' 'executable = /bin/true' "queue from ./tell $odd |" >a.sub
    printf '%s\\n' 'JOB a a.sub NOOP' 'SCRIPT PRE a tell pre' 'ENV GET V W' >a.dag
    ${process.execPath} ${KUNTUR} submit -dry-run /dev/null a.sub >&2; ${process.execPath} ${KUNTUR} run a.dag; cat seen`;
  const { stdout } = await promisify(execFile)("bash", ["-ec", script], {
    cwd: pool.work,
    env: pool.env,
    encoding: "latin1",
  });
  expect(stdout).toBe("café|café's \\n|plain||pre|café's \\n|plain||");
});
