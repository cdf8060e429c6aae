// One process of a role, from both ends of the link to its supervisor.
import type { Clock } from "../base/clock.ts";
import { UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import type { Config } from "../languages/config/index.ts";
import type { Link } from "../protocol/link.ts";
import {
  type AgentRequest,
  type FromRole,
  fromRole,
  type Leaving,
  type RoleAnswer,
  type RoleRequest,
  type Stop,
  type ToRole,
  toRole,
} from "../protocol/role-messages.ts";
import { follow, PendingCalls, replyTo } from "../protocol/serving.ts";
import type { Pace } from "../protocol/supervisor-messages.ts";
import type { LiveConfig } from "./live-config.ts";
import type { Role } from "./roles.ts";

/** A process as the host has launched it. */
export interface Launched {
  readonly link: Link<ToRole>;
  /** Absent in a simulation. */
  readonly pid?: number;
  /** Says how it ended. */
  readonly exited: Promise<string>;
  /** Where to look for the cause of a crash. */
  readonly logFile: string | undefined;
  kill(): void;
}

/** One process of a role, as its supervisor sees it. */
export class RoleProcess {
  /** Rejects, with the role's own words, if it gives up while starting. */
  readonly ready: Promise<void>;
  readonly exited: Promise<string>;
  readonly pid: number | undefined;
  hasStarted = false;
  private readonly calls: PendingCalls<RoleAnswer>;

  constructor(
    private readonly launched: Launched,
    clock: Clock,
    leave: (why: Leaving) => void,
  ) {
    const { link, exited, logFile } = launched;
    this.exited = exited;
    this.pid = launched.pid;
    this.calls = new PendingCalls(clock);
    this.ready = new Promise((resolve, reject) => {
      const fail = (problem: string): void => reject(new UserError({ code: "daemon-failed", problem }));
      const handle = (message: FromRole): void => {
        this.hasStarted ||= message.kind === "started";
        if (message.kind === "started") resolve();
        else if (message.kind === "gaveUp") fail(message.problem);
        else if (message.kind === "leave") leave(message);
        else this.calls.settle(message);
      };
      follow(link, fromRole, handle, () => {
        this.calls.failAll({ code: "no-answer", problem: "it ended before it answered" });
        void exited.then((how) => fail(`a daemon ended while starting, with ${how}; see ${logFile ?? "above"}`));
      });
    });
  }

  /** A role that is still starting answers once it is up. */
  ask(request: RoleRequest, limitMs: number): Promise<RoleAnswer> {
    return this.calls.call((id) => this.launched.link.send({ kind: "call", id, request }), limitMs, {
      code: "no-answer",
      problem: "it does not answer, and may be frozen; if it wakes, it will still do as it was asked",
      cure: "replace it with condor_restart, which keeps the running jobs",
    });
  }

  /** `kill` loses no job: whatever the role was doing, its successor takes over. */
  stop(how: Stop | "kill"): void {
    if (how === "kill") this.launched.kill();
    else this.launched.link.send({ kind: "stop", how });
  }
}

export interface RunningRole {
  reconfigure(config: Config): void;
  /** Takes all the names of `DAEMON_LIST` that are off, in a role that stands for several. */
  switchOff?(daemons: readonly string[]): void;
  /** Only the agent has this. The caller has been authorized. */
  answer?(request: AgentRequest): Promise<RoleAnswer>;
  shutDown(pace: Pace): void | Promise<void>;
}

export type StartRole = (
  config: Config,
  log: Log,
  switchedOff: readonly string[],
  leave: (why: Leaving) => void,
) => Promise<RunningRole>;

export interface StartedRole {
  readonly config: LiveConfig;
  readonly running: RunningRole;
}

/** The role's end of the link. What it returns is for signals, which give the same orders. */
export function obeySupervisor(
  role: Role,
  link: Link<FromRole>,
  started: Promise<StartedRole>,
  log: Log,
  exit: () => void,
): { stop: (how: Stop) => Promise<void>; answer: (request: RoleRequest) => Promise<RoleAnswer> } {
  void started.then(() => {
    log.info({}, "started");
    link.send({ kind: "started" });
  });
  const stop = async (how: Stop): Promise<void> => {
    const { running } = await started;
    if (how !== "handOver") await running.shutDown(how);
    else if (role === "manager") await running.shutDown("fast");
    log.info({ how }, "stopped");
    exit();
  };
  const answer = async (request: RoleRequest): Promise<RoleAnswer> => {
    const { config, running } = await started;
    if (request.kind === "reconfigure") return config.reload((next) => running.reconfigure(next));
    if (request.kind === "readConfig") return config.read(request.caller, request.identity, request.query);
    if (request.kind === "setConfig") return config.edit(request.caller, request.identity, request.edit);
    if (request.kind === "inspect" || request.kind === "updateAd") {
      config.authorize(request.caller, { subsystem: "STARTD" }, request.kind === "inspect" ? "READ" : "ADMINISTRATOR");
      return running.answer?.(request) ?? {};
    }
    if (request.kind === "switchOff") running.switchOff?.(request.daemons);
    return {};
  };
  const handle = async (message: ToRole): Promise<void> => {
    if (message.kind === "stop") return stop(message.how);
    link.send({ kind: "reply", ...(await replyTo(message.id, log, () => answer(message.request))) });
  };
  // A role outlives a supervisor that is killed.
  follow(link, toRole, (message) => void handle(message), ignore);
  return { stop, answer };
}

function ignore(): void {}
