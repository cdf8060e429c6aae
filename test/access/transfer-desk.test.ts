import { PassThrough } from "node:stream";
import { expect, test, vi } from "vitest";
import { TransferServer } from "../../src/access/transfers.ts";
import { systemClock } from "../../src/os/system.ts";
import type { FromAccessPoint } from "../../src/protocol/access-messages.ts";
import { OwnUserFiles } from "../../src/transfer/own-files.ts";

test("streams take no turn, a wait is reported, and a run that was superseded meanwhile is not served", async () => {
  const reports: FromAccessPoint[] = [];
  const log = { info() {}, warn() {}, error() {} };
  const settings = { maxAtOnce: { inputs: 1, outputs: 1 }, limitsMiB: {} };
  const options = { clock: systemClock, log, filesOf: () => new OwnUserFiles() };
  const handler = new TransferServer(options, settings, (message) => reports.push(message));
  const open = (run, purpose) => {
    const channel = new PassThrough();
    const confirm = () => Promise.reject(new Error("the run is over"));
    handler.accept({ found: { run, owner: "ann", job: {} }, purpose, channel, confirm });
    return channel;
  };
  const others = [open("1-1", "streams"), open("1-2", "streams"), open("1-3", "inputs")];
  const [first, second] = [open("1-4", "outputs"), open("1-5", "outputs")];
  expect(reports).toEqual([{ kind: "queued", run: "1-5", delay: expect.stringContaining("DOWNLOADS = 1") }]);
  first.destroy();
  await vi.waitUntil(() => second.destroyed, 30_000);
  expect(reports.at(-1)).toEqual({ kind: "queued", run: "1-5" });
  expect(others.map((channel) => channel.destroyed)).toEqual([false, false, false]);
  for (const channel of others) channel.destroy();
});
