import { randomBytes } from "node:crypto";
import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { eventually, readOrEmpty } from "../support/hosts.ts";

/** The shortest that a job can ask for. */
const LEASE_SECONDS = 20;

/** Both outputs name the sandbox, which shows whether they come from one run. */
const SCRIPT = `#!/bin/sh -e
sleep $2
echo "$1 $(id -un) $PWD"
echo "$1 $PWD" | cat - data >result
`;

/** One user's jobs at one access point, and what the pool has to show for them. */
export class Workload {
  /** The ids of the jobs whose submit succeeded. */
  acknowledged = [];
  failedSubmits = 0;
  orderedCount = 0;
  unsubmitted = [];
  submitted = Promise.resolve();

  constructor(accessPoint) {
    this.accessPoint = accessPoint;
    this.data = randomBytes(3000).toString("hex");
    writeFileSync(join(accessPoint.home, "data"), this.data);
    writeFileSync(join(accessPoint.home, "job.sh"), SCRIPT, { mode: 0o755 });
  }

  get isSubmitted() {
    return this.acknowledged.length === this.orderedCount;
  }

  /** Orders a job for each duration. One submit is under way at a time, and the next takes all that has gathered. */
  order(durations) {
    this.orderedCount += durations.length;
    this.unsubmitted.push(...durations);
    this.submitted = this.submitted.then(() => this.unsubmitted.length > 0 && this.submit(this.unsubmitted.splice(0)));
  }

  /** Tries again and again, until it is acknowledged. */
  async submit(durations) {
    const description = `
      executable = job.sh
      arguments = $(Cluster).$(Process) $(seconds)
      transfer_input_files = data
      transfer_output_files = result
      transfer_output_remaps = "result = results/$(Cluster).$(Process).result"
      output = results/$(Cluster).$(Process).out
      log = results/log
      request_disk = 1M
      job_lease_duration = ${LEASE_SECONDS}
      queue seconds in (${durations.join(", ")})`;
    const attempt = () =>
      this.accessPoint.submit(description).catch(() => {
        this.failedSubmits++;
      });
    const cluster = await eventually(attempt, "a submit", { seconds: 240, pauseMs: 1000 });
    this.acknowledged.push(...durations.map((_, proc) => `${cluster}.${proc}`));
  }

  /** Each job's event numbers, in order, but for those of file transfers. */
  events() {
    const events = new Map();
    for (const [, number, cluster, proc] of this.read("log").matchAll(/^(?!040)(\d{3}) \((\d+)\.(\d+)\./gm)) {
      const id = `${Number(cluster)}.${Number(proc)}`;
      events.set(id, `${events.get(id) ?? ""}${number} `);
    }
    return events;
  }

  hasRightOutput(id) {
    const [, sandbox] = new RegExp(`^${id} ${this.accessPoint.user} (\\S+)\\n$`).exec(this.read(`${id}.out`)) ?? [];
    return sandbox !== undefined && this.read(`${id}.result`) === `${id} ${sandbox}\n${this.data}`;
  }

  staging() {
    const { home, results } = this.accessPoint;
    return [home, results.path].flatMap((folder) => readdirSync(folder).filter((name) => name.startsWith(".")));
  }

  /** The words of each line that a query prints. */
  async ask(...words) {
    const text = await this.accessPoint.output(words, { user: this.accessPoint.user });
    return text === "" ? [] : text.split("\n").map((line) => line.split(" "));
  }

  read(name) {
    return readOrEmpty(join(this.accessPoint.results.path, name));
  }
}
