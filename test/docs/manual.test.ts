import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import manifest from "../../package.json" with { type: "json" };
import { manualPages } from "../../scripts/manual-pages.js";
import { KUNTUR_VERSION } from "../../src/base/version.ts";
import { catalog } from "../../src/main/catalog.ts";
import { lacks } from "../support/needs.ts";
import { KUNTUR, preparePool } from "../support/pool.ts";

const BUILT = join(import.meta.dirname, "../../dist/man");
const pool = preparePool();
afterAll(() => pool.stop());

const groff = (words, input) => spawnSync("groff", ["-man", "-ww", "-Tutf8", ...words], { input, encoding: "utf8" });

function link(words, PATH) {
  const options = { cwd: pool.path("."), env: { ...pool.env, PATH }, encoding: "utf8" } as const;
  return spawnSync(process.execPath, [KUNTUR, "link", ...words], options);
}

test("package.json has the program's version, and lists every page for npm to install", async () => {
  const pages = await manualPages(catalog);
  expect(manifest.version).toBe(KUNTUR_VERSION);
  expect(manifest.man).toEqual([...pages.keys()].map((file) => `dist/man/${file}`).toSorted());
  for (const [file, text] of pages) expect(readFileSync(join(BUILT, file), "utf8")).toBe(text);
});

describe.skipIf(lacks("groff") || lacks("man"))("the manual pages", () => {
  test("give groff nothing to warn about", () => {
    const { status, stderr } = groff(["-z", ...readdirSync(BUILT).map((file) => join(BUILT, file))]);
    expect({ status, stderr }).toEqual({ status: 0, stderr: "" });
  });

  test("show text as it was written", async () => {
    const texts = [".so /etc/motd", "'br \\fB \\n \\\"", '--a-b "~/x" ^y ` é'];
    const command = { summary: texts[0], details: texts.join("\n\n"), options: { "a\\b": { help: texts[1] } } };
    const pages = await manualPages({ "kuntur odd": async () => ({ command }) });
    const { stdout, stderr } = groff(["-P-cbou"], pages.get("kuntur-odd.1"));
    expect(stderr).toBe("");
    for (const text of [...texts, "--a\\b"]) expect(stdout).toContain(text);
  });

  test.each(["usr/bin", "commands"])("are found by man after kuntur link %s", (folder) => {
    const PATH = `${pool.path(folder)}:${process.env.PATH}`;
    expect(link([folder], PATH)).toMatchObject({ status: 0, stderr: "" });
    for (const page of ["condor_q", "kuntur-token-create"])
      expect(spawnSync("man", ["-w", page], { env: { PATH }, encoding: "utf8" }).stdout).toBe(`${BUILT}/${page}.1\n`);
  });
});

describe("kuntur link", () => {
  test("replaces another installation's pages, but HTCondor's only by force", () => {
    pool.write("old/man/man1/condor_q.1", "HTCondor's");
    symlinkSync("/gone/dist/man/kuntur.1", pool.path("old/man/man1/kuntur.1"));
    expect(link(["old"], pool.path("old")).stderr).toMatch(/^WARNING: .*condor_q.1 is not Kuntur's.*\n$/);
    expect(pool.read("old/man/man1/condor_q.1")).toBe("HTCondor's");
    expect(pool.read("old/man/man1/kuntur.1")).toContain(".TH KUNTUR");
    link(["old", "--force"], "");
    expect(pool.read("old/man/man1/condor_q.1")).toContain(".TH CONDOR_Q");
  });

  test("prints a line that puts its folder first on PATH", () => {
    const folder = pool.path("it's $here");
    const { stderr } = link([folder], "/usr/bin");
    expect(stderr).toContain("is not on your PATH");
    const script = `${stderr.trim().split("\n").at(-1)}; command -v condor_q`;
    expect(spawnSync("sh", ["-c", script], { encoding: "utf8" }).stdout).toBe(`${folder}/condor_q\n`);

    pool.write("htcondor/condor_q", "");
    expect(link([folder], `${pool.path("htcondor")}:${folder}`).stderr).toContain("htcondor come before these");
  });
});

describe("kuntur help", () => {
  test.each([
    ["q", "q"],
    ["condor_q", "q"],
    ["token create", "token create"],
  ])("%s shows that command", async (name, command) => {
    const shown = await pool.output(["help", ...name.split(" ")]);
    expect(shown).toBe(await pool.output([...command.split(" "), "--help"]));
    expect(shown).toMatch(new RegExp(`^Usage: (condor_|kuntur )${command} `));
  });

  test("lists a group of commands", async () => {
    const listed = (await pool.output(["help", "token"])).match(/(?<=^ {2})\S+ \S+/gm);
    expect(listed).toEqual(["token create", "token list", "token revoke"]);
  });

  test.each([
    ["histroy", "did you mean kuntur history?"],
    ["tokn lst", "did you mean kuntur token list?"],
    ["zzzzzz", "kuntur help lists the commands"],
  ])("%s is an error with a cure", async (name, cure) => {
    const stderr = `ERROR: kuntur has no command "${name}"\n  To fix: ${cure}\n`;
    expect(await pool.run(["help", ...name.split(" ")])).toMatchObject({ status: 1, stdout: "", stderr });
  });
});
