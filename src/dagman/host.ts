import type { ChildProcess, SpawnOptions } from "node:child_process";
import fs from "node:fs";
import { messageOf, UserError } from "../base/errors.ts";
import { printError } from "../client/command.ts";
import { connectToQueue } from "../client/connection.ts";
import { prepareSubmission } from "../client/submission.ts";
import { includeHost } from "../os/config.ts";
import { replaceDurably } from "../os/durable-file.ts";
import { claimPidFile } from "../os/pid-file.ts";
import { systemClock } from "../os/system.ts";
import { followLog } from "../transfer/follow-log.ts";

/** All that a running DAGMan takes from its process, disk and network. The simulation has its own. */
export class DagHost {
  readonly clock = systemClock;
  readonly process: Pick<NodeJS.Process, "env" | "cwd"> & NodeJS.EventEmitter = process;
  readonly fs = fs;
  readonly includes = includeHost;
  readonly claimPidFile = claimPidFile;
  readonly replaceDurably = replaceDurably;
  readonly followLog = followLog;
  readonly connectToQueue = connectToQueue;
  readonly prepareSubmission = prepareSubmission;
  readonly printError = printError;

  enter(folder: string): void {
    try {
      process.chdir(folder);
    } catch (error) {
      const problem = `cannot enter its folder: ${messageOf(error)}`;
      throw new UserError({ code: "no-folder", problem, cure: "check its DIR" });
    }
  }

  /** Many DAGs have no scripts, and the module is slow to load. */
  spawn(program: string, words: readonly string[], options: SpawnOptions): ChildProcess {
    return process.getBuiltinModule("node:child_process").spawn(program, words, options);
  }
}
