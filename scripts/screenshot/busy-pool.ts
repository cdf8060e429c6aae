import { until } from "../../test/support/pool.ts";
import { startSite } from "../../test/support/site.ts";

const UIDS = { genomics: 61001, climate: 61002, optics: 61003, vision: 61004, ops: 61005 };
const CORES = { node01: 64, node02: 64, node03: 64, node04: 64, node05: 32, node06: 32, node07: 32, bigmem1: 48 };

const CONFIG = `
ALLOW_ADMINISTRATOR = root@* ops@*`;

const PROGRAM = `#!/bin/sh
for step in 1 2 3 4 5 6; do echo "step $step of 40: residual 0.0$((90 - 7 * step))"; done
exec sleep "$SECONDS_TO_RUN"
`;

const job = (name, program, cores, count, { seconds = 3600, more = "" } = {}) => `
batch_name = ${name}
executable = ${program}
arguments = --part $(Process)
environment = SECONDS_TO_RUN=${seconds}
output = ${name}.$(Cluster).$(Process).out
request_cpus = ${cores}
request_memory = ${2 * cores}GB
${more}
queue ${count}`;

const SAMPLES = [1, 2, 3, 4];
const DAG = `
JOB fetch quick.sub
JOB index quick.sub
${SAMPLES.map((n) => `JOB align-${n} ${n < 3 ? "quick" : "slow"}.sub\nJOB call-${n} ${n === 1 ? "quick" : "slow"}.sub`).join("\n")}
JOB merge slow.sub
JOB report slow.sub
PARENT fetch CHILD index
${SAMPLES.map((n) => `PARENT index CHILD align-${n}\nPARENT align-${n} CHILD call-${n}\nPARENT call-${n} CHILD merge`).join("\n")}
PARENT merge CHILD report
`;

/** Eight machines and four users, with a DAG, some trouble and some orders. */
export async function fillPool(site) {
  const { head } = site;
  const as = (user) => ({ uid: UIDS[user], gid: 65534 });
  const submit = (user, ...words) => head.submit(job(...words), as(user));
  const invitation = await site.invite();
  for (const [name, cores] of Object.entries(CORES)) {
    const machine = site.machine(name);
    Object.assign(machine.env, { _CONDOR_NUM_CPUS: String(cores), _CONDOR_MEMORY: String(4096 * cores) });
    await machine.output(invitation);
  }
  await until(async () => (await head.output(["status", "-af", "Name"])).split("\n").length === 8, "the machines");
  await head.output(["cap", "node04", "--cpus", "40", "--reason", "one power feed"], as("ops"));
  await head.output(["quarantine", "node07", "--reason", "errors in a DIMM"], as("ops"));

  for (const program of ["align", "forecast", "trace", "train"]) head.write(program, PROGRAM);
  head.write("quick.sub", job("variants", "align", 2, 1, { seconds: 1 }));
  head.write("slow.sub", job("variants", "align", 4, 1));
  head.write("variants.dag", DAG);
  await head.output(["submit_dag", "variants.dag"], as("genomics"));
  await until(async () => (await head.output(["q", "-allusers", "-af", "DAGNodeName"])).includes("call-2"), "the DAG");
  const spread = { more: "rank = Cpus" };
  await submit("climate", "ensemble", "forecast", 8, 12, spread);
  await submit("genomics", "cohort-7", "align", 4, 18, spread);
  await submit("vision", "segmenter", "train", 6, 8, spread);
  await submit("optics", "lens-sweep", "trace", 2, 22, spread);
  await submit("optics", "mirrors", "trace", 4, 40, { seconds: "$RANDOM_INTEGER(20,70)" });
  await submit("climate", "downscale", "forecast", 16, 6);
  await submit("vision", "large-model", "train", 8, 3, { more: "request_memory = 900GB" });
  await submit("optics", "coatings", "trace", 1, 5, { more: "hold = true" });
  return as("ops");
}

export const startEmptyPool = () => startSite(CONFIG);
