import { type ChildProcess, spawn } from "node:child_process";
import { closeSync, openSync, writeSync } from "node:fs";
import type { Readable } from "node:stream";
import { UserError } from "../base/errors.ts";

/** A daemon tells whoever started it that it is up, or why it gives up, on this descriptor. */
const REPORT_DESCRIPTOR = 3;
const REPORT_VARIABLE = "KUNTUR_REPORT_START";
const READY = "ready";

export interface DaemonProcess {
  readonly child: ChildProcess;
  readonly ready: Promise<void>;
  readonly exited: Promise<string>;
}

/** Starts Node.js on a script. What it prints, such as the stack of a crash, goes to the file, if there is one. */
export function spawnDaemon(
  args: readonly string[],
  options: { outputFile?: string; detached?: boolean },
): DaemonProcess {
  const output = options.outputFile === undefined ? "inherit" : openSync(options.outputFile, "a");
  const child = spawn(process.execPath, args, {
    stdio: ["ignore", output, output, "pipe"],
    detached: options.detached,
    env: { ...process.env, [REPORT_VARIABLE]: "1" },
  });
  if (output !== "inherit") closeSync(output);
  const exited = new Promise<string>((resolve) => {
    child.once("exit", (status, signal) => resolve(signal ?? `status ${status}`));
    child.on("error", (error) => resolve(error.message));
  });
  const ready = reportOf(child.stdio[REPORT_DESCRIPTOR] as Readable | undefined).then(async (report) => {
    if (report === READY) return;
    const problem =
      report || `a daemon ended while starting, with ${await exited}; see ${options.outputFile ?? "above"}`;
    throw new UserError({ code: "daemon-failed", problem });
  });
  return { child, ready, exited };
}

async function reportOf(stream: Readable | undefined): Promise<string> {
  const chunks: Buffer[] = await (stream?.toArray() ?? Promise.resolve([])).catch(() => []);
  return Buffer.concat(chunks).toString();
}

/** The daemon's side of `spawnDaemon`. Does nothing if it was started some other way, or has reported already. */
export function reportStart(problem?: string): void {
  if (!process.env[REPORT_VARIABLE]) return;
  delete process.env[REPORT_VARIABLE];
  try {
    writeSync(REPORT_DESCRIPTOR, problem ?? READY);
    closeSync(REPORT_DESCRIPTOR);
  } catch {
    // Whoever started this daemon has gone, and it carries on without them.
  }
}
