import { Agent } from "../../src/agent/agent.ts";
import type { Runner } from "../../src/agent/run/runner.ts";
import { stoppable } from "../../src/base/clock.ts";
import { silentLog } from "../../src/base/log.ts";
import { NO_USAGE, type Outcome } from "../../src/core/queue/outcome.ts";
import { MACHINE_SCOPES } from "../../src/core/tokens.ts";
import { SYSTEM_ENVIRONMENT } from "../../src/languages/classad/index.ts";
import { configFromText } from "../../src/languages/config/index.ts";
import { dialLeader } from "../../src/net/tls-dial.ts";
import { systemClock } from "../../src/os/system.ts";
import { exchange, greet, PROTOCOL_VERSION } from "../../src/protocol/link.ts";
import type { IssuedToken } from "../../src/protocol/requests.ts";
import { type Token, TokenKey } from "../../src/protocol/token.ts";
import type { ManagerProcess } from "./manager-process.ts";

export const CORES_PER_AGENT = 4;
export const MEAN_JOB_MS = 1000;

const HEALTHY = { freeDiskKiB: 2 ** 30, freeSpoolKiB: 2 ** 30, availableMemoryMiB: 2 ** 20, memoryStallPercent: 0 };
const SUCCESS: Outcome = {
  ending: { kind: "exited", exit: { kind: "code", code: 0 } },
  usage: { ...NO_USAGE, userSeconds: 0.75, systemSeconds: 0.125, peakResidentKiB: 20_000 },
  staged: false,
};

/** Real agents in this process, each with a token and a TLS connection of its own. Their jobs only let time pass. */
export class Fleet {
  /** The id of each job that was launched, in order. */
  readonly launches: string[] = [];
  /** The agents that have had an answer from the manager since this was last cleared. */
  readonly answered = new Set<string>();
  /** Runs that the manager ordered killed. */
  stops = 0;
  private readonly agents: Agent[] = [];
  private readonly clock = stoppable(systemClock);

  constructor(
    private readonly manager: ManagerProcess,
    private readonly address: string,
  ) {}

  async enlist(count: number): Promise<void> {
    const link = await this.manager.dial();
    await greet(link, { protocol: PROTOCOL_VERSION, role: "client" });
    for (let id = 0; id < count; id++) {
      const [name, key] = [`node${id}.pool.test`, new TokenKey()];
      const holder = { kind: "machine", name };
      const request = { kind: "issueToken", publicKey: key.publicKey, holder, scopes: MACHINE_SCOPES };
      const { answer, complaint } = await exchange(link, { id, request });
      if (complaint) throw new Error(complaint.problem);
      this.agents.push(this.agentFor(name, { key, authority: (answer as IssuedToken).authority }));
    }
    link.close();
  }

  close(): void {
    for (const agent of this.agents) void agent.shutDown("fast");
    this.clock.stop();
  }

  private agentFor(name: string, token: Token): Agent {
    const knobs = `NUM_CPUS = ${CORES_PER_AGENT}\nMEMORY = 16384\nUID_DOMAIN = pool.test\nFULL_HOSTNAME = ${name}`;
    return new Agent({
      config: configFromText(knobs, { subsystem: "STARTD" }),
      clock: this.clock,
      env: SYSTEM_ENVIRONMENT,
      log: silentLog,
      dial: () => dialLeader([this.address], token),
      runner: this.runnerFor(name),
      freeDiskKiB: HEALTHY.freeDiskKiB,
      takeReadings: () => ({ TotalLoadAvg: CORES_PER_AGENT * Math.random() }),
      takeHealth: () => HEALTHY,
    });
  }

  private runnerFor(name: string): Runner {
    const { clock } = this;
    let report: Parameters<Runner["adopt"]>[0] = ignore;
    return {
      adopt(listener) {
        report = listener;
        return [];
      },
      start: ({ run, job }) => {
        this.launches.push(`${job.number("ClusterId")}.${job.number("ProcId")}`);
        clock.soon(() => report(run, { kind: "started", atMs: clock.nowMs() }));
        const end = (): void => report(run, { kind: "ended", atMs: clock.nowMs(), outcome: SUCCESS });
        clock.after(Math.round(MEAN_JOB_MS * (0.5 + Math.random())), end);
      },
      stop: () => {
        this.stops++;
      },
      renewLease: () => void this.answered.add(name),
      suspend: ignore,
      resume: ignore,
      release: ignore,
    };
  }
}

function ignore(): void {}
