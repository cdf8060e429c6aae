import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, existsSync, openSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { expect, onTestFinished, test } from "vitest";
import { versionOf, versionRead } from "../../src/transfer/inputs.ts";
import { lacks } from "../support/needs.ts";
import { scratchFolder } from "./fixture.ts";

/** Node.js cannot map a file. This writes each line that it is given to the start of one. */
const MAPPER = `import mmap, os, sys
memory = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)
for line in sys.stdin.buffer:
    memory[:len(line)] = line
    print(flush=True)`;

test.skipIf(lacks("python3")).each([tmpdir(), "/dev/shm"].filter(existsSync))(
  "a file in %s that is changed through a memory mapping has a new version",
  async (parent) => {
    const path = `${scratchFolder(parent)}/input`;
    writeFileSync(path, Buffer.alloc(4096));
    const [mapper, file] = [spawn("python3", ["-c", MAPPER, path]), openSync(path, "r")];
    onTestFinished(() => {
      mapper.stdin.end();
      closeSync(file);
    });
    const write = (text: string) => (mapper.stdin.write(`${text}\n`), once(mapper.stdout, "data"));
    await write("one");
    const cached = await versionRead(file, async () => {});
    expect(await versionOf(file)).toBe(cached);
    await write("two");
    expect(await versionOf(file)).not.toBe(cached);
  },
);
