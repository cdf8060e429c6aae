import { messageOf } from "../../../base/errors.ts";
import type { Log } from "../../../base/log.ts";
import { type Fact, factsOf, type JobExit, type StartFailure } from "./facts.ts";
import { ForkServer } from "./fork-server.ts";
import { encodeLaunch, type Launch, wholeNumber } from "./launch.ts";
import { OrphanHunter } from "./orphans.ts";
import { signalProcess } from "./processes.ts";
import type { RecordFolder } from "./record-folder.ts";

const LAUNCH_ATTEMPTS = 3;
const SHORTEST_POLL_MS = 100;
const POLL_MS_PER_SHIM = 2;
const FULL_CHECK_MS = 30_000;

export type ShimEnd =
  | JobExit
  | StartFailure
  /** The shim died, and the job's processes have been killed. */
  | { readonly kind: "vanished" }
  /** No fork server lived long enough to launch it. */
  | { readonly kind: "unserved" }
  /** An earlier agent went before it had launched the run. */
  | { readonly kind: "unlaunched" };

interface Watch {
  readonly mark: number;
  /** Dropped once called. */
  onStart: ((atMs: number) => void) | undefined;
  readonly onEnd: (end: ShimEnd) => void;
  /** Kept until the job starts, in case the fork server dies first. */
  launch: Launch | undefined;
  attempts: number;
  pid?: number;
  rootPid?: number;
}

/**
 * Follows shims to their ends. Those of the live fork server send their news. The others, from an earlier agent or an
 * earlier server, are polled: once a record is unlocked, it holds all that will ever be known.
 */
export class Shims {
  private readonly watches = new Map<string, Watch>();
  private readonly polled = new Set<string>();
  private readonly orphans = new OrphanHunter();
  private readonly fullCheck = setInterval(() => this.checkAll(), FULL_CHECK_MS).unref();
  private pollTimer: NodeJS.Timeout | undefined;
  private server: ForkServer | undefined;

  constructor(
    private readonly records: RecordFolder,
    private readonly log: Log,
  ) {
    // The fork server works in the deleted folder.
    records.onRemade = () => this.dropServer("the folder of the runs' records was deleted");
  }

  /** The run's record must exist. */
  launch(name: string, launch: Launch, onStart: (atMs: number) => void): Promise<ShimEnd> {
    return new Promise((onEnd) => {
      const watch = { mark: launch.mark, onStart, onEnd, launch, attempts: 0 };
      this.watches.set(name, watch);
      this.send(name, watch, launch);
    });
  }

  /** Takes over a shim that an earlier agent may have launched. */
  attach(name: string, mark: number, onStart: (atMs: number) => void): Promise<ShimEnd> {
    return new Promise((onEnd) => {
      this.watches.set(name, { mark, onStart, onEnd, launch: undefined, attempts: 0 });
      this.poll(name);
    });
  }

  /** Has the shim send `signal` now and SIGKILL after the grace. `remark` ends the order's line in the record. */
  stop(name: string, signal: number, graceSeconds: number, remark: string): void {
    try {
      this.records.append(name, `stop ${signal} ${wholeNumber(graceSeconds * 1000)} ${remark}`);
      this.wake(name, "SIGURG");
    } catch (error) {
      this.log.warn({ run: name, error: messageOf(error) }, "cannot record a stop, so the job gets no grace");
      this.wake(name, "SIGTERM");
    }
  }

  /** Has the shim stop or continue all the job's processes. It may be said before the launch. */
  tell(name: string, order: "suspend" | "resume"): void {
    this.tolerate(name, () => this.records.append(name, order));
    this.wake(name, "SIGURG");
  }

  /** The process that a started job descends from: its shim, or the first in a container that a daemon has started. */
  rootOf(name: string): number | undefined {
    const watch = this.watches.get(name);
    if (watch)
      watch.rootPid ??= this.tolerate(name, () => factsOf(this.records.read(name)).host?.pid) ?? this.pidOf(name);
    return watch?.rootPid;
  }

  /** Undefined until the shim has begun. */
  pidOf(name: string): number | undefined {
    const watch = this.watches.get(name);
    if (watch) watch.pid ??= this.tolerate(name, () => factsOf(this.records.read(name)).shim?.pid);
    return watch?.pid;
  }

