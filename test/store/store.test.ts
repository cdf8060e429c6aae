import { randomBytes } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { MemoryStore } from "../../src/simulation/memory-store.ts";
import { MIGRATIONS } from "../../src/store/migrations.ts";
import { openSqliteStore } from "../../src/store/sqlite/store.ts";
import { KEY_COLUMNS, packAd, TABLES } from "../../src/store/store.ts";
import { lacks } from "../support/needs.ts";
import { hasPostgres, POSTGRES, startPostgres } from "../support/postgres.ts";
import { commit, job, lead, past, rowsOf } from "./fixtures.ts";

let postgres;
let folder;
let path;

beforeAll(async () => {
  if (hasPostgres) postgres = await startPostgres();
});
afterAll(() => postgres?.stop());
beforeEach(() => {
  folder = mkdtempSync(join(tmpdir(), "kuntur-store-"));
  path = join(folder, "kuntur.sqlite");
});
afterEach(() => rmSync(folder, { recursive: true }));

async function idsIn(store, query = {}) {
  const jobs = await store.history({ accessPoint: "ap", oldestFirst: false, limit: 100, ...query });
  return jobs.map(({ cluster, proc }) => `${cluster}.${proc}`);
}

describe.each([
  ["SQLite", () => openSqliteStore(path)],
  ["the simulation's store", () => new MemoryStore()],
  // This collation puts "a" before "B".
  [POSTGRES, async () => lead(await postgres.createDatabase("TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'"))],
])("%s", (name, open) => {
  let store;
  beforeEach(async ({ skip }) => {
    skip(name === POSTGRES && lacks("PostgreSQL"));
    store = await open();
  });
  afterEach(() => store?.close());

  test("reads usage a page at a time, and gives the records of runs only to who asks for them", async () => {
    const rows = [5, 2e12, 70].map((key) => ({ table: "usage_sums", key: [key], body: { key } }));
    await commit(store, rows, [past(1, 0, { isRun: true }), past(1, 1, { isRun: true }), past(1, 0)]);
    expect(await store.page("usage_sums", { from: 6, limit: 1 })).toEqual([{ key: 70, body: { key: 70 } }]);
    expect(await store.page("usage_sums", { descending: true, limit: 1 })).toMatchObject([{ key: 2e12 }]);
    expect(await idsIn(store)).toEqual(["1.0"]);
    const both = await store.history({ only: { cluster: 1, proc: 0 }, withRuns: true, oldestFirst: true, limit: 9 });
    expect(both.map(({ proc, isRun }) => [proc, isRun])).toEqual([
      [0, true],
      [0, undefined],
    ]);
  });

  test("keeps any text, in keys too, and orders keys by their characters' codes", async () => {
    const long = `/${randomBytes(3072).toString("base64")}`;
    const paths = ["", "\0", "\0\0", "\u00010000", '"{a,b}\\', long, `${long}x`, "B", "NULL", "a", "ñ", "😀"];
    const cursor = (path, body) => ({ table: "log_cursors", key: ["ap", path], body });
    const halves = ["\ud800", "\udfff", "\ufffd"];
    await commit(
      store,
      [...halves, ...paths.toReversed()].map((path) => cursor(path, { path })),
    );
    expect(await rowsOf(store, "log_cursors")).toEqual(
      expect.arrayContaining(halves.map((path) => ["ap", path, { path }])),
    );

    const odd = past(1, 0, { owner: "a\0\ud800", template: { A: "\0" }, attributes: { B: "\udfff\\u0000" } });
    await commit(
      store,
      halves.map((path) => cursor(path, undefined)),
      [odd],
    );
    expect(await rowsOf(store, "log_cursors")).toEqual(paths.map((path) => ["ap", path, { path }]));
    expect(await store.history({ accessPoint: "ap", only: { owner: odd.owner }, limit: 9 })).toMatchObject([odd]);
    expect(await idsIn(store, { only: { cluster: 2 ** 40 }, afterSerial: 1e30 })).toEqual([]);
  });

  test("writes and deletes in every table, and the last change of a row counts", async () => {
    const row = (table, id, body) => ({
      table,
      key: Object.values(KEY_COLUMNS[table]).map((type) => (type === "text" ? `${id}` : id)),
      body,
    });
    const inAll = (...rows) => TABLES.flatMap((table) => rows.map(([id, body]) => row(table, id, body)));
    await commit(store, inAll([1, "gone"], [2, "old"]));
    await commit(store, inAll([1, "again"], [1, undefined], [2, undefined], [2, 0]));

    for (const table of TABLES) expect(await rowsOf(store, table)).toEqual([[...row(table, 2).key, 0]]);
  });

  test("loads more rows than fit in a page", async () => {
    const jobs = Array.from({ length: 4001 }, (_, proc) => job(1, proc, proc));
    await commit(store, jobs);

    expect(await rowsOf(store, "jobs")).toEqual(jobs.map(({ key, body }) => [...key, body]));
  });

  test("keeps the last version of each row, in order of key", async () => {
    await commit(store, [job(10, 0, { A: 1 }), job(2, 10, { A: 2 }), job(2, 9, { A: 3 }), job(3, 0, { A: 4 })]);
    await commit(store, [job(2, 9, { A: "'; DROP TABLE jobs; --\0ñ" }), job(3, 0, undefined)]);

    expect(await rowsOf(store, "jobs")).toEqual([
      [2, 9, { A: "'; DROP TABLE jobs; --\0ñ" }],
      [2, 10, { A: 2 }],
      [10, 0, { A: 1 }],
    ]);
  });

  test("applies nothing of a batch that fails half way, and goes on working", async () => {
    await expect(commit(store, [job(1, 0, { A: 1 }), job(1, 1, { A: 1n })])).rejects.toThrow("BigInt");
    await commit(store, [job(2, 0, {})]);

    expect(await rowsOf(store, "jobs")).toEqual([[2, 0, {}]]);
  });

  test("finds past jobs by id, owner and access point, a page at a time", async () => {
    await commit(
      store,
      [],
      [past(1, 1), past(2, 0, { owner: "bob" }), past(1, 0), past(3, 0, { accessPoint: "other" })],
    );
    const [newest] = await store.history({ accessPoint: "ap", oldestFirst: false, limit: 1 });

    expect(newest).toMatchObject(past(1, 0));
    expect(await idsIn(store, { afterSerial: newest.serial })).toEqual(["2.0", "1.1"]);
    expect(await idsIn(store, { oldestFirst: true, limit: 2 })).toEqual(["1.1", "2.0"]);
    expect(await idsIn(store, { only: { cluster: 1 } })).toEqual(["1.0", "1.1"]);
    expect(await idsIn(store, { only: { cluster: 1, proc: 1 } })).toEqual(["1.1"]);
    expect(await idsIn(store, { only: { owner: "bob" } })).toEqual(["2.0"]);
  });

  test("gives the outcomes of a cluster's past jobs, newest first, a page at a time", async () => {
    const held = { JobStatus: 3, HoldReason: 'ñ\n\0"]\ud800', RequestMemory: { expr: "2 * A" }, ExitBySignal: false };
    const imported = { ExitCode: 7, CpusUsage: 0.5 };
    await commit(
      store,
      [],
      [
        past(1, 2, { attributes: held }),
        past(1, 0, { attributes: imported, packed: JSON.stringify(packAd(imported)) }),
        past(1, 1, { isRun: true }),
        past(2, 0),
        past(1, 4, { accessPoint: "other" }),
        past(1, 3, { attributes: {} }),
      ],
    );
    const read = async (query) =>
      (await store.outcomes({ accessPoint: "ap", cluster: 1, limit: 2, ...query })).map(
        ({ serial, proc, attributes, isDamaged }) => [serial, proc, attributes, isDamaged],
      );

    expect(await read()).toEqual([
      [6, 3, {}, undefined],
      [2, 0, imported, undefined],
    ]);
    expect(await read({ afterSerial: 2 })).toEqual([[1, 2, held, undefined]]);
    expect(await read({ afterSerial: 1 })).toEqual([]);
  });

  test("makes a retried job's earlier record that of a run", async () => {
    await commit(store, [], [past(1, 0), past(1, 1), past(2, 0)]);
    await commit(store, [], [past(1, 0, { isRetried: true }), past(1, 2, { isRetried: true })]);

    expect(await idsIn(store)).toEqual(["1.2", "1.0", "2.0", "1.1"]);
    expect(await store.history({ withRuns: "only", oldestFirst: true, limit: 9 })).toMatchObject([{ serial: 1 }]);
  });

  test("counts and drops past jobs, and keeps the templates that are still needed", async () => {
    await commit(store, [], [past(1, 0), past(2, 0, { owner: "b\0b" }), past(2, 1), past(2, 2)]);
    const counts = async (after) => (await store.countHistory(after)).toSorted((a, b) => a.jobs - b.jobs);

    expect(await counts(0)).toEqual([
      { owner: "b\0b", jobs: 1, lastSerial: 2 },
      { owner: "ann", jobs: 3, lastSerial: 4 },
    ]);
    expect(await counts(2)).toEqual([{ owner: "ann", jobs: 2, lastSerial: 4 }]);
    await store.dropHistory([1, 2, 3]);
    expect(await idsIn(store)).toEqual(["2.2"]);
    await commit(store, [], [past(1, 1)]);
    const left = await store.history({ accessPoint: "ap", oldestFirst: true, limit: 9 });
    expect(left.map(({ template }) => template)).toEqual([{ ClusterId: 2 }, { ClusterId: 1 }]);
  });
});

