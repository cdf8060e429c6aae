// A host and its Node.js processes. All that a process can learn of files, time, chance and other processes comes from here.
import crypto from "node:crypto";
import { EventEmitter } from "node:events";
import os from "node:os";
import { deserialize, serialize } from "node:v8";
import { type Cancel, type Clock, every, stoppable } from "../../base/clock.ts";
import type { Account } from "../../os/system.ts";
import type { Random } from "../random.ts";
import { Files, Inode, systemError, Volume } from "./file-system.ts";
import { nodeFs } from "./node-fs.ts";
import { type Globals, loadPrograms, type Programs } from "./programs.ts";

export const ROOT: Account = { name: "root", uid: 0, gid: 0, home: "/" };
export const USER: Account = { name: "ann", uid: 1000, gid: 1000, home: "/home" };

/** Long work pauses after a time, so calls must take some. */
const CALL_MS = 0.25;
const HELPER_START_MS = 20;
const PURE_MODULES = ["node:buffer", "node:path", "node:stream", "node:util"];

/** Stands behind each module, so that a function which the simulation lacks says so. */
const UNSIMULATED = new Proxy({}, { get: (_, name) => (name === "__esModule" ? undefined : () => refuse(name)) });

/** The caller may well catch the error, so it is also raised where nothing can. */
function refuse(name: string | symbol): never {
  const error = new Error(`Node's ${String(name)} is not simulated: add it in src/simulation/hosts`);
  void Promise.reject(error);
  throw error;
}

/** What hosts need of the simulation around them. */
export interface Surroundings {
  readonly random: Random;
  /** Called just before a process changes a file. */
  beforeChange(process: HostProcess): void;
}

export class Host {
  readonly root: Inode;
  /** With root's rights, and outside any process. */
  readonly files: Files;
  /** What takes the signals for each living process. */
  readonly signalled = new Map<number, (signal: string) => void>();
  readonly helpers = new Set<HostProcess>();
  daemon: HostProcess | undefined;
  /** Runs `kuntur-shim` for a process, and gives that its end of their socket. */
  startForkServer: ((parent: HostProcess, folder: string, child: EventEmitter) => PipeEnd) | undefined;
  private lastPid = 100;
  private lastDevice = 0;

  constructor(
    readonly name: string,
    readonly clock: Clock,
    readonly account: Account,
    readonly world: Surroundings,
  ) {
    this.root = this.newDisk(0);
    this.files = new Files(this.root, 0);
    this.files.create("/proc", "folder");
  }

  /** Puts an empty disk at a name below the root. */
  mount(name: string, uid = this.account.uid): Volume {
    const top = this.newDisk(uid);
    this.root.entries?.set(name, top);
    return top.volume;
  }

  newPid(): number {
    return ++this.lastPid;
  }

  private newDisk(uid: number): Inode {
    // A time without a fraction would pass for that of a file system with coarse times.
    return new Inode(new Volume(++this.lastDevice, () => this.clock.nowMs() + 0.0005), "folder", 0o755, uid);
  }
}

/** What a simulated process knows as `net.Socket`. */
export class PipeEnd extends EventEmitter {
  isOpen = true;

  constructor(readonly write: (text: string) => void) {
    super();
  }

  setEncoding(): this {
    return this;
  }

  destroy(): void {
    this.isOpen = false;
  }
}

export class HostProcess {
  readonly pid: number;
  readonly files: Files;
  readonly clock: Clock & { stop(): void };
  readonly programs: Programs;
  isAlive = true;
  private readonly self = new EventEmitter();
  private readonly children = new Set<HostProcess>();
  private onEnd = (): void => {};
  private busyMs = 0;

  constructor(
    readonly host: Host,
    clock: Clock,
  ) {
    this.pid = host.newPid();
    this.files = new Files(host.root, host.account.uid);
    this.clock = stoppable(clock);
    const modules = this.modules();
    this.programs = loadPrograms(
      (name) =>
        PURE_MODULES.includes(name)
          ? process.getBuiltinModule(name)
          : Object.setPrototypeOf(modules[name] ?? {}, UNSIMULATED),
      this.globals(),
    );
  }

  /** Code that is running at this moment goes on until it waits, but its calls fail and nothing wakes it again. */
  kill(): void {
    if (!this.isAlive) return;
    this.isAlive = false;
    this.clock.stop();
    this.files.closeAll();
    this.host.helpers.delete(this);
    for (const child of this.children) child.kill();
    this.onEnd();
  }

  private enter(isChange: boolean): Files {
    if (isChange && this.isAlive) this.host.world.beforeChange(this);
    if (!this.isAlive) throw systemError("EIO");
    this.busyMs += CALL_MS;
    return this.files;
  }

