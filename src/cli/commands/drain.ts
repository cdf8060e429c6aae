import { type Arguments, defineCommand, print, printError } from "../../client/command.ts";
import { POOL_OPTIONS, printVersion, Session } from "../../client/connection.ts";
import type { AfterDrain, DrainSpeed } from "../../core/orders/order.ts";
import { parseGiven } from "../listing/expressions.ts";
import { machinesOf } from "../orders/describe.ts";
import { reasonOf } from "../orders/giving.ts";

const SPEEDS: readonly DrainSpeed[] = ["graceful", "quick", "fast"];
const ENDINGS: readonly AfterDrain[] = ["resume", "reconfig", "restart", "exit"];
const MISUSE_STATUS = 2;

export const command = defineCommand({
  summary: "Empty a machine of jobs, and keep it empty",
  operands: "MACHINE",
  details: "Evicted jobs go back to the queue. A machine has one drain at a time, which survives restarts.",
  options: {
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
      help: "Use EXPR as START while a graceful drain waits for the running jobs",
      values: ["EXPR"],
      shortest: 1,
    },
    cancel: { help: "End the drain", shortest: 2 },
    "request-id": { help: "With -cancel: only if this is its DrainingRequestId", values: ["ID"], shortest: 3 },
    verbose: { help: "Also print the request's id", shortest: 1 },
    ...POOL_OPTIONS,
  },
  run(args) {
    if (args.has("version")) return printVersion();
    const [machine] = args.operands;
    if (!machine || args.operands.length > 1) return misuse("must specify one target machine");
    if (args.has("cancel")) return cancel(args, machine);
    return args.has("request-id") ? misuse("-request-id may only be used with -cancel") : drain(args, machine);
  },
});

function misuse(problem: string): number {
  printError(`ERROR: ${problem}\n  To fix: add -help to see how the command is used\n`);
  return MISUSE_STATUS;
}

async function drain(args: Arguments, machine: string): Promise<number> {
  const speed = lastGiven(args, SPEEDS, "") ?? "graceful";
  const start = expressionOf(args, "start");
  if (start !== undefined && speed !== "graceful") printError(`Warning: -start has no effect with -${speed}\n`);
  const terms = {
    speed,
    start: speed === "graceful" ? start : undefined,
    check: expressionOf(args, "check"),
    onCompletion: lastGiven(args, ENDINGS, "-on-completion") ?? "nothing",
    reason: reasonOf(args),
    key: `${Date.now()}-${Math.random()}`,
  };
  const manager = await new Session(args).pool();
  const { orders } = await manager.call({ kind: "drain", machine, ...terms });
  print(`Sent request to drain the startd ${manager.about.address} with ${machinesOf(orders)}.\n`);
  if (args.has("verbose")) for (const { id } of orders) print(`\tRequest id: ${id}\n`);
  return 0;
}

async function cancel(args: Arguments, machine: string): Promise<number> {
  const allowed = ["cancel", "request-id", "verbose", ...Object.keys(POOL_OPTIONS)];
  const idle = args.given.find(({ name }) => !allowed.includes(name));
  if (idle) printError(`Warning: -${idle.name} has no effect with -cancel\n`);
  const manager = await new Session(args).pool();
  const id = args.value("request-id");
  const { orders } = await manager.call({ kind: "lift", order: "drain", machines: { name: machine }, id });
  print(`Sent request to cancel draining on ${orders[0]?.machine ?? machine}\n`);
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
