// Times a standby's takeover with 100,000 jobs queued, when the leader is killed, frozen and cut off from PostgreSQL.
// The time runs from the fault until a submit through the standby's access point returns.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { preparePool, until } from "../test/support/pool.ts";
import { hasPostgres, startPostgres } from "../test/support/postgres.ts";
import { startRelay } from "../test/support/relay.ts";

const CLUSTERS = 10;
const IDLE_JOB = "executable = /bin/true\narguments = $(Process)\noutput = out.$(Process)\nrequirements = false\nqueue";

function lastStateOf({ pool }) {
  const log = readFileSync(join(pool.home, "state/log/CollectorLog"), "utf8");
  return log.match(/"msg":"(leading|standing by)"/g)?.at(-1) ?? "";
}

/** Each returns what mends it. */
const FAULTS = {
  // The supervisor is stopped meanwhile, or it would have a new leader up before the lease ran out.
  killed({ pool }) {
    const supervisor = pool.pidOf("master");
    process.kill(supervisor, "SIGSTOP");
    process.kill(pool.pidOf("manager"), "SIGKILL");
    return () => process.kill(supervisor, "SIGCONT");
  },
  frozen({ pool }) {
    const manager = pool.pidOf("manager");
    process.kill(manager, "SIGSTOP");
    return () => process.kill(manager, "SIGCONT");
  },
  "cut off"({ relay }) {
    relay.isCut = true;
    return () => Object.assign(relay, { isCut: false });
  },
};

async function measure(hosts, { sized, figure }) {
  const jobsEach = sized(10_000);
  await hosts[0].pool.start();
  await hosts[1].pool.output(["master"]);
  for (let count = 0; count < CLUSTERS; count++) await hosts[0].pool.submit(`${IDLE_JOB} ${jobsEach}`);
  let jobs = CLUSTERS * jobsEach;
  for (const [name, cause] of Object.entries(FAULTS)) {
    await until(() => hosts.some((host) => lastStateOf(host).includes("standing by")), "a standby");
    const [leader, standby] = lastStateOf(hosts[0]).includes("leading") ? hosts : hosts.toReversed();
    const startMs = performance.now();
    const elapsed = () => (performance.now() - startMs) / 1000;
    const mend = cause(leader);
    try {
      await until(() => lastStateOf(standby).includes("leading"), "the takeover");
      const leading = elapsed();
      await standby.pool.submit(IDLE_JOB);
      const seconds = elapsed();
      const totals = await standby.pool.output(["q", "-totals"]);
      assert.match(totals, new RegExp(` ${++jobs} jobs`));
      figure(`Leader ${name}: until the standby leads`, leading, "s");
      figure(`Leader ${name}: until the standby takes a job`, seconds, "s", { atMost: 15 });
    } finally {
      mend();
    }
  }
}

export default async function takeover(bench) {
  if (!hasPostgres) return bench.note("Skipped: no PostgreSQL server is installed");
  const postgres = await startPostgres();
  const relays = [await startRelay(postgres.url), await startRelay(postgres.url)];
  const hosts = relays.map((relay) => ({
    relay,
    pool: preparePool({ knobs: { KUNTUR_DATABASE_URL: relay.url, MAX_JOBS_PER_OWNER: 200_000 } }),
  }));
  try {
    await measure(hosts, bench);
  } finally {
    for (const { pool } of hosts) await pool.stop();
    for (const relay of relays) relay.stop();
    await postgres.stop();
  }
}
