// How Kuntur starts more of itself. An upgrade may have removed the Node.js that this process was started with.
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { NO_DEBUGGER_FLAG } from "./debugger-flag.ts";
import { distFile } from "./system.ts";

/**
 * For a child that starts now. The kernel keeps a removed program for as long as it runs. That one is known to suit Kuntur,
 * and a daemon's PATH may name only its folder, so the PATH is searched only if its libraries are gone too.
 */
export function nodeProgram(): string {
  if (existsSync(process.execPath)) return process.execPath;
  const running = `/proc/${process.pid}/exe`;
  return existsSync(running) && spawnSync(running, ["--version"], { stdio: "ignore" }).status === 0 ? running : "node";
}

/** The words that start `kuntur` at any later time. native/shim/launcher.c then looks for a Node.js. */
export function kunturCommand(): [program: string, ...words: string[]] {
  return [distFile("kuntur-shim"), "node", NO_DEBUGGER_FLAG, process.execPath, distFile("../bin/kuntur")];
}
