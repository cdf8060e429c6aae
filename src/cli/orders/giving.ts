import { type Arguments, type Option, print, usageError } from "../../client/command.ts";
import { POOL_OPTIONS, Session } from "../../client/connection.ts";
import type { Order } from "../../core/orders/order.ts";
import { orderAsJson } from "../../protocol/http/order-json.ts";
import type { RequestOf } from "../../protocol/requests.ts";
import { constraintsOf } from "../jobs/targets.ts";
import { asJson } from "../json.ts";
import { allOf } from "../listing/expressions.ts";
import { printable } from "../listing/text.ts";
import { machinesOf } from "./describe.ts";

export type Machines = RequestOf<"lift">["machines"];

const MAX_REASON = 4096;

/** What Kuntur's own commands for orders share. */
export const ORDER_OPTIONS = {
  json: { help: "Print the orders as JSON" },
  pool: POOL_OPTIONS.pool,
  debug: POOL_OPTIONS.debug,
} as const satisfies Record<string, Option>;

export const TARGET_OPTIONS = {
  constraint: { help: "Each machine that now has a slot for which EXPR is true", values: ["EXPR"] },
  all: { help: "Every machine, including those that are away" },
} as const satisfies Record<string, Option>;

/** From the operands and `TARGET_OPTIONS`. */
export function machinesNamed(args: Arguments): Machines {
  const constraint = allOf(constraintsOf(args));
  const [name, ...others] = args.operands;
  if (name !== undefined && (constraint !== undefined || args.has("all")))
    throw usageError("a machine's name cannot be combined with --constraint or --all");
  if (constraint !== undefined) return { constraint };
  if (args.has("all")) return { all: true };
  if (name === undefined) throw usageError("no machine is named", "name machines, or give --constraint or --all");
  return others.length > 0 ? { names: args.operands } : { name };
}

export function oneMachine({ operands }: Arguments): string {
  const [machine] = operands;
  if (machine && operands.length === 1) return machine;
  throw usageError(
    operands.length > 1 ? "more than one machine is named" : "no machine is named",
    "name one machine, as condor_status lists it",
  );
}

export function reasonOf(args: Arguments): string | undefined {
  const reason = args.value("reason");
  if ((reason?.length ?? 0) <= MAX_REASON) return reason;
  throw usageError(`the reason is longer than ${MAX_REASON} characters`, "shorten it");
}

/** Ends every cap, or the quarantine, of these machines. To find none is no failure, so scripts can repeat it. */
export async function lift(args: Arguments, order: "cap" | "quarantine", machines: Machines): Promise<number> {
  const extra = ["cpus", "from", "until", "requeue", "reason"].find((name) => args.has(name));
  if (extra) throw usageError(`--lift cannot be combined with --${extra}`);
  const manager = await new Session(args).pool();
  const { orders } = await manager.call({ kind: "lift", order, machines });
  const subject =
    args.operands.join(" or ") || `any machine${"constraint" in machines ? " that meets the constraint" : ""}`;
  const sentence =
    orders.length > 0
      ? `Lifted the ${order}${orders.length > 1 ? "s" : ""} on ${machinesOf(orders)}.`
      : `There is no ${order} on ${subject}, so nothing changed.`;
  return report(args, orders, sentence);
}

/** The command line that undoes an order, ready to paste. */
export function undoing(args: Arguments, order: "cap" | "quarantine", machines: Machines): string {
  const pool = args.value("pool");
  const target =
    "constraint" in machines ? ["--constraint", machines.constraint] : "all" in machines ? ["--all"] : args.operands;
  const words = ["kuntur", order, ...target, "--lift", ...(pool === undefined ? [] : ["--pool", pool])];
  return `To undo: ${words.map(shellWord).join(" ")}`;
}

export function report(args: Arguments, orders: readonly Order[], sentence: string, more: object = {}): number {
  if (args.has("json")) printAsJson(orders, more);
  else print(`${printable(sentence)}\n`);
  return 0;
}

export function printAsJson(orders: readonly Order[], more: object = {}): void {
  const nowMs = Date.now();
  print(asJson({ orders: orders.map((order) => orderAsJson(order, nowMs)), ...more }));
}

function shellWord(word: string): string {
  return /^[\w.@:/-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}
