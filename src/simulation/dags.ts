// The real DAGMan as a job of the scheduler universe, with a seeded DAG whose right outcome is known beforehand.
import type { RunOrder } from "../agent/run/runner.ts";
import { getOrAdd } from "../base/collections.ts";
import { invariant, UserError } from "../base/errors.ts";
import { Arguments } from "../client/command.ts";
import { localAgentOf } from "../core/queue/job.ts";
import { type DagRequest, loadDag } from "../dagman/load.ts";
import { manageDag } from "../dagman/manage.ts";
import { RunFiles } from "../dagman/run-files.ts";
import { submitFileText } from "../dagman/submit-file.ts";
import type { LogEvent } from "../languages/joblog/events.ts";
import type { Computer, Program } from "./computer.ts";
import { DagProcess, Folder } from "./dag-host.ts";
import type { SimulatedPool } from "./pool.ts";
import type { Random } from "./random.ts";

export interface PlannedNode {
  readonly name: string;
  readonly parents: readonly string[];
  readonly jobs: number;
  readonly seconds: number;
  readonly retries: number;
  readonly hasPre: boolean;
  /** Its POST script passes the jobs' status on. */
  readonly hasPost: boolean;
  /** How many tries fail in the PRE script, and how many fail in all. */
  readonly failingPres: number;
  readonly failingTries: number;
}

export const DAG_FAULTS = [
  "kill",
  "killInWrite",
  "cutPower",
  "fillDisk",
  "stepClock",
  "loseLog",
  "loseDagFile",
  "loseJournal",
] as const;
export type DagFault = (typeof DAG_FAULTS)[number];

const OWNER = "dana";
const HOME = "/home/dana";
const DAG_FILE = `${HOME}/flow.dag`;
/** The access point's own agent, which is a role here. */
const LOCAL = "local";
export const REMOVED_STATUS = 2;
const LOOK_MS = 5000;

export function planDag(random: Random): PlannedNode[] {
  const names = ["A", "B", "C", "D", "E", "F"].slice(0, random.between(2, 6));
  return names.map((name, index) => {
    const hasPre = random.next() < 0.3;
    const retries = random.pick([0, 1, 3]) ?? 0;
    const failingTries = random.next() < 0.1 ? retries + 1 : random.between(0, retries);
    return {
      name,
      parents: names.slice(0, index).filter(() => random.next() < 0.45),
      jobs: random.pick([1, 1, 2]) ?? 1,
      seconds: random.pick([0, 0.01, 1, 4]) ?? 0,
      retries,
      hasPre,
      hasPost: random.next() < 0.3,
      failingPres: hasPre ? random.between(0, failingTries) : 0,
      failingTries,
    };
  });
}

export function dagText(nodes: readonly PlannedNode[]): string {
  const lines = nodes.flatMap(({ name, parents, jobs, seconds, retries, hasPre, hasPost, failingTries }) => [
    `JOB ${name} {`,
    "executable = /bin/work\nshould_transfer_files = NO\nrequest_memory = 100\nrequirements = true || TARGET.Arch + TARGET.OpSys + TARGET.FileSystemDomain",
    `My.RunsForSeconds = ${seconds}\nMy.ExitsWith = $(RETRY) < ${failingTries} ? 1 : 0\nqueue ${jobs}\n}`,
    `RETRY ${name} ${retries}`,
    ...(hasPre ? [`SCRIPT PRE ${name} pre $JOB $RETRY`] : []),
    ...(hasPost ? [`SCRIPT POST ${name} post $JOB $RETRY $RETURN`] : []),
    ...parents.map((parent) => `PARENT ${parent} CHILD ${name}`),
  ]);
  return `${lines.join("\n")}\n`;
}

/** A user with one DAG, who releases its job whenever it is held, and removes it if its journal is lost. */
export class SimulatedDag {
  /** The exit status with which its job has left the queue. */
  status: number | undefined;
  cluster: number | undefined;
  /** How many processes it has had. */
  starts = 0;
  readonly folder: Folder;
  readonly files = new RunFiles(DAG_FILE, false);
  private readonly computer: Computer;
  private readonly request: DagRequest;
  private process: DagProcess | undefined;
  private hasLostJournal = false;
  private doomedAfterWrites: number | undefined;
  /** By node, the clusters that the log shows for it, in order. */
  private readonly tries = new Map<string, number[]>();
  /** By cluster, how many of its jobs have ended, and how many of those well. */
  private readonly endings = new Map<number, { all: number; good: number }>();
  private readonly goodPres = new Set<string>();
  private readonly goodPosts = new Set<string>();
  private readonly read = new Map<string, number>();

