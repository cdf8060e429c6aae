// One description gives the same jobs, whichever way it is submitted.

import { execFileSync } from "node:child_process";
import { chmodSync, readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { textOf } from "../../src/cedar/values.ts";
import { conjuncts, parseAds, printExpr } from "../../src/languages/classad/index.ts";
import { argumentsOf, environmentOf } from "../../src/languages/submit/index.ts";
import { apiAt } from "../support/api.ts";
import { lacks } from "../support/needs.ts";
import { startPool } from "../support/pool.ts";
import { freePort } from "../support/ports.ts";
import { addressesOf, call, startCommand } from "./client.ts";

const PYTHON = process.env.KUNTUR_TEST_PYTHON;
/** The latest release, whose generated attributes Kuntur follows. */
const RELEASE = process.env.KUNTUR_TEST_HTCONDOR?.split(":").at(-1);
const OWNER = process.getuid() === 0 ? { uid: 1, gid: 1 } : {};
const SAMPLES = Number(process.env.SAMPLES ?? 8);

/** A description takes at most one entry of each list. `n`, `word` and `flag` are the queue's variables. */
const CHOICES = [
  ["hold = true", "hold = $(flag)"],
  ["max_idle = 50", "max_materialize = 50", "max_materialize = 2"],
  ["arguments = $(word) $(Process) $(Step)", `arguments = "'$(word) and' $(Row)"`, "arguments = fixed"],
  ["environment = \"A=$(word) B='x y'\"", "environment = A=1"],
  ["getenv = KEPT"],
  ["initialdir = $(word)", "initialdir = one"],
  ["log = job.log", "log = $(word).log"],
  ["output = out.$(Process)", "output = out.$(Process)\nstream_output = true"],
  [
    "should_transfer_files = NO",
    "should_transfer_files = YES\ntransfer_input_files = WORK/$(word)/data",
    "transfer_input_files = WORK/two/data\ninput = WORK/$(word)/data",
    'transfer_output_files = r\ntransfer_output_remaps = "r = r.$(Process)"',
    "should_transfer_files = YES\ncontainer_image = docker://image\ntransfer_input_files = WORK/$(word)/data",
  ],
  ["request_cpus = $(n) + 1", "request_gpus = $(n)", "request_gpus = 1\ngpus_minimum_memory = $(n)1"],
  ["request_memory = $(n)5", "request_memory = 1 GB"],
  ['requirements = Arch == "X86_64" || Memory > 5'],
  ["max_retries = $(n)\nsuccess_exit_code = 3", "max_retries = 2\nretry_until = 1$(n)\non_exit_remove = ExitCode > 99"],
  ["accounting_group = $(word)", "priority = $(n)"],
  ['MY.Word = "$(word)"', "periodic_hold = NumJobStarts > $(n)"],
];
const COMPARED =
  `JobStatus HoldReasonCode HoldReason Cmd TransferExecutable Iwd In Out Err UserLog StreamOut JobUniverse
   ShouldTransferFiles TransferInput TransferOutput TransferOutputRemaps DiskUsage ExecutableSize ContainerImage
   RequestCpus RequestMemory RequestGPUs GPUsMinMemory JobMaxRetries JobSuccessExitCode OnExitRemove AccountingGroup JobPrio
   Word PeriodicHold`.split(/\s+/);
/** HTCondor's clients leave these in a digest, also if they are the same for all jobs. */
const ALWAYS_IN_DIGEST = /^(hold|initialdir|max_materialize)\b/;

const row = fc.record({
  n: fc.integer({ min: 0, max: 2 }),
  word: fc.constantFrom("one", "two"),
  flag: fc.boolean(),
});
const samples = fc.sample(
  fc.record({
    lines: fc.tuple(...CHOICES.map((choices) => fc.option(fc.constantFrom(...choices), { freq: 4 }))),
    program: fc.constantFrom("one/run.sh", "$(word)/run.sh", "true\ntransfer_executable = false"),
    items: fc.array(row, { minLength: 2, maxLength: 3 }),
    count: fc.integer({ min: 1, max: 2 }),
  }),
  { seed: 14, numRuns: SAMPLES },
);

let pool, api;
const commandsOf = ({ program, lines }) =>
  [`executable = ${program}`, ...lines.filter(Boolean)].join("\n").replaceAll("WORK", pool.work);
const rowsOf = ({ items }) => items.map(({ n, word, flag }) => `${n},${word},${flag}\n`).join("");
const descriptionOf = (sample) =>
  `${commandsOf(sample)}\nqueue ${sample.count} n,word,flag from (\n${rowsOf(sample)})\n`;
const submitted = (text, env) => pool.submit(text, { ...OWNER, env });

/** What decides how a job runs. The order of clauses and variables, and the syntax of arguments, do not. */
function essenceOf(ad) {
  const printed = (name) => (ad.get(name) ? printExpr(ad.get(name)) : "undefined");
  return {
    ...Object.fromEntries(COMPARED.map((name) => [name, printed(name)])),
    arguments: argumentsOf(ad),
    environment: Object.fromEntries(environmentOf(ad)),
    requirements: conjuncts(ad.get("Requirements"))
      .map((clause) => printExpr(clause))
      .sort(),
  };
}

async function expectSame(clusters, expected, descriptions) {
  const ads = parseAds(await pool.output(["q", "-long"], OWNER), "auto", "the queue");
  const jobsOf = (cluster) => ads.filter((ad) => ad.number("ClusterId") === cluster).map(essenceOf);
  for (const [index, cluster] of clusters.entries()) {
    expect(jobsOf(cluster).length).toBeGreaterThan(1);
    expect.soft(jobsOf(cluster), `${descriptions[index]}`).toEqual(jobsOf(expected[index]));
  }
}

/** Sends a factory as HTCondor's clients do: the first job's ad without its state, and the commands that vary. */
async function sendFactory(sample, first) {
  const queue = await startCommand(addressesOf(pool).schedd, "QMGMT_WRITE_CMD", OWNER);
  const { result: cluster } = await call(queue, "NewCluster");
  for (const [name, field] of Object.entries(first.toRecord())) {
    if (!/^(JobStatus|HoldReason.*|JobMaterializeLimit|ProcId|ClusterId)$/.test(name))
      await call(queue, "SetAttribute", cluster, -1, textOf(field), name);
  }
  const digest = commandsOf(sample)
    .split("\n")
    .filter((line) => line.includes("$(") || ALWAYS_IN_DIGEST.test(line))
    .concat(`FACTORY.Iwd=${pool.work}`, `Queue ${sample.count} n,word,flag from (\n${rowsOf(sample)})`);
  await call(
    queue,
    "SetJobFactory",
    cluster,
    first.number("JobMaterializeLimit") ?? 2 ** 31 - 1,
    "",
    digest.join("\n"),
  );
  const { result, rest } = await call(queue, "CommitTransactionNoFlags");
  await queue.close();
  if (result < 0) throw new Error(rest.integer() && rest.ad().ErrorReason);
  return cluster;
}

describe.skipIf(lacks("an account that may submit"))("the jobs of condor_submit", () => {
  const env = { KEPT: "from the shell" };
  const expected = [];
  beforeAll(async () => {
    const address = `COLLECTOR_HOST = 127.0.0.1:${await freePort()}\nNETWORK_HOSTNAME = node.pool.test\nNO_DNS = true`;
    pool = await startPool({
      config: `${address}\nDEFAULT_DOMAIN_NAME = pool.test\nALLOW_WRITE = *\nGROUP_NAMES = one, two\nSTART = false`,
    });
    for (const [word, size] of Object.entries({ one: 1000, two: 9000 })) {
      pool.write(`${word}/data`, "x".repeat(size));
      pool.write(`${word}/run.sh`, `#!/bin/sh\n#${"x".repeat(size)}\n`);
      chmodSync(pool.path(word), 0o777);
    }
    const { origin, code } = JSON.parse(await pool.output(["console", "--json"], OWNER));
    api = apiAt(origin, (await apiAt(origin).post("/session", { code })).body.token);
    expected.push(...(await Promise.all(samples.map((sample) => submitted(descriptionOf(sample), env)))));
  });
  afterAll(() => pool.stop());

  test("are those of the HTTP API, with the items in the text or beside it", async () => {
    const [clusters, references] = [[], []];
    for (const [index, sample] of samples.entries()) {
      const { items, count } = sample;
      const text = descriptionOf(sample);
      const request = index % 2 ? { description: commandsOf(sample), items, count } : { description: text };
      const { body } = await api.post("/jobs", { ...request, folder: pool.work });
      const asksForEnvironment = text.includes("getenv");
      expect(body.warnings.some((warning) => warning.includes("no environment"))).toBe(asksForEnvironment);
      clusters.push(body.clusters[0].cluster);
      references.push(asksForEnvironment ? await submitted(text) : expected[index]);
    }
    await expectSame(clusters, references, samples.map(descriptionOf));
  });

  test("are those of a job factory", async () => {
    const firsts = parseAds(
      await pool.output(["q", "-long", "-constraint", "ProcId == 0"], OWNER),
      "auto",
      "the queue",
    );
    const clusters = [];
    for (const [index, sample] of samples.entries()) {
      const first = firsts.find((ad) => ad.number("ClusterId") === expected[index]);
      clusters.push(await sendFactory(sample, first));
    }
    expect(clusters).toHaveLength(SAMPLES);
    await expectSame(clusters, expected, samples.map(descriptionOf));
  });

  test.skipIf(lacks("KUNTUR_TEST_PYTHON", PYTHON))("are those of HTCondor's Python bindings", async () => {
    const descriptions = samples.map(descriptionOf);
    const script = readFileSync(join(import.meta.dirname, "submit-each.py"), "utf8");
    const options = { ...OWNER, cwd: pool.work, env: { ...pool.env, ...env }, input: JSON.stringify(descriptions) };
    const clusters = JSON.parse(execFileSync(PYTHON, ["-W", "ignore", "-c", script], options).toString());
    expect(clusters).toHaveLength(SAMPLES);
    await expectSame(clusters, expected, descriptions);
  });

  test.skipIf(lacks("KUNTUR_TEST_HTCONDOR", RELEASE))("are those of HTCondor's own condor_submit", async () => {
    const descriptions = samples.map(descriptionOf);
    const options = { ...OWNER, cwd: pool.work, env: { ...pool.env, ...env }, stdio: "pipe" };
    const clusters = descriptions.map((text) => {
      pool.write("job.sub", text);
      return Number.parseInt(
        execFileSync(join(RELEASE, "condor_submit"), ["-terse", "job.sub"], options).toString(),
        10,
      );
    });
    expect(clusters).toHaveLength(SAMPLES);
    await expectSame(clusters, expected, descriptions);
  });

  test("are warned of overwriting each other, or refused, in the same way by all", async () => {
    const sweep = "executable = /bin/true\noutput = same\nqueue 2";
    const lossy = "executable = /bin/true\ninput = one/data\noutput = one/data\nqueue";
    const sent = async (description) => (await api.post("/jobs", { description, folder: pool.work })).body;
    expect((await sent(sweep)).warnings).toEqual([expect.stringContaining("both write")]);
    expect((await sent(lossy)).error.problem).toContain("overwrite its own input");
    const wire = async (attributes) => {
      const queue = await startCommand(addressesOf(pool).schedd, "QMGMT_WRITE_CMD", OWNER);
      const { result: cluster } = await call(queue, "NewCluster");
      for (const [name, field] of Object.entries({ Cmd: "/bin/true", Iwd: pool.work, ...attributes }))
        await call(queue, "SetAttribute", cluster, -1, textOf(field), name);
      for (const _ of [0, 1]) await call(queue, "NewProc", cluster);
      const { result, rest } = await call(queue, "CommitTransactionNoFlags");
      await queue.close();
      if (result < 0) rest.integer();
      return rest.ad();
    };
    expect((await wire({ Out: "same" })).WarningReason).toContain("both write");
    expect((await wire({ In: "one/data", Out: "one/data" })).ErrorReason).toContain("overwrite its own input");
    expect((await wire({ DockerNetworkType: "none" })).ErrorReason).toContain("docker_network_type");
  });
});
