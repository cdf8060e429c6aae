import { UserError } from "../../base/errors.ts";
import { print, printError, usageError } from "../../client/command.ts";
import { connectToRelay } from "../../client/connection.ts";
import type { Order } from "../../core/orders/order.ts";
import { loadConfig } from "../../os/config.ts";
import type { ConfigQuery, KnobEdit } from "../../protocol/supervisor-messages.ts";
import { printable } from "../listing/text.ts";
import { daemonNamed, Supervisors } from "./send.ts";

export interface LiveDaemon {
  readonly daemon: string;
  readonly name: string | undefined;
  readonly pool: string | undefined;
}

export type EditFlag = "set" | "unset" | "rset" | "runset";

/** These two are `condor_config_val` against a running daemon, and return the exit status. */
export async function readLive({ daemon, name, pool }: LiveDaemon, query: ConfigQuery): Promise<number> {
  const supervisors = new Supervisors(pool);
  const request = { kind: "readConfig" as const, daemon: daemonNamed(daemon, name), query };
  const {
    host,
    output = "",
    failures = [],
  } = await supervisors.send(name ?? (await supervisors.homeOf(daemon)), request);
  print(output);
  if (
    query.verbose &&
    daemon.toUpperCase() === "STARTD" &&
    query.operands.some((knob) => /^(STARTD\.)?START$/i.test(knob))
  )
    await mentionDrain(pool, host);
  for (const failure of failures) printError(`${failure}\n`);
  return failures.length > 0 ? 1 : 0;
}

/** A drain changes the slots' ads and not the configuration, so only the manager knows of it. */
async function mentionDrain(pool: string | undefined, host: string): Promise<void> {
  const ask = async (): Promise<Order[]> => {
    const manager = await connectToRelay(loadConfig({ onMistake() {} }), { pool });
    return (await manager.call({ kind: "queryOrders", machine: host, withEnded: false })).rows;
  };
  const orders = await ask().catch((error: unknown) => {
    if (!(error instanceof UserError)) throw error;
    printError(`Warning: cannot tell whether a drain overrides START: ${error.complaint.problem}\n`);
    return [];
  });
  for (const order of orders) {
    if (order.kind !== "drain") continue;
    const effect =
      order.start === undefined || order.completedAtMs !== undefined
        ? "lets no job start, whatever START says"
        : `${order.addsToStart ? "adds to START" : "replaces START with"}: ${order.start}`;
    print(`${printable(` # drain ${order.id} (${order.reason}) ${effect}`)}\n`);
  }
}

export async function editLive(
  { daemon, name, pool }: LiveDaemon,
  flag: EditFlag,
  operands: readonly string[],
): Promise<number> {
  if (operands.length === 0) throw usageError(`-${flag} needs ${flag.endsWith("unset") ? "a knob" : "'NAME = VALUE'"}`);
  const edits = operands.map((operand) => ({ operand, edit: editOf(flag, operand) }));
  const supervisors = new Supervisors(pool);
  const target = name ?? (await supervisors.homeOf(daemon));
  for (const { operand, edit } of edits) {
    const action = `${edit.value === undefined ? "unset" : "set"} configuration "${operand}" on ${daemon}`;
    const { host, notes = [] } = await supervisors
      .send(target, { kind: "setConfig", daemon: daemonNamed(daemon, name), edit })
      .catch((error: unknown) => {
        if (error instanceof UserError) printError(`Attempt to ${action}${name ? ` ${name}` : ""} failed.\n`);
        throw error;
      });
    print(`Successfully ${action} ${host}. The change will take effect on the next condor_reconfig.\n`);
    for (const note of notes) printError(`${note}\n`);
  }
  return 0;
}

/** The daemon checks the name and the value. */
function editOf(flag: EditFlag, operand: string): KnobEdit {
  const lasting = flag.startsWith("r") ? "runtime" : "persistent";
  if (flag.endsWith("unset")) return { lasting, knob: operand.trim() };
  const equals = operand.indexOf("=");
  const knob = operand.slice(0, Math.max(equals, 0)).trim();
  if (knob) return { lasting, knob, value: operand.slice(equals + 1).trim() };
  throw usageError(`Can't set configuration value ("${operand}")`, "write 'NAME = VALUE', in quotes");
}
