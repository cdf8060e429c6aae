import { type ChildProcess, spawn } from "node:child_process";
import { closeSync, writeSync } from "node:fs";
import type { Socket } from "node:net";
import { UserError } from "../../base/errors.ts";
import { NO_DEBUGGER_FLAG } from "../debugger-flag.ts";
import { openToAppend } from "../folders.ts";
import { nodeProgram } from "../node-program.ts";

/** A daemon talks to whoever started it on this descriptor, which is one of a pair of sockets. */
export const PARENT_DESCRIPTOR = 3;
const REPORT_VARIABLE = "KUNTUR_REPORT_START";
const OUTPUT_VARIABLE = "KUNTUR_OUTPUT_FILE";
const READY = "ready";

interface SpawnOptions {
  /** Takes what the process prints, such as the stack of a crash. */
  readonly outputFile?: string;
  readonly detached?: boolean;
}

export interface NodeProcess {
  readonly child: ChildProcess;
  /** Missing if the process could not be made. */
  readonly socket: Socket | undefined;
  /** Says how it ended. */
  readonly exited: Promise<string>;
}

/** Starts Node.js on a script. */
export function spawnNode(args: readonly string[], options: SpawnOptions, wantsReport = false): NodeProcess {
  const output = options.outputFile === undefined ? "inherit" : openToAppend(options.outputFile);
  const child = spawn(nodeProgram(), [NO_DEBUGGER_FLAG, ...args], {
    stdio: ["ignore", output, output, "pipe"],
    detached: options.detached,
    env: { ...process.env, [REPORT_VARIABLE]: wantsReport ? "1" : undefined, [OUTPUT_VARIABLE]: options.outputFile },
  });
  if (output !== "inherit") closeSync(output);
  const exited = new Promise<string>((resolve) => {
    child.once("exit", (status, signal) => resolve(signal ?? `status ${status}`));
    child.on("error", (error) => resolve(error.message));
  });
  return { child, socket: (child.stdio?.[PARENT_DESCRIPTOR] ?? undefined) as Socket | undefined, exited };
}

/** The `outputFile` that this process was started with. It answers once, so that no child inherits the answer. */
export function takeOutputFile(): string | undefined {
  const path = process.env[OUTPUT_VARIABLE];
  delete process.env[OUTPUT_VARIABLE];
  return path;
}

/** Starts a daemon that says when it is up, or why it gives up, and nothing more. */
export function spawnDaemon(
  args: readonly string[],
  options: SpawnOptions,
): { readonly child: ChildProcess; readonly ready: Promise<void> } {
  const { child, socket, exited } = spawnNode(args, options, true);
  const ready = reportOf(socket).then(async (report) => {
    if (report === READY) return;
    const problem =
      report || `a daemon ended while starting, with ${await exited}; see ${options.outputFile ?? "above"}`;
    throw new UserError({ code: "daemon-failed", problem });
  });
  return { child, ready };
}

async function reportOf(socket: Socket | undefined): Promise<string> {
  const chunks: Buffer[] = await (socket?.toArray() ?? Promise.resolve([])).catch(() => []);
  return Buffer.concat(chunks).toString();
}

/** The daemon's side of `spawnDaemon`. Does nothing if it was started some other way, or has reported already. */
export function reportStart(problem?: string): void {
  if (!process.env[REPORT_VARIABLE]) return;
  delete process.env[REPORT_VARIABLE];
  try {
    writeSync(PARENT_DESCRIPTOR, problem ?? READY);
    closeSync(PARENT_DESCRIPTOR);
  } catch {
    // Whoever started this daemon has gone, and it carries on without them.
  }
}