  /** `text` is for tests of the invariants, which give DAGMan another DAG than the planned one. */
  constructor(
    private readonly pool: SimulatedPool,
    readonly nodes: readonly PlannedNode[],
    private readonly text = dagText(nodes),
  ) {
    this.folder = new Folder(pool, OWNER, HOME);
    this.folder.put(DAG_FILE, text);
    const given = Object.entries({ dagman: "/bin/condor_dagman", maxjobs: String(pool.random.between(0, 2)) });
    const args = new Arguments(
      given.map(([name, value]) => ({ name, values: [value], modifiers: "" })),
      [],
    );
    this.request = { dagFiles: [DAG_FILE], args, config: pool.configOf("access") };
    this.computer = pool.addMachine(LOCAL, `STARTD_NAME = ${localAgentOf("access")}\nWithinResourceLimits = true`);
    this.computer.execute = (order) => this.execute(order);
    pool.checks.push(() => this.check());
    pool.track(this.submit());
  }

  /** How many jobs it has put into the queue, with its own. */
  get jobCount(): number {
    return this.nodes.reduce((sum, { name, jobs }) => sum + jobs * (this.tries.get(name)?.length ?? 0), 1);
  }

  /** Runs the clock until the DAG is over. */
  async finish(seconds = 3600): Promise<void> {
    invariant(await this.pool.runUntil(() => this.status !== undefined, seconds), "every DAG ends");
  }

  /** Arranges for faults at random times. Each of them heals. */
  suffer(faults: readonly DagFault[], seconds: number): void {
    const { clock, random } = this.pool;
    for (let count = random.between(1, 6); count > 0; count--) {
      const fault = random.pick(faults);
      if (fault) clock.after(random.between(0, 1000 * seconds), () => this.inject(fault));
    }
  }

  inject(fault: DagFault): void {
    const { clock, random, disk } = this.pool;
    switch (fault) {
      case "kill":
        return this.kill();
      case "killInWrite":
        this.doomedAfterWrites = random.between(0, 8);
        if (this.process) this.process.writesLeft = random.between(0, 8);
        return;
      case "cutPower":
        this.kill();
        return this.folder.losePower();
      case "fillDisk":
        disk.isFull = true;
        return void clock.after(random.between(0, 8000), () => (disk.isFull = false));
      case "stepClock":
        clock.steppedMs += random.pick([-3_600_000, -5000, 5000, 3 * 3_600_000]) ?? 0;
        return;
      case "loseLog":
        return this.folder.delete(this.files.nodesLog);
      case "loseJournal":
        // Until its job's ad shows progress, a DAG without a journal looks like a new one.
        if (!this.hasPublished) return;
        this.hasLostJournal = true;
        return this.folder.delete(this.files.journal);
      case "loseDagFile":
        // A DAG that has not begun just fails without its file.
        if (this.tries.size === 0) return;
        this.folder.delete(DAG_FILE);
        return void clock.after(random.between(0, 8000), () => this.folder.put(DAG_FILE, this.text));
    }
  }

  private get hasPublished(): boolean {
    const [cluster] = this.pool.manager?.context.queue.clustersFrom(this.cluster ?? 0) ?? [];
    return (this.pool.manager?.context.unitOfWork.isResting && cluster?.jobs[0]?.ad.has("DAG_AdUpdateTime")) === true;
  }

  private kill(): void {
    for (const process of this.computer.living) this.computer.signal(process, 9);
  }

  private async submit(): Promise<void> {
    const { pool, request, folder } = this;
    const files = new RunFiles(DAG_FILE, false, undefined, this.newProcess("0.0"));
    const text = submitFileText(request, loadDag(request, files), files);
    const submission = {
      from: { name: files.submit, text },
      appended: [`requirements = TARGET.Machine == "${LOCAL}"`],
    };
    const reserve = async (): Promise<number> => (await pool.ask(OWNER, { kind: "reserveCluster" })).cluster;
    while (this.cluster === undefined) {
      const [draft] = (await folder.draft(submission, request.config, reserve)).clusters;
      invariant(draft, "a DAG has a job");
      this.cluster = draft.id;
      await pool
        .ask(OWNER, { kind: "submit", clusters: [{ ...draft, jobs: [...draft.jobs], stagedCount: 0 }] })
        .catch((error: unknown) => {
          // A step of the clock can end a reservation.
          if (!(error instanceof UserError && error.code === "not-reserved")) throw error;
          if (!pool.store.has("clusters", [draft.id]) && !pool.disk.logs.has(files.log)) this.cluster = undefined;
        });
    }
  }

  private newProcess(jobId: string): DagProcess {
    const runScript = (program: string, words: readonly string[]): number => {
      try {
        return this.runScript(program, words);
      } catch (error) {
        // DAGMan would take a broken invariant for a script that cannot be run.
        this.pool.track(Promise.reject(error));
        return 1;
      }
    };
    return new DagProcess({
      folder: this.folder,
      name: `dagman ${this.starts}`,
      jobId,
      runScript,
      die: () => this.kill(),
    });
  }

  private execute({ job }: RunOrder): Program {
    this.starts++;
    const process = this.newProcess(`${job.number("ClusterId")}.0`);
    process.writesLeft = this.doomedAfterWrites ?? process.writesLeft;
    [this.process, this.doomedAfterWrites] = [process, undefined];
    const run = async (): Promise<number> => {
      await new Promise<void>((resolve) => process.clock.after(this.pool.random.between(20, 200), resolve));
      return manageDag(this.request, () => this.request.config, process);
    };
    // This is what a command does with an error.
    const exited = run().catch((error: unknown) => (error instanceof UserError ? 1 : Promise.reject(error)));
    this.pool.track(exited);
    return {
      exited: exited.catch(() => 1),
      kill: () => process.kill(),
    };
  }

