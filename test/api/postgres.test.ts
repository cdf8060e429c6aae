import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { apiAt, signIn } from "../support/api.ts";
import { lacks } from "../support/needs.ts";
import { until } from "../support/pool.ts";
import { POSTGRES, sql, startPostgres } from "../support/postgres.ts";
import { startSite } from "../support/site.ts";

describe.skipIf(lacks("PostgreSQL"))(`the API on ${POSTGRES}`, () => {
  let postgres, site, api;
  beforeAll(async () => {
    postgres = await startPostgres();
    site = await startSite(`KUNTUR_DATABASE_URL = ${postgres.url}\nKUNTUR_LEADER_LEASE = 5`);
    api = apiAt(`http://${site.address}`, (await site.token("--user", "nobody")).token);
  });
  afterAll(async () => {
    await site?.stop();
    await postgres?.stop();
  });

  test("the history spans access points, a page at a time", async () => {
    await site.machine("submit2", "DAEMON_LIST = MASTER SCHEDD\nALLOW_WRITE = *").output(await site.invite("--access"));
    const names = ["head.pool.test", "submit2.pool.test"];
    const ids = [];
    for (const accessPoint of names) {
      const submission = { description: { executable: "/bin/true", hold: true }, folder: "/", accessPoint, count: 2 };
      const [{ cluster }] = await until(async () => (await api.post("/jobs", submission)).body.clusters);
      await api.post("/jobs/remove", { jobs: [`${cluster}`] });
      ids.unshift(`${cluster}.1`, `${cluster}.0`);
      await until(async () => (await api.get("/history", { cluster })).body.items.length === 2);
    }
    for (const query of [{ limit: 3 }, { limit: 3, owner: "nobody" }]) {
      const first = (await api.get("/history", query)).body;
      const second = (await api.get("/history", { ...query, after: first.next })).body;
      expect([...first.items, ...second.items].map(({ id }) => id)).toEqual(ids);
      expect(second.next).toBeNull();
    }
    expect((await api.get(`/jobs/${ids[0]}`)).body).toMatchObject({ accessPoint: names[1], inQueue: false });
    expect((await api.get(`/jobs/${ids[0]}/output`)).body.state).toBe("finished");
  });

  test("a session outlasts the manager, and one that was signed out stays so", async () => {
    const [kept, ended] = [await signIn(site.head), await signIn(site.head)];
    await ended.call("DELETE", "/session");
    expect(await sql(postgres.url, "SELECT id FROM kuntur.sessions")).toHaveLength(1);
    const before = site.head.pidOf("manager");
    process.kill(before, "SIGKILL");
    await until(async () => (await kept.get("/me").catch(() => {}))?.status === 200);
    expect(site.head.pidOf("manager")).not.toBe(before);
    expect((await ended.get("/me")).status).toBe(401);
  });
});
