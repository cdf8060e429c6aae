// Times a standby's takeover with 100,000 jobs queued, when the leader is killed, frozen and cut off from PostgreSQL.
// The time runs from the fault until a submit through the standby's access point returns.
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buildSync } from "esbuild";

const LIMIT_SECONDS = 15;
const CLUSTERS = 10;
const JOBS_EACH = 10_000;
const IDLE_JOB = "executable = /bin/true\narguments = $(Process)\noutput = out.$(Process)\nrequirements = false\nqueue";

/** Node.js 20 does not load `.ts` files. */
function loadTestSupport() {
  const resolveDir = join(import.meta.dirname, "../test/support");
  const folder = mkdtempSync(join(tmpdir(), "kuntur-bench-"));
  const outfile = join(folder, "support.cjs");
  const contents = ["pool", "postgres", "relay"].map((name) => `export * from "./${name}.ts";`).join("\n");
  const define = { "import.meta.dirname": JSON.stringify(resolveDir) };
  try {
    buildSync({ stdin: { contents, resolveDir }, bundle: true, platform: "node", define, outfile });
    return createRequire(import.meta.filename)(outfile);
  } finally {
    rmSync(folder, { recursive: true });
  }
}

const { hasPostgres, preparePool, startPostgres, startRelay, until } = loadTestSupport();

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

async function measure(hosts) {
  await hosts[0].pool.start();
  await hosts[1].pool.output(["master"]);
  for (let count = 0; count < CLUSTERS; count++) await hosts[0].pool.submit(`${IDLE_JOB} ${JOBS_EACH}`);
  let jobs = CLUSTERS * JOBS_EACH;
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
      if (!totals.includes(` ${++jobs} jobs`)) throw new Error(`expected ${jobs} jobs: ${totals}`);
      console.log(
        `Leader ${name}: the standby led after ${leading.toFixed(1)} s, and took a job after ${seconds.toFixed(1)} s`,
      );
      if (seconds > LIMIT_SECONDS) process.exitCode = 1;
    } finally {
      mend();
    }
  }
  if (process.exitCode) console.error(`That is over the limit of ${LIMIT_SECONDS} s.`);
}

if (!hasPostgres) throw new Error("this needs PostgreSQL's server to be installed");
const postgres = await startPostgres();
const relays = [await startRelay(postgres.url), await startRelay(postgres.url)];
const hosts = relays.map((relay) => ({
  relay,
  pool: preparePool({ knobs: { KUNTUR_DATABASE_URL: relay.url, MAX_JOBS_PER_OWNER: 200_000 } }),
}));
try {
  await measure(hosts);
} finally {
  for (const { pool } of hosts) await pool.stop();
  for (const relay of relays) relay.stop();
  await postgres.stop();
}
