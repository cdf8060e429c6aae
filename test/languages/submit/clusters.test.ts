import fc from "fast-check";
import { expect, test } from "vitest";
import type { ClassAd } from "../../../src/languages/classad/index.ts";
import { submit } from "./fixture.ts";

const files = { "small/in": "x", "large/in": "x".repeat(2 << 20), "other.sh": "x".repeat(5000) };

/** Values that switch other steps on and off. The empty one leaves the command unset. */
const CHOICES = {
  executable: ["run.sh", "other.sh"],
  initialdir: ["", "small", "large"],
  input: ["", "in"],
  output: ["", "out"],
  log: ["", "log"],
  arguments: ["", "plain", '"quoted"'],
  getenv: ["", "true"],
  universe: ["", "local"],
  hold: ["", "true"],
  priority: ["", "4"],
  request_cpus: ["", "1", "8"],
  request_gpus: ["", "0", "2"],
  gpus_minimum_memory: ["", "4G"],
  request_seats: ["", "3"],
  requirements: ["", "Cpus > 2"],
  transfer_input_files: ["", "in", "https://data.test/a"],
  should_transfer_files: ["", "YES"],
  max_retries: ["", "2"],
  cron_hour: ["", "3"],
  "MY.RequestMemory": ["0", "900"],
};

function meaningOf(ad: ClassAd) {
  return Object.fromEntries(
    Object.entries(ad.toRecord()).filter(
      ([name, field]) => name !== "ClusterId" && (typeof field !== "object" || field.expr !== "undefined"),
    ),
  );
}

test("a job of a sweep, or of one of many queue statements, is the same as if it were submitted alone", () => {
  const names = Object.keys(CHOICES);
  const row = fc.tuple(...Object.values(CHOICES).map((values) => fc.constantFrom(...values)));
  const setup = { files, environment: { HOME: "/home/ana" } };
  fc.assert(
    fc.property(
      fc.array(row, { minLength: 2, maxLength: 4 }),
      fc.subarray(names, { minLength: 1 }),
      (rows, varying) => {
        const linesOf = (values: string[]) =>
          names.map((name, index) => `${name} = ${(varying.includes(name) ? values : rows[0])[index]}\n`).join("");
        const items = rows.map((values) => ["#", ...values.filter((_, index) => varying.includes(names[index]))]);
        const list = items.map((values) => `x${values.join("\x1f")}`).join("\n");
        const sweep = submit(`${linesOf(rows[0])}queue mark ${varying.join(" ")} from (\n${list}\n)`, setup);
        const alone = rows.map((values) => submit(`${linesOf(values)}queue`, setup).ads[0]);
        expect(sweep.ads.map(meaningOf)).toEqual(alone.map(meaningOf));

        const changedLines = (values: string[], row: number) =>
          linesOf(values).replace(/^(\S+) .*\n/gm, (line, name) => (row === 0 || varying.includes(name) ? line : ""));
        const statements = submit(rows.map((values, row) => `${changedLines(values, row)}queue\n`).join(""), setup);
        expect(statements.ads.map(meaningOf)).toEqual(alone.map(meaningOf));
      },
    ),
    { seed: 25, numRuns: 60 },
  );
});

test("a job's record holds only what differs from the first job", () => {
  const [{ template, jobs }] = submit("arguments = item$(Process)\nrequest_cpus = $(n)\nqueue n in 2 2 4").clusters;
  expect(template).toMatchObject({ Args: "item0", RequestCpus: 2 });
  expect(jobs).toEqual([{}, { Args: "item1" }, { Args: "item2", RequestCpus: 4 }]);
});

test("a command that a later queue statement clears is masked", () => {
  const [{ jobs }] = submit("periodic_hold = Late\nqueue\nperiodic_hold =\nqueue 2").clusters;
  expect(jobs.slice(1)).toEqual(Array(2).fill({ PeriodicHold: { expr: "undefined" } }));
});

test("jobs whose differences would not fit in memory are refused", () => {
  const text = `big = ${"x".repeat(1 << 20)}\ndescription = $(big)$(Process)\nqueue 1000`;
  expect(() => submit(text)).toThrow(/job.sub:4: .*limit of 512 MiB/);
});

test("a random macro is drawn afresh for each job", () => {
  expect(new Set(submit("+Seed = $RANDOM_INTEGER(1, 1000000000000)\nqueue 5").column("Seed")).size).toBe(5);
});
