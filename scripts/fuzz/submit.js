import assert from "node:assert/strict";
import { ClassAd } from "../../src/languages/classad/index.ts";
import { configFromText } from "../../src/languages/config/index.ts";
import {
  argumentsOf,
  draftClusters,
  environmentOf,
  expandMatchMacros,
  parseRemaps,
  readDescription,
} from "../../src/languages/submit/index.ts";

export const seeds = [
  `executable = run.sh\narguments = "one 'two three' ""$(Process)"" $$(OpSys:any) $$([1 + 2])"\nqueue 3`,
  "executable = run.sh\nenvironment = A=1;B=$(x)\ngetenv = H*, !PATH\nqueue 2 x in [::2] (a, b c)",
  "executable = run.sh\nrequest_memory = $(m) GB\nrequest_seats = $(n)\nqueue m, n from (\n1.5, 2\n4 0\n)",
  "executable = run.sh\ntransfer_input_files = $(f), data/\noutput = $Fn(f).out\nqueue f matching files *.s[a-h] d*/?",
  'executable = run.sh\nmax_retries = 2\nretry_until = 3\n+Tag = "a"\nrequirements = Memory > 5 || Big\nqueue',
  'executable = run.sh\ntransfer_output_remaps = "a = b\\;c; d = e"\nrequest_gpus = 1\ngpus_minimum_runtime = 12.1\nqueue',
  "include : common\nif defined n\nuse template : T(4)\nendif\nqueue from rows\nexecutable = data/x\nqueue",
  "universe = docker\ndocker_image = a\ncron_hour = 1\nconcurrency_limits = a:2\nkill_sig = 2\nqueue",
];

export const tokens = [
  ["\nqueue ", " in ", " from ", " matching ", "[1:", "$(", "$$(", "$$([", "$(Item)", "$INT(", "\\\n", "''", '""', "|"],
  ["\n+", "\nMY.", "\nrequest_", "\nshell = ", "\nrank = ", "\nuniverse = ", "\ninitialdir = ", "://", "*", "/"],
].flat();

const contents = new Map([
  ["/home/run.sh", "#!/bin/sh\n"],
  ["/home/data/x", "x"],
  ["/home/common", "executable = run.sh\nn = 1\n"],
  ["/home/rows", "a b\nc, d\n"],
]);
const folders = new Map([
  ["/home", ["run.sh", "data", "common", "rows"]],
  ["/home/data", ["x"]],
]);
const list = (path) => folders.get(path.replace(/\/$/, ""));
const kindOf = (path) => (contents.has(path) ? "file" : list(path) && "folder");

const submitter = {
  account: "user",
  folder: "/home",
  environment: { HOME: "/home", PATH: "/bin" },
  nowSeconds: 1_700_000_000,
  config: configFromText("SUBMIT_TEMPLATE_NAMES = T\nSUBMIT_TEMPLATE_T = request_cpus = $(1)"),
  random: () => 0.5,
  files: {
    kindOf,
    allows: (path) => kindOf(path) !== undefined,
    sizeKiB: () => 1,
    head: (path) => contents.get(path) ?? "",
    list: (path) => list(path) ?? [],
  },
};
const host = {
  read: (path) => (contents.has(`/home/${path}`) ? Buffer.from(contents.get(`/home/${path}`)) : undefined),
  run: () => Buffer.from("a\n"),
  write() {},
};

export function fuzz(text) {
  const source = { file: "job.sub", text };
  const description = readDescription({ source, limit: { jobs: 20, name: "the fuzzer" } }, submitter, host);
  const ids = description.clusters.map((_, index) => index + 1);
  const purpose = text.length % 2 === 0 ? "run" : "preview";
  for (const { template, jobs } of draftClusters(description, ids, submitter, { purpose }).clusters) {
    assert.equal(Object.keys(jobs[0]).length, 0, "the template is the first job");
    const ad = ClassAd.fromRecord(jobs.at(-1), ClassAd.fromRecord(template));
    environmentOf(ad);
    parseRemaps(ad.string("TransferOutputRemaps") ?? "");
    expandMatchMacros(argumentsOf(ad).join(" "), ad, new ClassAd());
  }
}
