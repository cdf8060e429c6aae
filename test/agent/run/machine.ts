import {
  chmodSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { tmpdir, userInfo } from "node:os";
import { join } from "node:path";
import { onTestFinished, vi } from "vitest";
import { statusOf } from "../../../src/agent/linux/shim/processes.ts";
import { type ClosableRunner, createRunner, type RunnerOptions } from "../../../src/agent/run/process-runner.ts";
import type { AdoptedRun, RunOrder, RunReport } from "../../../src/agent/run/runner.ts";
import type { Dial } from "../../../src/agent/run/sandbox-link.ts";
import type { SitePlugins } from "../../../src/agent/run/site-plugins.ts";
import type { Outcome, RunId } from "../../../src/core/queue/outcome.ts";
import { type AdRecord, ClassAd } from "../../../src/languages/classad/index.ts";
import { type Config, configFromText } from "../../../src/languages/config/index.ts";
import { accountByName } from "../../../src/os/system.ts";

export const IS_ROOT = userInfo().uid === 0;
/** Under root, jobs run as an account that every Linux has. */
export const OWNER = accountByName(IS_ROOT ? "daemon" : userInfo().username) ?? {
  name: "",
  uid: -1,
  gid: -1,
  home: "",
};
export const AT_ONCE = { reason: "removed", graceSeconds: 0, returnStreams: false };
export const AWAIT_GATE = "while [ ! -e $GATE ]; do sleep 0.02; done";

const SLOT = { Name: "slot1_2@node.test", SlotID: 1, Cpus: 2, OpSys: "LINUX" };

export function until<Result>(probe: () => Result): Promise<NonNullable<Exclude<Result, false | "" | 0>>> {
  return vi.waitUntil(probe, { timeout: 30_000, interval: 10 }) as never;
}

export function isAlive(pid: number): boolean {
  return statusOf(pid)?.isZombie === false;
}

export function parentOf(pid: number): number {
  const parent = statusOf(pid)?.parent;
  if (!parent || parent === 1) throw new Error(`process ${pid} has no parent of ours`);
  return parent;
}

/** A real runner on folders of its own, which are removed with every job when the test ends. */
export class Machine {
  sitePlugins: SitePlugins["byMethod"] = new Map();
  readonly root = mkdtempSync(join(tmpdir(), "kuntur-runner-"));
  readonly home = join(this.root, "home");
  readonly execute = join(this.root, "execute");
  readonly jobs = new Map<RunId, ClassAd>();
  readonly logged: string[] = [];
  dial: Dial = () => Promise.reject(new Error("there is no access point"));
  config!: Config;
  runner!: ClosableRunner;
  private reports: [RunId, RunReport][] = [];

  constructor(
    knobs = "",
    private readonly runtimes?: RunnerOptions["runtimes"],
  ) {
    chmodSync(this.root, 0o755);
    mkdirSync(this.home);
    chmodSync(this.home, 0o777);
    this.configure(knobs);
    this.restart();
    onTestFinished(() => this.dispose());
  }

  configure(knobs: string): void {
    const folders = `EXECUTE = ${this.execute}\nSPOOL = ${this.root}/spool\nFILE_TRANSFER_STATS_LOG =`;
    this.config = configFromText(`${folders}\nUID_DOMAIN = pool.test\nFILESYSTEM_DOMAIN = pool.test\n${knobs}`);
  }

  makePersonal(knobs = ""): void {
    this.configure(`FULL_HOSTNAME = submit.test\n${knobs}`);
    Object.defineProperty(this.config, "isPersonal", { value: true });
  }

  /** A new agent, which has heard no report yet. */
  restart(): AdoptedRun[] {
    this.runner?.close();
    this.reports = [];
    const write = (fields: object, message: string) => void this.logged.push(`${message} ${JSON.stringify(fields)}`);
    const log = { info: write, warn: write, error: write };
    this.runner = createRunner({
      config: () => this.config,
      log,
      dial: (...words) => this.dial(...words),
      runtimes: this.runtimes,
      sitePlugins: () => this.sitePlugins,
    });
    return this.runner.adopt((run, report) => this.reports.push([run, report]));
  }

  start(attributes: AdRecord, order: Partial<RunOrder> & { cluster?: ClassAd; machine?: AdRecord } = {}): RunId {
    const run = `1-${this.jobs.size + 1}`;
    const job = ClassAd.fromRecord(attributes, order.cluster ?? this.cluster());
    const slot = ClassAd.fromRecord({ ...SLOT, ...order.machine });
    this.jobs.set(run, job);
    this.runner.start({ run, job, slot, accessPoint: "submit.test", leaseSeconds: 60, note: `note ${run}`, ...order });
    return run;
  }

  cluster(attributes: AdRecord = {}): ClassAd {
    return ClassAd.fromRecord({
      Owner: OWNER.name,
      User: `${OWNER.name}@pool.test`,
      Iwd: this.home,
      Out: "out",
      Err: "err",
      ShouldTransferFiles: "NO",
      Environment: `GATE=${this.home}/gate`,
      ...attributes,
    });
  }

  /** Starts a shell script, whose pid is in the file `pid` once it runs. */
  script(body: string, attributes: AdRecord = {}, order: Parameters<Machine["start"]>[1] = {}): RunId {
    const Cmd = this.write(`job${this.jobs.size}.sh`, `#!/bin/sh\necho $$ >${this.home}/pid\n${body}\n`);
    return this.start({ Cmd, ...attributes }, order);
  }

  write(name: string, text: string, mode = 0o755): string {
    const path = join(this.home, name);
    writeFileSync(path, text);
    chmodSync(path, mode);
    return path;
  }

  read(name: string): string {
    const path = join(this.home, name);
    return existsSync(path) ? readFileSync(path, "utf8") : "";
  }

  pid(name = "pid"): Promise<number> {
    return until(() => Number(this.read(name)));
  }

  record(run: RunId): string {
    return readFileSync(join(this.root, "spool/runs", run), "utf8");
  }

  reportsOf(run: RunId): RunReport[] {
    return this.reports.filter(([id]) => id === run).map(([, report]) => report);
  }

  async outcome(run: RunId): Promise<Outcome> {
    return (await until(() => this.reportsOf(run).find((report) => report.kind === "ended"))).outcome;
  }

  async ending(run: RunId): Promise<Outcome["ending"]> {
    return (await this.outcome(run)).ending;
  }

  leftovers(): string[] {
    const records = readdirSync(join(this.root, "spool/runs")).filter((name) => name !== ".lease");
    return [...records, ...readdirSync(this.execute)];
  }

  private async dispose(): Promise<void> {
    const adopted = this.restart();
    for (const { run } of adopted) this.runner.stop(run, AT_ONCE);
    for (const { run } of adopted) await this.outcome(run);
    this.runner.close();
    rmSync(this.root, { recursive: true, force: true });
  }
}
