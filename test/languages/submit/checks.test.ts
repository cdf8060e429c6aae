import { expect, test } from "vitest";
import { submit } from "./fixture.ts";

const files = { "mon/a.csv": "1", "tue/a.csv": "2", "in.0": "", "locked/x": "", "bom.sh": "\xEF\xBB\xBF#!/bin/sh\n" };
const run = (commands: string) => submit(`${commands}\nqueue 2`, { files, purpose: "run" });

test.each([
  ["input = in.$(Process)", /in.1 as input: it does not exist/],
  ["transfer_input_files = locked/x", /may not read it/],
  ["transfer_input_files = mon/*.csv", /wildcards/],
  ["transfer_input_files = mon/a.csv, tue/a.csv", /both arrive as a.csv/],
  ["transfer_input_files = mon/, tue/", /both arrive as a.csv/],
  ["output = mon", /names a folder/],
  ["error = locked/new/err", /may not create files in \/home\/ana\/locked/],
  ["log = in.0/log", /in.0 is not a folder/],
  ["output = new/out\nshould_transfer_files = no", /folder \/home\/ana\/new does not exist/],
  ["executable = bom.sh", /byte order mark/],
  ["universe = local", /outside the vanilla universe/],
  ["container_image = docker://debian", /does not run containers/],
  ["transfer_input_files = osdf:///a", /by URL/],
  ["+DeferralTime = 5", /at a set time/],
  ["checkpoint_exit_code = 85", /checkpoints/],
  ["use_x509userproxy = true", /credentials/],
])("%j passes a dry run but is not queued", (commands, message) => {
  expect(submit(`${commands}\nqueue 2`, { files }).ads).toHaveLength(2);
  expect(() => run(commands)).toThrow(message);
  expect(() => run(commands)).toThrow(/^job.sub:2: /);
});

test.each([
  ["notification = error", /does not send e-mail/],
  ["accounting_group = physics", /accounting group/],
  ["input = later\nhold = true", /does not exist/],
  ["output = new/out.$(Process)", /shared file system/],
])("%j is queued with one warning", (commands, problem) => {
  expect(run(commands).warnings).toMatchObject([{ problem: expect.stringMatching(problem), at: { line: 2 } }]);
});

test.each([
  "notification = never",
  "input = later\nskip_filechecks = true",
  "transfer_input_files = data.$$(OpSys)",
  "transfer_input_files = mon/a.csv, mon/a.csv",
  "output = new/out\nshould_transfer_files = yes",
])("%j is queued without a word", (commands) => {
  expect(run(commands).warnings).toEqual([]);
});