test.for(["SQLite", POSTGRES])("%s cuts outcomes down, and a damaged one spoils no other", async (name, { skip }) => {
  skip(name === POSTGRES && lacks("PostgreSQL"));
  const store = name === POSTGRES ? await lead(await postgres.createDatabase()) : openSqliteStore(path);
  onTestFinished(() => store.close());
  const attributes = { exitcode: 1, CpusUsage: { expr: "1.0" }, Args: "left out" };
  await commit(
    store,
    [],
    [past(1, 0, { attributes }), past(1, 1, { packed: '{"cut\nsho' }), past(1, 2, { attributes })],
  );

  const whole = { attributes: { ExitCode: 1, CpusUsage: 1 } };
  expect(await store.outcomes({ accessPoint: "ap", cluster: 1, limit: 9 })).toEqual([
    { serial: 3, proc: 2, ...whole },
    { serial: 2, proc: 1, attributes: {}, isDamaged: true },
    { serial: 1, proc: 0, ...whole },
  ]);
});

describe("a SQLite file", () => {
  test("is brought up to date by the migrations that it lacks, and then refuses an older Kuntur", async () => {
    const first = openSqliteStore(path);
    await commit(first, [job(1, 0, { A: 1 })]);
    await first.close();

    const migrations = [...MIGRATIONS, "UPDATE jobs SET proc = proc + 1"];
    await openSqliteStore(path, migrations).close();
    const migrated = openSqliteStore(path, migrations);
    expect(await rowsOf(migrated, "jobs")).toEqual([[1, 1, { A: 1 }]]);
    await migrated.close();

    expect(() => openSqliteStore(path)).toThrow(/has schema \d+, but this Kuntur reads only up to/);
  });

  test("is left as it was by a migration that fails", async () => {
    const first = openSqliteStore(path);
    await commit(first, [job(1, 0, {})]);
    await first.close();

    expect(() => openSqliteStore(path, [...MIGRATIONS, "DELETE FROM jobs; NONSENSE"])).toThrow("cannot open the store");

    const reopened = openSqliteStore(path);
    expect(await rowsOf(reopened, "jobs")).toHaveLength(1);
    await reopened.close();
  });

  test("serves one manager at a time", async () => {
    const first = openSqliteStore(path);
    expect(() => openSqliteStore(path)).toThrow("another manager has it open");
    await first.close();
  });

  test("that is something else is named, not overwritten", () => {
    writeFileSync(path, "not a database, but somebody's notes\n".repeat(100));
    expect(() => openSqliteStore(path)).toThrow(`the store ${path} is damaged`);
    expect(readFileSync(path, "utf8")).toContain("somebody's notes");
  });
});
