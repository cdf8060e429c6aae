import { execFile, spawn, spawnSync } from "node:child_process";
import {
  chmodSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

export const KUNTUR = join(import.meta.dirname, "../../bin/kuntur");

const ON_LOOPBACK = "NETWORK_INTERFACE = 127.0.0.1\nBIND_ALL_INTERFACES = false\nKUNTUR_ACCESS_PORT = 0";

/** Waits until `probe` gives something truthy, and returns that. */
export async function until(probe, what = String(probe)) {
  for (const deadline = Date.now() + 45_000; ; await sleep(25)) {
    const result = await probe();
    if (result) return result;
    if (Date.now() > deadline) throw new Error(`gave up waiting for ${what}`);
  }
}

export function isAlive(pid) {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}

const hasEnded = (child) => child.exitCode !== null || child.signalCode !== null;

/** Whether these tests can start a pool as root and use it as `nobody` and `daemon`. */
export const canSwitchUsers =
  process.getuid() === 0 && spawnSync(process.execPath, [KUNTUR, "version"], { uid: 65534, gid: 65534 }).status === 0;

/**
 * A folder with the environment of a pool that is not yet running. It is a personal pool, where root may submit too,
 * unless `config` gives the text of a config file. `knobs` apply in either case.
 */
export function preparePool({ knobs = {}, config } = {}) {
  const home = realpathSync(mkdtempSync(join(tmpdir(), "kuntur-test-")));
  const work = join(home, "work");
  mkdirSync(work);
  chmodSync(home, 0o755);
  chmodSync(work, 0o777);
  const env = { PATH: process.env.PATH, HOME: work, TZ: "UTC", KUNTUR_HOME: join(home, "state") };
  for (const [knob, value] of Object.entries({
    NUM_CPUS: 4,
    MEMORY: 4096,
    DISK: 2 ** 27,
    KUNTUR_CONTAINER_RUNTIMES: "",
    // The default ranks prefer the machine with the most KFlops, which would differ from run to run.
    RUNBENCHMARKS: false,
    KUNTUR_PERSONAL_HTTP_PORT: 0,
    ...knobs,
  })) {
    env[`_CONDOR_${knob}`] = String(value);
  }
  const configure = (text) => {
    env.CONDOR_CONFIG = join(home, "condor_config");
    const base = `LOCAL_DIR = ${home}/state\nCOLLECTOR_HOST = 127.0.0.1:0?sock=${home.slice(-6)}\nUID_DOMAIN = pool.test\n${ON_LOOPBACK}`;
    writeFileSync(env.CONDOR_CONFIG, `${base}\nDAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD\n${text}\n`);
  };
  if (config !== undefined) configure(config);

  /** Runs `kuntur WORDS` in the work folder; `condor_q` may stand for `q`. */
  const run = ([command, ...words], options = {}) =>
    new Promise((resolve) => {
      const args = [KUNTUR, command.replace(/^condor_/, ""), ...words];
      const settings = { cwd: work, maxBuffer: 2 ** 28, ...options, env: { ...env, ...options.env } };
      const child = execFile(process.execPath, args, settings, (_error, stdout, stderr) =>
        resolve({ status: child.exitCode, stdout, stderr }),
      );
      child.stdin.on("error", () => {}).end(options.input);
    });

  /** What a command prints, trimmed. It must succeed. */
  const output = async (words, options = {}) => {
    const { status, stdout, stderr } = await run(words, options);
    if (status !== 0) throw new Error(`${words.join(" ")} exited ${status}: ${stderr}${stdout}`);
    return stdout.trim();
  };

  const path = (name) => join(work, name);
  const masters = [];
  const pool = {
    home,
    work,
    env,
    path,
    run,
    output,
    configure,
    read: (name) => (existsSync(path(name)) ? readFileSync(path(name), "utf8") : undefined),
    write(name, text) {
      mkdirSync(dirname(path(name)), { recursive: true });
      writeFileSync(path(name), text, { mode: text.startsWith("#!") ? 0o755 : 0o644 });
    },
    /** Returns the cluster's id. */
    submit: async (description, options = {}) =>
      Number.parseInt(await output(["submit", "-terse"], { ...options, input: description }), 10),
    queued: (job, ...attributes) => output(["q", String(job), "-af", ...attributes]),
    /** Waits for a job to reach the history, and returns these attributes of it. */
    finished: (job, ...attributes) => until(() => output(["history", String(job), "-af", ...attributes]), `job ${job}`),
    /** The event numbers in a job log, in order. */
    events: (name) => (pool.read(name) ?? "").match(/^\d{3}(?= \()/gm) ?? [],
    /** `master`, `manager`, `access` or `agent`. */
    pidOf: (role) => Number.parseInt(readFileSync(join(home, `state/lock/kuntur-${role}.pid`), "utf8"), 10),
    async start({ hasMachine = true } = {}) {
      const master = spawn(process.execPath, [KUNTUR, "master", "-f"], {
        env: { ...env, KUNTUR_REPORT_START: "1" },
        stdio: ["ignore", "ignore", "ignore", "pipe"],
      });
      masters.push(master);
      // Slots show before their agent has finished starting, and may be those of a killed master's agent.
      let report = "";
      master.stdio[3].on("data", (text) => (report += text));
      const isUp = async () =>
        (!hasMachine || (await run(["status", "-af", "Name"])).stdout) && (await run(["q"])).status === 0;
      await until(async () => hasEnded(master) || (report === "ready" && (await isUp())), "the pool");
      if (hasEnded(master)) throw new Error(`condor_master exited ${master.exitCode ?? master.signalCode} ${report}`);
      return pool;
    },
    async stop() {
      for (const master of masters) master.kill("SIGQUIT");
      await until(() => masters.every(hasEnded), "the end");
      if (!env.CONDOR_CONFIG) await run(["down", "--fast"]);
      rmSync(home, { recursive: true, force: true });
    },
  };
  env._CONDOR_LOCK = join(home, "state/lock");
  return pool;
}

export function startPool(options = {}) {
  return preparePool(options).start();
}
