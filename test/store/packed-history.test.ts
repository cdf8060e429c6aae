import { createHash } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { partsOf } from "../../src/cli/import/history.ts";
import { fieldIn } from "../../src/cli/import/logs.ts";
import { readBackup, writeBackup } from "../../src/store/backup/file.ts";
import { openSqliteStore } from "../../src/store/sqlite/store.ts";
import { PackedPastJob } from "../../src/store/store.ts";
import { pastJob } from "../support/htcondor-files.ts";
import { simulate } from "../support/simulation.ts";
import { commit } from "./fixtures.ts";

const folder = mkdtempSync(join(tmpdir(), "kuntur-test-"));
afterAll(() => rmSync(folder, { recursive: true }));

const packed = (proc, row) => new PackedPastJob(1, proc, "ap", "ann", 0, { Cmd: "a", Own: 1 }, JSON.stringify(row));

const VALUES = String.raw`0|7|-7|7.0|0.0|0.5|1e3|123456789012345|9007199254740993|""|"a b"|"x.0"|"é"|"a\"b"|"a\b"|"a" == "b"|true|undefined|Other + 1.0|[ A = 1 ]`;

async function begin(text) {
  writeFileSync(join(folder, "history"), text);
  const [pool, ids] = [await simulate({}), [[1, 9, 0]]];
  await pool.order({ kind: "beginImport", schedd: "old", clusters: ids, lastCluster: 9, owners: [], dryRun: false });
  const [{ clusters: _, damage, ...part }] = partsOf(join(folder, "history"), 0, ids);
  expect(damage).toBeUndefined();
  return { pool, request: { kind: "importHistory", schedd: "old", file: "h", queued: {}, ...part } };
}

test("every kind of value arrives as it was, in a job, in a template, and under a site's own name", async () => {
  const values = VALUES.split("|");
  const jobs = values.map((value, proc) => pastJob(1, proc, { RemoteSysCpu: value, Rank: value, Ours: value }));
  const { pool, request } = await begin(jobs.join(""));
  await pool.order(request);

  const past = await pool.store.history({ oldestFirst: true, limit: 100 });
  const wanted = values.map((value) => fieldIn(Buffer.from(value).toString("latin1")));
  for (const name of ["RemoteSysCpu", "Rank", "Ours"])
    expect(past.map(({ template, attributes }) => attributes[name] ?? template[name])).toEqual(wanted);
});

test("a part is refused if the one before it was lost, and with that one's fault", async () => {
  const { pool, request } = await begin(pastJob(1, 0));
  const next = { ...request, file: "next", after: { file: "h", to: 1 } };
  await expect(pool.order(next)).rejects.toThrow(/restarted during the import/);
  await pool.order({ ...request, isLast: false, jobs: '[[1,0,"ann",0,5,[]]]' });
  await expect(pool.order(next)).rejects.toThrow(/a job has no layout/);
  expect(await pool.pastValues("ProcId")).toEqual([]);
});

test("stored codes keep their names, and a row with an unknown one counts as damaged", async () => {
  const store = openSqliteStore(join(folder, "store"));
  const all = Array.from({ length: 204 }, (_, code) => [code, 0]).flat();
  await commit(store, [], [packed(0, [1, 0, ~24, 7, ~23, "A > 1", "Ours", "x"]), packed(1, [9999, 0]), packed(2, all)]);
  const [first, damaged, coded] = await store.history({ oldestFirst: true, limit: 3 });
  await store.close();

  expect(first.template).toEqual({ Cmd: "a", Own: 1 });
  expect(first.attributes).toEqual({ ProcId: 0, Rank: { expr: "7.0" }, Requirements: { expr: "A > 1" }, Ours: "x" });
  expect(damaged.isDamaged).toBe(true);
  expect(createHash("sha256").update(Object.keys(coded.attributes).join()).digest("hex")).toMatch(/^0b4be7da70fa710f/);
});

test("a backup of jobs that are not yet stored has their attributes", async () => {
  await writeBackup(join(folder, "backup"), [{ changes: [], history: [packed(3, [1, 3])] }]);
  const jobs = [];
  for await (const { history } of readBackup(join(folder, "backup"))) jobs.push(...history);
  expect(jobs).toMatchObject([{ attributes: { ProcId: 3 }, template: { Cmd: "a" } }]);
});
