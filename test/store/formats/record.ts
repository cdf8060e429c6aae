// Records what this Kuntur stores of a small pool, for formats.test.ts. A recording is never changed or made again.
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { writeBackup } from "../../../src/store/backup/file.ts";
import { openDatabase } from "../../../src/store/sqlite/driver.ts";
import { openSqliteStore, schemaOf } from "../../../src/store/sqlite/store.ts";
import { TABLES } from "../../../src/store/store.ts";
import { sql } from "../../support/postgres.ts";
import { expr, simulate } from "../../support/simulation.ts";
import { lead } from "../fixtures.ts";

export const MACHINES = { node: "NUM_CPUS = 2", sick: "NUM_CPUS = 1", old: "NUM_CPUS = 1" };
const UNLOGGED = { UserLog: "" };

export async function contentsOf(store) {
  const changes = [];
  for (const table of TABLES) await store.scan(table, (key, body) => changes.push({ table, key, body }));
  return { changes, history: await store.history({ accessPoint: "access", oldestFirst: true, limit: 100 }) };
}

async function smallPool() {
  const pool = await simulate(MACHINES);
  await pool.order({ kind: "quarantine", machines: { name: "sick" }, requeue: false, reason: "out of swap" });
  await pool.order({
    kind: "drain",
    machines: { name: "old" },
    speed: "graceful",
    onCompletion: "nothing",
    reason: "new disks",
  });
  await pool.order({ kind: "cap", machines: { name: "node" }, cpus: 1, isPercent: false, reason: "too warm" });
  await pool.queue([{ ExitsWith: 0 }, { ExitsWith: 3 }], { RunsForSeconds: 10 });
  await pool.advance(30);
  const odd = { Sample: "año\n1", Weight: expr("2.0 * RequestCpus") };
  await pool.queue([{}, odd, {}], { ...UNLOGGED, ExitsWith: 0 });
  await pool.act("hold", { cluster: 2, proc: 2 });
  await pool.setAccount("bob", "factor", 5);
  const holder = { kind: "user", account: "bob", domain: "pool.test" };
  const token = { holder, publicKey: "k".repeat(43), scopes: ["READ"], issuedBy: "admin", issuedAtMs: 1 };
  pool.manager.parts.tokens.save({ ...token, id: "00000000000a" });
  pool.manager.parts.tokens.save({ ...token, id: "00000000000b", revokedAtMs: pool.clock.nowMs() });
  await pool.advance(1);
  pool.track(pool.submit("bob", { JobMaterializeLimit: 1, RunsForSeconds: 10, ExitsWith: 0 }, [{}, {}]));
  await pool.runUntil(() => pool.store.sizeOf("events") > 0, 10);
  return contentsOf(pool.store);
}

function dumpSqlite(path) {
  const database = openDatabase(path);
  const all = (query) => database.prepare(query).all();
  const lines = [`PRAGMA user_version = ${schemaOf(database)};`];
  for (const { type, name, sql: definition } of all("SELECT * FROM sqlite_schema WHERE sql IS NOT NULL")) {
    lines.push(`${definition};`);
    if (type !== "table") continue;
    const values = all(`PRAGMA table_info(${name})`).map((column) => `quote(${column.name})`);
    for (const { row } of all(`SELECT ${values.join(" || ', ' || ")} AS row FROM ${name}`))
      lines.push(`INSERT INTO ${name} VALUES (${row});`);
  }
  database.close();
  return `${lines.join("\n")}\n`;
}

function dumpPostgres(url) {
  const dump = execFileSync("pg_dump", ["--schema=kuntur", "--no-owner", "--inserts", url], { encoding: "utf8" });
  return dump.replace(/^(--|\\|SET ).*\n/gm, "").replace(/\n+/g, "\n");
}

export async function record(name, scratch, postgresUrl) {
  const folder = join(import.meta.dirname, name);
  mkdirSync(folder);
  const contents = await smallPool();
  const [sqlitePath, backupPath] = [join(scratch, "recorded.sqlite"), join(scratch, "recorded.gz")];
  for (const store of [openSqliteStore(sqlitePath), await lead(postgresUrl)]) {
    await store.commit(contents);
    await store.close();
  }
  // Or a test would wait for the lease, on a machine whose clock is behind this one's.
  await sql(postgresUrl, "UPDATE kuntur.leader SET expires_at = '-infinity'");
  await writeBackup(backupPath, [contents]);
  writeFileSync(join(folder, "sqlite.sql"), dumpSqlite(sqlitePath));
  writeFileSync(join(folder, "postgres.sql"), dumpPostgres(postgresUrl));
  writeFileSync(join(folder, "backup.jsonl"), gunzipSync(readFileSync(backupPath)));
}
