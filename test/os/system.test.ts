import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { closeSync, mkdtempSync, openSync, rmSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir, userInfo } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { accountById, accountByName, distFile, groupsOf, peerUid, tryLock } from "../../src/os/system.ts";

function temporaryPath(name: string): string {
  const folder = mkdtempSync(join(tmpdir(), "kuntur-system-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return join(folder, name);
}

test("both ends of a Unix socket learn the other's user, and a closed one tells nothing", async () => {
  const path = temporaryPath("socket");
  const server = createServer().listen(path);
  const client = connect(path);
  const [accepted] = await once(server, "connection");
  expect([peerUid(client), peerUid(accepted)]).toEqual([userInfo().uid, userInfo().uid]);
  client.destroy();
  server.close();
  expect(() => peerUid(client)).toThrow("closed");
});

test("accounts are found by id and by their exact name only", () => {
  const { username: name, uid, gid, homedir: home } = userInfo();
  expect(accountById(uid)).toEqual({ name, uid, gid, home });
  expect(accountByName(name)).toEqual({ name, uid, gid, home });
  expect(groupsOf({ name, uid, gid, home })).toContain(gid);
  expect([accountByName(`${name}\0x`), accountByName(""), accountById(3_999_999_999)]).toEqual([
    undefined,
    undefined,
    undefined,
  ]);
});

test("a lock has one holder, until its file is closed", () => {
  const path = temporaryPath("lock");
  const [first, second] = [openSync(path, "w"), openSync(path, "w")];
  expect([tryLock(first), tryLock(second)]).toEqual([true, false]);
  closeSync(first);
  expect(tryLock(second)).toBe(true);
  closeSync(second);
});

test("a subreaper collects an orphan, and leaves Node the exit status of its own child", () => {
  // The script spins, so that Node cannot reap the shell before reapOrphans has seen both zombies.
  const script = `
    const fs = require("node:fs"), addon = { exports: {} };
    process.dlopen(addon, process.argv[1]);
    addon.exports.becomeSubreaper();
    const shell = require("node:child_process").spawn("/bin/sh", ["-c", '(sleep 0.1 & echo $! >"$0"); exit 7', process.argv[2]]);
    const isZombie = (pid) => fs.readFileSync("/proc/" + pid + "/stat", "utf8").includes(") Z ");
    while (!isZombie(shell.pid));
    const orphan = Number(fs.readFileSync(process.argv[2], "utf8"));
    while (!isZombie(orphan));
    addon.exports.reapOrphans([shell.pid]);
    shell.on("exit", (code) => console.log(fs.existsSync("/proc/" + orphan), code));`;
  const words = ["-e", script, distFile("system.node"), temporaryPath("pid")];
  expect(spawnSync(process.execPath, words, { encoding: "utf8", env: { PATH: process.env.PATH } }).stdout).toBe(
    "false 7\n",
  );
});
