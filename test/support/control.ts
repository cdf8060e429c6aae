import { readFileSync } from "node:fs";
import { isAlive, preparePool, startPool, until } from "./pool.ts";

export const OPEN = "ALLOW_READ = *\nALLOW_WRITE = *\nALLOW_ADMINISTRATOR = *";

const IS_ROOT = process.getuid() === 0;

/** A pool on node.pool.test that takes anyone's orders. */
export async function startOpenPool(config = "") {
  const pool = await startPool({ config: `${OPEN}\n${config}`, knobs: { NETWORK_HOSTNAME: "node.pool.test" } });
  return { ...pool, submit: (description) => pool.submit(description, IS_ROOT ? { uid: 65534, gid: 65534 } : {}) };
}

/** A further machine with only an agent, worker.pool.test. */
export async function addWorker(pool, config) {
  const COLLECTOR_HOST = await pool.output(["config_val", "COLLECTOR_HOST"]);
  const knobs = { COLLECTOR_HOST, NETWORK_HOSTNAME: "worker.pool.test", DAEMON_LIST: "MASTER STARTD" };
  const worker = preparePool({ config, knobs });
  await worker.output(["master"]);
  await until(() => hasSlots(pool, "worker.pool.test"));
  for (const name of ["node.pool.test", "worker.pool.test"]) await until(() => hasMaster(pool, name));
  const master = worker.pidOf("master");
  return {
    ...worker,
    async stop() {
      process.kill(master, "SIGQUIT");
      await until(() => !isAlive(master));
      await worker.stop();
    },
  };
}

export function hasSlots(pool, machine) {
  return pool.output(["status", "-constraint", `Machine == "${machine}"`, "-af", "Name"]);
}

/** A machine's master links to the manager apart from its agent, and commands to the machine need that link. */
export function hasMaster(pool, machine) {
  return pool.output(["status", "-master", "-constraint", `Machine == "${machine}"`, "-af", "Name"]);
}

/** Starts a job that runs until the file `gate` exists, and returns its process id. */
export async function startWaitingJob(pool) {
  pool.write("wait.sh", '#!/bin/sh\necho $$ >"$1/pid"\nuntil [ -e "$1/gate" ]; do sleep 0.05; done\n');
  await pool.submit(`executable = wait.sh\narguments = ${pool.work}\nlog = job.log\nqueue`);
  return Number(await until(() => pool.events("job.log").includes("001") && pool.read("pid")));
}

export function logOf(pool, name) {
  return readFileSync(`${pool.home}/state/log/${name}`, "utf8");
}
