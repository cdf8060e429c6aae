import { execFileSync } from "node:child_process";
import { mkdtempSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { workOnSpool } from "../../src/transfer/spool-folder.ts";

async function spooled(...names) {
  const top = mkdtempSync(join(tmpdir(), "kuntur-test-"));
  onTestFinished(() => rmSync(top, { recursive: true }));
  const file = { kind: "file", job: "1.0", from: 0, size: 2, mode: 0o644, base64: btoa("in") } as const;
  await workOnSpool({ kind: "write", top, entries: names.map((name) => ({ ...file, name })) });
  const output = async () => {
    const { files, complaint } = await workOnSpool({ kind: "list", top, job: "1.0" });
    return files?.map(({ name }) => name) ?? complaint;
  };
  return { top, folder: join(top, "1.0"), output };
}

test.each(["cp -a 1.0 copy && mv 1.0 old && mv copy 1.0", "tar cf copy 1.0 && mv 1.0 old && tar xf copy"])(
  "inputs do not pass for output, which would replace their owner's files, after `%s`",
  async (command) => {
    const { top, folder, output } = await spooled("dätä", "changed");
    writeFileSync(join(folder, "changed"), "longer");
    writeFileSync(join(folder, "made"), "in");
    execFileSync("sh", ["-c", command], { cwd: top });
    expect(await output()).toEqual(["changed", "made"]);
  },
);

test("an input that the job has replaced with another is output", async () => {
  const { folder, output } = await spooled("a", "b");
  renameSync(join(folder, "b"), join(folder, "a"));
  expect(await output()).toEqual(["a"]);
});

test("a job whose folder is gone is told so", async () => {
  const { folder, output } = await spooled("a");
  rmSync(folder, { recursive: true });
  expect(await output()).toMatchObject({ problem: expect.stringContaining("no longer at the access point") });
});
