import type { Clock } from "../base/clock.ts";
import { UserError } from "../base/errors.ts";
import type { Link } from "../protocol/link.ts";
import {
  type FromRole,
  fromRole,
  type Leaving,
  type RoleAnswer,
  type RoleRequest,
  type Stop,
  type ToRole,
} from "../protocol/role-messages.ts";
import { follow, PendingCalls } from "../protocol/serving.ts";

/** A process as the host has launched it. */
export interface Launched {
  readonly link: Link<ToRole>;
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
  private readonly calls: PendingCalls<RoleAnswer>;

  constructor(
    private readonly launched: Launched,
    clock: Clock,
    leave: (why: Leaving) => void,
  ) {
    const { link, exited, logFile } = launched;
    this.exited = exited;
    this.calls = new PendingCalls(clock);
    this.ready = new Promise((resolve, reject) => {
      const fail = (problem: string): void => reject(new UserError({ code: "daemon-failed", problem }));
      const handle = (message: FromRole): void => {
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