  private globals(): Globals {
    const { clock, files, host } = this;
    const accountOf = (key: string | number): Account | undefined =>
      [ROOT, USER].find(({ name, uid }) => key === name || key === uid);
    const addon = {
      account: accountOf,
      groups: ({ gid }: Account) => [gid],
      tryLock: (descriptor: number) => this.enter(false).tryLock(descriptor),
      copyAcl: () => true,
      dieWithParent() {},
    };
    const uid = (): number => files.uid;
    const clear = (timer?: Timer): void => timer?.cancel();
    return {
      process: Object.assign(this.self, {
        pid: this.pid,
        env: {},
        getuid: uid,
        geteuid: uid,
        getgid: uid,
        setuid: (next: number) => void (files.uid = next),
        umask() {},
        exit: () => this.kill(),
        kill: (pid: number, signal: string) => this.isAlive && host.signalled.get(pid)?.(signal),
        dlopen: (module: object) => Object.assign(module, { exports: addon }),
        hrtime: { bigint: () => BigInt(Math.round(clock.monotonicMs())) * 1_000_000n },
        nextTick: (action: () => void) => process.nextTick(action),
      }),
      Date: { now: () => clock.nowMs() },
      Math: Object.create(Math, { random: { value: () => host.world.random.next() } }),
      performance: { now: () => clock.monotonicMs() + this.busyMs },
      setTimeout: (action: () => void, ms: number) => new Timer(() => this.after(ms, action)),
      setInterval: (action: () => void, ms: number) => new Timer(() => every(clock, ms, action)),
      setImmediate: (action: () => void) => clock.soon(action),
      clearTimeout: clear,
      clearInterval: clear,
    };
  }

  private modules(): Readonly<Record<string, object>> {
    const { clock, host } = this;
    const { random } = host.world;
    const later = (action: () => void): void => void clock.after(random.between(0, 3), action);
    const { fs, promises } = nodeFs({ enter: (isChange) => this.enter(isChange), later });
    return {
      "node:fs": fs,
      "node:fs/promises": promises,
      "node:net": { Socket: PipeEnd },
      "node:os": { constants: os.constants, uptime: () => clock.monotonicMs() / 1000, freemem: () => 2 ** 40 },
      "node:crypto": {
        createHash: crypto.createHash,
        hash: crypto.hash,
        randomUUID: () => random.next().toString(16).slice(2).padEnd(8, "0"),
        randomInt: (first: number, end?: number) =>
          end ? random.between(first, end - 1) : random.between(0, first - 1),
      },
      "node:timers/promises": {
        setTimeout: (ms: number, _: unknown, options?: { signal: AbortSignal }) => this.sleep(ms, options?.signal),
        setImmediate: () => new Promise<void>((resolve) => clock.after(random.between(0, 1), resolve)),
      },
      "node:child_process": {
        fork: (_: string, words: string[]) => this.forkHelper(words),
        spawn: (_: string, { cwd }: { cwd: string }) => {
          this.enter(false);
          const child = new EventEmitter();
          return Object.assign(child, {
            unref() {},
            stdio: [null, null, null, host.startForkServer?.(this, cwd, child)],
          });
        },
        // The kernel refuses mount namespaces.
        spawnSync: () => ({ status: os.constants.errno.EPERM }),
        execFile: (_: "sync", _words: string[], done: () => void) => later(done),
      },
    };
  }

  private after(ms: number, action: () => void): Cancel {
    return this.clock.after(Math.max(1, Math.ceil(ms)), action);
  }

  private sleep(ms: number, signal: AbortSignal | undefined): Promise<void> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const abort = (): void => {
        cancel();
        reject(signal?.reason);
      };
      const cancel = this.after(ms, () => {
        signal?.removeEventListener("abort", abort);
        resolve();
      });
      signal?.addEventListener("abort", abort);
    });
  }

  /** Gives what `fork` returns. */
  private forkHelper(words: readonly string[]): object {
    this.enter(false);
    const helper = new HostProcess(this.host, this.host.clock);
    const child = Object.assign(new EventEmitter(), {
      connected: true,
      send: (message: unknown) => this.isAlive && toHelper("message", message),
      kill: (signal: string) => signal === "SIGKILL" && helper.kill(),
      disconnect() {
        child.connected = false;
        toHelper("disconnect");
      },
      ref() {},
      unref() {},
    });
    const toHelper = eventsFor(helper.self, helper.clock, HELPER_START_MS);
    const toParent = eventsFor(child, this.clock, 0);
    const send = (message: unknown): unknown => helper.isAlive && toParent("message", message);
    Object.assign(helper.self, { argv: ["node", "user-helper", ...words], ppid: this.pid, send });
    helper.onEnd = () => {
      this.children.delete(helper);
      toParent("exit", 137);
    };
    this.children.add(helper);
    this.host.helpers.add(helper);
    helper.programs.userHelper();
    return child;
  }
}

/** Gives what hands events to another process: as copies, in order, and none before `firstMs` have passed. */
export function eventsFor(
  target: EventEmitter,
  clock: Clock,
  firstMs: number,
): (name: string, value?: unknown) => void {
  const readyMs = clock.monotonicMs() + firstMs;
  const waiting: [name: string, value: Buffer][] = [];
  return (name, value) => {
    if (waiting.push([name, serialize(value)]) > 1) return;
    clock.after(Math.max(1, readyMs - clock.monotonicMs()), () => {
      for (const [name, value] of waiting.splice(0)) target.emit(name, deserialize(value));
    });
  };
}

class Timer {
  cancel: Cancel;

  constructor(private readonly start: () => Cancel) {
    this.cancel = start();
  }

  refresh(): this {
    this.cancel();
    this.cancel = this.start();
    return this;
  }

  unref(): this {
    return this;
  }
}