  private runScript(program: string, [name = "", retry, status]: readonly string[]): number {
    this.check();
    const node = this.nodeNamed(name);
    this.requireParents(node);
    if (program === "pre") {
      if (Number(retry) < node.failingPres) return 1;
      this.goodPres.add(`${name} ${retry}`);
      return 0;
    }
    const cluster = this.tries.get(name)?.[Number(retry) - node.failingPres];
    invariant(this.hasEnded(node, cluster), `the POST script of node ${name} runs after its jobs`);
    if (status === "0") this.goodPosts.add(name);
    return status === "0" ? 0 : 1;
  }

  private check(): void {
    this.process?.notify();
    for (const event of this.newEvents(this.files.nodesLog)) this.seeNodeEvent(event);
    for (const event of this.newEvents(this.files.log)) {
      if (event.kind === "held") this.pool.clock.after(LOOK_MS, () => this.pool.track(this.answerHold(event.reason)));
      if (event.kind === "aborted") this.status = REMOVED_STATUS;
      if (event.kind === "terminated") this.conclude(event.exit.kind === "code" ? event.exit.code : -1);
    }
  }

  private answerHold(reason: string): Promise<unknown> {
    const isUnmatchable = this.hasLostJournal && reason.includes(`${this.files.journal} is gone`);
    const selection = { targets: [{ cluster: this.cluster ?? 0 }] };
    return this.pool.ask(OWNER, {
      kind: "actOnJobs",
      action: isUnmatchable ? "remove" : "release",
      selection,
      reason: "seen to",
    });
  }

  private newEvents(log: string): readonly LogEvent[] {
    const events = this.pool.disk.logs.get(log) ?? [];
    const read = this.read.get(log) ?? 0;
    if (read === events.length) return [];
    this.read.set(log, events.length);
    return events.slice(read);
  }

  private seeNodeEvent(event: LogEvent): void {
    const ending = getOrAdd(this.endings, event.cluster, () => ({ all: 0, good: 0 }));
    if (event.kind === "terminated" || event.kind === "aborted") ending.all++;
    if (event.kind === "terminated" && event.exit.kind === "code" && event.exit.code === 0) ending.good++;
    if (event.kind !== "submit" || event.proc > 0) return;
    const node = this.nodeNamed(/DAG Node: (\w+)/.exec(JSON.stringify(event))?.[1]);
    const tries = getOrAdd(this.tries, node.name, () => []);
    const retry = node.failingPres + tries.length;
    this.requireParents(node);
    invariant(
      retry <= Math.min(node.retries, node.failingTries) && (tries.length === 0 || this.hasEnded(node, tries.at(-1))),
      `node ${node.name} is submitted once for each try`,
    );
    invariant(
      !node.hasPre || this.goodPres.has(`${node.name} ${retry}`),
      `node ${node.name} is submitted after its PRE script has succeeded`,
    );
    tries.push(event.cluster);
  }

  private conclude(status: number): void {
    const undone = this.nodes.filter((node) => !this.hasSucceeded(node));
    invariant(status !== 0 || undone.length === 0, "a DAG that reports success has all its nodes done");
    const doomed = new Set<string>();
    for (const { name, parents, failingTries, retries } of this.nodes)
      if (failingTries > retries || parents.some((parent) => doomed.has(parent))) doomed.add(name);
    invariant(
      undone.every(({ name }) => doomed.has(name)) && (status === 0) === (doomed.size === 0),
      "a DAG does all that its failing nodes leave possible",
    );
    const rescued = this.folder.files.get(this.files.rescue(1))?.text.match(/(?<=^DONE ).*/gm) ?? [];
    const done = this.nodes.flatMap(({ name }) => (doomed.has(name) ? [] : name));
    invariant(
      status === 0 || (this.folder.files.has(this.files.rescue(1)) && rescued.join() === done.join()),
      "a DAG that fails leaves a rescue file with its finished nodes",
    );
    this.status = status;
  }

  private requireParents({ name, parents }: PlannedNode): void {
    invariant(
      parents.every((parent) => this.hasSucceeded(this.nodeNamed(parent))),
      `node ${name} starts after its parents have succeeded`,
    );
  }

  private hasEnded({ jobs }: PlannedNode, cluster = 0): boolean {
    return this.endings.get(cluster)?.all === jobs;
  }

  private hasSucceeded({ name, jobs, hasPost }: PlannedNode): boolean {
    return this.endings.get(this.tries.get(name)?.at(-1) ?? 0)?.good === jobs && (!hasPost || this.goodPosts.has(name));
  }

  private nodeNamed(name: string | undefined): PlannedNode {
    const node = this.nodes.find((candidate) => candidate.name === name);
    invariant(node, `the DAG has a node ${name}`);
    return node;
  }
}
