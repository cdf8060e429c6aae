import { totalmem } from "node:os";
import type { Role } from "../supervisor/roles.ts";

const IS_NODE_20 = process.versions.v8.startsWith("11.");

/**
 * Most of a role's code runs rarely, and the optimizer of Node.js 20 would spend a third of its time compiling it all, on
 * cores that jobs want. Later engines have a cheaper tier in between, and other flags.
 */
const COMPILER_FLAGS = IS_NODE_20
  ? ["--interrupt-budget=1000000", "--always-sparkplug", "--min-semi-space-size=8"]
  : [];

/**
 * Between turns of the event loop, Node.js 20 would mark a large heap for seconds on end while callers wait. This leaves
 * the marking to the engine's other threads. In later engines the flag changes nothing.
 */
const MARKING_FLAGS = IS_NODE_20 ? ["--no-incremental-marking-task"] : [];

/** A full collection in a role's first seconds of work would free little, and throw compiled code away. */
const START_FLAGS = ["--initial-old-space-size=64"];

/**
 * The manager holds the whole queue. By itself the engine would end it at 2 or 4 GiB, whatever the machine has, and
 * would let garbage pile up to three times what is alive.
 */
function heapFlags(): string[] {
  const memoryMiB = Math.min(totalmem(), process.constrainedMemory() || Number.POSITIVE_INFINITY) / 2 ** 20;
  return [`--max-old-space-size=${Math.floor(0.75 * memoryMiB)}`, "--heap-growing-percent=60"];
}

/** What Node.js is started with for a role. */
export function engineFlagsOf(role: Role): string[] {
  return [...COMPILER_FLAGS, ...START_FLAGS, ...(role === "manager" ? [...MARKING_FLAGS, ...heapFlags()] : [])];
}