  /** Stops following. Jobs carry on. */
  close(): void {
    this.server?.close();
    this.watches.clear();
    this.polled.clear();
    clearTimeout(this.pollTimer);
    clearInterval(this.fullCheck);
  }

  /** The lock shows that the pid is still the shim's. */
  private wake(name: string, signal: NodeJS.Signals): void {
    const pid = this.pidOf(name);
    if (pid && this.tolerate(name, () => this.records.isLocked(name))) signalProcess(pid, signal);
  }

  private send(name: string, watch: Watch, launch: Launch): void {
    watch.attempts++;
    this.server ??= this.tolerate(name, () => this.startServer());
    if (this.server) this.server.send(encodeLaunch(name, launch));
    else this.poll(name);
  }

  private startServer(): ForkServer {
    return new ForkServer(this.records.path, {
      fact: (name, fact) => this.learn(name, fact),
      casualty: () => this.checkAll(),
      gone: (why) => this.dropServer(why),
    });
  }

  private dropServer(why: string): void {
    if (this.server) this.log.warn({ why }, "the fork server is gone; the next job starts another");
    this.server?.close();
    this.server = undefined;
    for (const name of this.watches.keys()) this.poll(name);
  }

  private learn(name: string, fact: Fact): void {
    const watch = this.watches.get(name);
    if (!watch) return;
    if (fact.kind === "start") {
      const { onStart } = watch;
      watch.onStart = watch.launch = undefined;
      onStart?.(fact.atMs);
    } else if (fact.kind === "exit" || fact.kind === "failed") {
      this.forget(name);
      watch.onEnd(fact);
    }
  }

  private forget(name: string): void {
    this.watches.delete(name);
    this.polled.delete(name);
  }

  private poll(name: string): void {
    this.polled.add(name);
    this.pollTimer ??= setTimeout(() => this.checkPolled(), 0);
  }

  private checkPolled(): void {
    this.checkEach([...this.polled]);
    const delayMs = Math.max(SHORTEST_POLL_MS, POLL_MS_PER_SHIM * this.polled.size);
    this.pollTimer = this.polled.size > 0 ? setTimeout(() => this.checkPolled(), delayMs) : undefined;
  }

  private checkAll(): void {
    // News that has already arrived comes first: on a full disk it is more complete than the records.
    setImmediate(() => this.checkEach([...this.watches.keys()]));
  }

  private checkEach(names: readonly string[]): void {
    for (const name of names) {
      const watch = this.watches.get(name);
      if (watch) this.tolerate(name, () => this.check(name, watch));
    }
  }

  private check(name: string, watch: Watch): void {
    // A launch can wait in the live server's queue. Only a lock that is free after it was taken means an end.
    if (watch.onStart && !this.polled.has(name) && !factsOf(this.records.read(name)).launch) return;
    const isAlive = this.records.isLocked(name);
    if (isAlive && !watch.onStart) return;
    const facts = factsOf(this.records.read(name));
    if (facts.start) this.learn(name, facts.start);
    const end = facts.exit ?? facts.failed;
    if (end) this.learn(name, end);
    // A job that has started must be killed even if its record has been deleted.
    else if (!isAlive) this.handleDeath(name, watch, facts.launch !== undefined || !watch.onStart);
  }

  private handleDeath(name: string, watch: Watch, hasBegun: boolean): void {
    if (!hasBegun && watch.launch && watch.attempts < LAUNCH_ATTEMPTS) {
      this.polled.delete(name);
      this.send(name, watch, watch.launch);
      return;
    }
    this.forget(name);
    if (hasBegun) void this.orphans.kill(watch.mark).then(() => watch.onEnd({ kind: "vanished" }));
    else watch.onEnd({ kind: watch.launch ? "unserved" : "unlaunched" });
  }

  /** A passing shortage, of descriptors say, must not end the agent. The next check tries again. */
  private tolerate<Result>(name: string, action: () => Result): Result | undefined {
    try {
      return action();
    } catch (error) {
      this.log.error({ run: name, error: messageOf(error) }, "cannot follow a run's shim");
      return undefined;
    }
  }
}
