import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Config } from "../../src/languages/config/index.ts";
import { engineFlagsOf } from "../../src/main/engine-flags.ts";
import { dialLocally } from "../../src/net/local-socket.ts";
import { loadConfig } from "../../src/os/config.ts";
import { type NodeProcess, spawnNode } from "../../src/os/daemon/process.ts";
import { distFile } from "../../src/os/system.ts";
import { managerAddress, ownManagerOf } from "../../src/protocol/addresses.ts";
import type { Link } from "../../src/protocol/link.ts";
import { cpuSecondsOf, memoryOf } from "../support/measures.ts";

const PROBE_MS = 20;

/** The manager as its supervisor starts it: the built daemon, with its engine's flags and its store on disk. */
export class ManagerProcess {
  private readonly env: NodeJS.ProcessEnv;
  private readonly logFile: string;
  private readonly address: string;
  private process: NodeProcess | undefined;
  private listening: Promise<void> | undefined;

  constructor(folder: string, knobs: string) {
    this.logFile = join(folder, "manager.log");
    this.env = { CONDOR_CONFIG: join(folder, "condor_config") };
    const text = `LOCAL_DIR = ${folder}/state
      COLLECTOR_HOST = 127.0.0.1:0?sock=bench${process.pid}
      NETWORK_INTERFACE = 127.0.0.1
      BIND_ALL_INTERFACES = false
      DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD
      UID_DOMAIN = pool.test
      ALLOW_WRITE = *
      ${knobs}\n`;
    writeFileSync(join(folder, "condor_config"), text);
    this.address = managerAddress(ownManagerOf(this.configOf("COLLECTOR")));
  }

  get cpuSeconds(): number {
    return cpuSecondsOf(this.pid);
  }

  get memory(): ReturnType<typeof memoryOf> {
    return memoryOf(this.pid);
  }

  private get pid(): number {
    return this.process?.child.pid ?? 0;
  }

  configOf(subsystem: string): Config {
    return loadConfig({ subsystem, env: this.env });
  }

  start(): void {
    Object.assign(process.env, this.env);
    const words = [...engineFlagsOf("manager"), distFile("daemon.cjs"), "manager"];
    const started = spawnNode(words, { outputFile: this.logFile });
    this.process = started;
    const end = (): boolean => started.child.kill("SIGKILL");
    process.once("exit", end);
    void started.exited.then((how) => {
      process.off("exit", end);
      if (this.process === started)
        throw new Error(`the manager ended with ${how}: ${readFileSync(this.logFile, "utf8").slice(-2000)}`);
    });
  }

  reconfigure(): void {
    this.process?.child.kill("SIGHUP");
  }

  async kill(): Promise<void> {
    const running = this.process;
    [this.process, this.listening] = [undefined, undefined];
    running?.child.kill("SIGKILL");
    await running?.exited;
  }

  /** One caller finds out for all when the manager is up, since thousands of them share its machine's cores here. */
  async dial(): Promise<Link<unknown>> {
    this.listening ??= this.probe();
    await this.listening;
    return dialLocally(this.address, () => true);
  }

  private async probe(): Promise<void> {
    for (; ; await sleep(PROBE_MS, undefined, { ref: false })) {
      const link = await dialLocally(this.address, () => true).catch(() => undefined);
      if (link) return link.close();
    }
  }
}
