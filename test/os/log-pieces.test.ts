import { mkdtempSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { configFromText } from "../../src/languages/config/index.ts";
import { readLogPiece } from "../../src/os/daemon/log-pieces.ts";

test("a fetch follows its log through a rotation, and fails once that file is gone", async () => {
  const folder = mkdtempSync(join(tmpdir(), "kuntur-pieces-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const [config, path] = [configFromText(`LOG = ${folder}`), join(folder, "StartLog")];
  writeFileSync(path, "first file");
  const { inode } = await readLogPiece(config, { log: "STARTD", from: 0 });
  renameSync(path, `${path}.old`);
  writeFileSync(path, "second log");
  const next = () => readLogPiece(config, { log: "STARTD", from: 6, inode });
  expect(atob((await next()).base64)).toBe("file");
  rmSync(`${path}.old`);
  await expect(next()).rejects.toThrow("removed or emptied");
});
