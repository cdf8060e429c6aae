import type { Ballast } from "../reserve.ts";
import { isDiskFull, type Session } from "./session.ts";

/** At this fill factor a page of 8 KiB takes one such row, so that little work fills much room. */
const COLUMNS =
  "(a name, b name, c name, d name, e name, f name, g name, h name) WITH (fillfactor = 10, autovacuum_enabled = off)";
const PAGES_PER_MIB = 128;
const LIMIT_MS = 30_000;

/**
 * A table, since SQL cannot ask how much room a disk has. It is unlogged, so it costs the log and the replicas nothing,
 * and a server that crashes for want of room for its log empties it as it recovers.
 */
export function postgresBallast(session: Session, mebibytes: number): Ballast {
  const pages = mebibytes * PAGES_PER_MIB;
  const fill = (table: string): string => `CREATE UNLOGGED TABLE ${table} ${COLUMNS};
    INSERT INTO ${table} SELECT '', '', '', '', '', '', '', '' FROM generate_series(1, ${pages})`;
  const run = <R extends object>(sql: string): Promise<R[]> => session.inTurn(() => session.query<R>(sql, LIMIT_MS));
  const release = async (): Promise<void> => {
    await run("DROP TABLE IF EXISTS ballast");
  };
  return {
    disk: "the disk of its PostgreSQL server",
    restMs: 3000,
    meansFull: isDiskFull,
    release,
    async lay() {
      const [found] = await run<{ size: number | null }>("SELECT pg_relation_size(to_regclass('ballast')) AS size");
      if (found?.size === mebibytes * 2 ** 20) return true;
      try {
        await release();
        await run(`${fill("ballast")}; ${fill("spare_room")}; DROP TABLE spare_room`);
        return true;
      } catch (error) {
        if (isDiskFull(error)) return false;
        throw error;
      }
    },
  };
}
