import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { connect, createServer, type Socket } from "node:net";
import { tmpdir, userInfo } from "node:os";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";
import type { Hold } from "../../src/core/queue/outcome.ts";
import type { AdRecord } from "../../src/languages/classad/index.ts";
import type { Account } from "../../src/os/system.ts";
import { removeTree } from "../../src/transfer/disk.ts";
import { forAccount } from "../../src/transfer/for-account.ts";
import type { Inputs, OutputScope } from "../../src/transfer/sandbox-files.ts";

const { username, uid, gid, homedir } = userInfo();
export const ME: Account = { name: username, uid, gid, home: homedir };
export const SUCCESS: OutputScope = { kind: "everything", exit: { kind: "code", code: 0 } };

export function scratchFolder(parent = tmpdir()): string {
  const folder = mkdtempSync(join(parent, "kuntur-files-"));
  onTestFinished(() => removeTree(folder));
  return folder;
}

/** A name that ends in a slash is a folder. */
export function writeTree(folder: string, files: Record<string, string>): void {
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(name.endsWith("/") ? join(folder, name) : dirname(join(folder, name)), { recursive: true });
    if (!name.endsWith("/")) writeFileSync(join(folder, name), text);
  }
}

/** Regular files with their text, and empty folders. */
export function readTree(folder: string, prefix = ""): Record<string, string> {
  const entries = readdirSync(folder, { withFileTypes: true });
  if (entries.length === 0 && prefix) return { [prefix]: "" };
  return Object.fromEntries(
    entries.flatMap((entry) => {
      const path = join(folder, entry.name);
      if (entry.isDirectory()) return Object.entries(readTree(path, `${prefix}${entry.name}/`));
      return entry.isFile() ? [[prefix + entry.name, readFileSync(path, "utf8")]] : [];
    }),
  );
}

/** One run of a job, with an access point that listens on a real socket. */
export async function startRun(ad: AdRecord, home: Record<string, string> = {}, account = ME) {
  const root = scratchFolder();
  const [iwd, folder, address] = [join(root, "home"), join(root, "sandbox"), join(root, "socket")];
  mkdirSync(iwd);
  writeTree(iwd, home);
  const { user, sandbox } = forAccount(account);
  const files = { run: `1-${root}`, job: { Iwd: iwd, ...ad }, slot: { OpSys: "LINUX" } };
  const served: { socket: Socket; outcome: Promise<unknown> }[] = [];
  const server = createServer((socket) => {
    served.push({ socket, outcome: user.serve(files, socket).catch((error: unknown) => error) });
  }).listen(address);
  await once(server, "listening");
  onTestFinished(() => void server.close());
  await sandbox.create(folder, {});
  const dial = (): Socket => connect(address);

  return {
    root,
    iwd,
    folder,
    files,
    user,
    sandbox,
    served,
    dial,
    async fetch(): Promise<Inputs> {
      const fetched = await sandbox.fetchInputs(folder, files.job, dial());
      if (fetched.kind === "failed") throw new Error(fetched.hold.reason);
      return JSON.parse(JSON.stringify(fetched.inputs));
    },
    async fetchHold(): Promise<Hold | undefined> {
      const fetched = await sandbox.fetchInputs(folder, files.job, dial());
      return fetched.kind === "failed" ? fetched.hold : undefined;
    },
    /** Keeps the receipt, as the manager does. */
    async stage(inputs: Inputs, scope = SUCCESS) {
      const { receipt, ...staged } = await sandbox.stageOutputs(folder, inputs, scope, dial());
      Object.assign(files, { receipt });
      return staged;
    },
    /** Fetches, lets the job write `written`, stages and publishes. */
    async complete(written: Record<string, string>, scope = SUCCESS): Promise<Hold | undefined> {
      const inputs = await this.fetch();
      writeTree(folder, written);
      const { hold } = await this.stage(inputs, scope);
      const unpublished = await user.publish(files);
      return hold ?? unpublished;
    },
  };
}
