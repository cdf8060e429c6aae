import { secondsIn } from "../../base/durations.ts";
import { type Arguments, defineCommand, print, printError, usageError } from "../../client/command.ts";
import { POOL_OPTIONS, Session } from "../../client/connection.ts";
import type { AfterDrain, DrainSpeed } from "../../core/orders/order.ts";
import { parseGiven } from "../listing/expressions.ts";
import { printable } from "../listing/text.ts";
import { type Machines, machinesNamed, reasonOf, TARGET_OPTIONS } from "../orders/giving.ts";
import { parseTime } from "../orders/times.ts";

const SPEEDS: readonly DrainSpeed[] = ["peaceful", "graceful", "quick", "fast"];
const ENDINGS: readonly AfterDrain[] = ["resume", "reconfig", "restart", "exit"];
const MISUSE_STATUS = 2;

export const command = defineCommand({
  summary: "Empty machines of jobs, and keep them empty",
  operands: "[MACHINE]...",
  details:
    "Evicted jobs go back to the queue. A machine has one drain at a time, which survives restarts. " +
    "Either all the machines are drained or none is. Standard error says how many jobs will be evicted, and when.",
  options: {
    constraint: { ...TARGET_OPTIONS.constraint, shortest: 3 },
    all: { ...TARGET_OPTIONS.all, shortest: 2 },
    peaceful: { help: "Let jobs finish, however long they take", shortest: 2 },
    deadline: {
      help: "With -peaceful: evict the jobs that are left after this long, such as 12h, or at this ISO 8601 time",
      values: ["TIME"],
      shortest: 3,
    },
    graceful: { help: "Let jobs use their retirement time, then their vacate time (the default)", shortest: 1 },
    quick: { help: "Send the kill signal now, and allow only the vacate time", shortest: 1 },
    fast: { help: "Kill jobs now", shortest: 1 },
    reason: { help: "Record why, as DrainReason", values: ["TEXT"], shortest: 3 },
    "resume-on-completion": { help: "Take jobs again once the machine is empty", shortest: 3 },
    "reconfig-on-completion": { help: "Then reread the configuration, and take jobs again", shortest: 3 },
    "restart-on-completion": { help: "Then restart the agent", shortest: 4 },
    "exit-on-completion": { help: "Then stop the agent, and leave it stopped", shortest: 1 },
    check: { help: "Refuse unless EXPR is true in every slot", values: ["EXPR"], shortest: 2 },
    start: {
      help: "Use EXPR as START while a graceful or peaceful drain waits for the running jobs",
      values: ["EXPR"],
      shortest: 1,
    },
    "add-start": { help: "Like -start, but jobs must meet START as well", values: ["EXPR"], shortest: 4 },
    cancel: { help: "End the drain", shortest: 2 },
    "request-id": { help: "With -cancel: only if this is its DrainingRequestId", values: ["ID"], shortest: 3 },
    verbose: { help: "Also print the request's id", shortest: 1 },
    ...POOL_OPTIONS,
  },
  run(args) {
    if (args.operands.length === 0 && !args.has("constraint") && !args.has("all"))
      return misuse("must specify one target machine or more, or -constraint or -all");
    const machines = machinesNamed(args);
    if (args.has("cancel")) return cancel(args, machines);
    return args.has("request-id") ? misuse("-request-id may only be used with -cancel") : drain(args, machines);
  },
});

function misuse(problem: string): number {
  printError(`ERROR: ${problem}\n  To fix: add -help to see how the command is used\n`);
  return MISUSE_STATUS;
}

async function drain(args: Arguments, machines: Machines): Promise<number> {
  const speed = lastGiven(args, SPEEDS, "") ?? "graceful";
  if (args.has("deadline") && speed !== "peaceful") return misuse("-deadline may only be used with -peaceful");
  if (args.has("start") && args.has("add-start")) return misuse("-start cannot be combined with -add-start");
  const option = args.has("add-start") ? "add-start" : "start";
  const start = expressionOf(args, option);
  const waits = speed === "graceful" || speed === "peaceful";
  if (start !== undefined && !waits) printError(`Warning: -${option} has no effect with -${speed}\n`);
  const terms = {
    speed,
    start: waits ? start : undefined,
    addsToStart: (waits && option === "add-start") || undefined,
    deadlineMs: deadlineOf(args.value("deadline")),
    check: expressionOf(args, "check"),
    onCompletion: lastGiven(args, ENDINGS, "-on-completion") ?? "nothing",
    reason: reasonOf(args),
    key: `${Date.now()}-${Math.random()}`,
  };
  const manager = await new Session(args).pool();
  const { orders, forecast, warnings } = await manager.call({ kind: "drain", machines, ...terms });
  for (const { machine, id } of orders) {
    print(`Sent request to drain the startd ${manager.about.address} with ${machine}.\n`);
    if (args.has("verbose")) print(`\tRequest id: ${id}\n`);
  }
  printError(`${printable(forecast)}\n`);
  for (const warning of warnings) printError(`Warning: ${printable(warning)}\n`);
  return 0;
}

function deadlineOf(text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  if (/^\d{4}-?\d\d-?\d\d/.test(text)) return parseTime(text, "-deadline");
  const seconds = secondsIn(text.toLowerCase());
  if (seconds) return Date.now() + Math.round(1000 * seconds);
  throw usageError(
    `-deadline cannot be "${text}"`,
    "give a length such as 90m or 1d12h, or a time such as 2031-03-01T06:00Z",
  );
}

async function cancel(args: Arguments, machines: Machines): Promise<number> {
  const allowed = ["cancel", "request-id", "verbose", ...Object.keys({ ...TARGET_OPTIONS, ...POOL_OPTIONS })];
  const idle = args.given.find(({ name }) => !allowed.includes(name));
  if (idle) printError(`Warning: -${idle.name} has no effect with -cancel\n`);
  const manager = await new Session(args).pool();
  const id = args.value("request-id");
  const { orders } = await manager.call({ kind: "lift", order: "drain", machines, id });
  const names = orders.length > 0 ? orders.map(({ machine }) => machine) : args.operands;
  for (const name of names) print(`Sent request to cancel draining on ${name}\n`);
  if (names.length === 0) printError("None of those machines is draining, so nothing changed.\n");
  return 0;
}

/** Of options that exclude each other the last one counts, as in HTCondor. */
function lastGiven<Choice extends string>(
  args: Arguments,
  choices: readonly Choice[],
  suffix: string,
): Choice | undefined {
  return args.given.flatMap(({ name }) => choices.filter((choice) => choice + suffix === name)).at(-1);
}

function expressionOf(args: Arguments, option: string): string | undefined {
  const text = args.value(option);
  if (text !== undefined) parseGiven(text, `-${option}`);
  return text;
}
