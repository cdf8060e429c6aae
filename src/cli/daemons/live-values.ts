import { UserError } from "../../base/errors.ts";
import { print, printError, usageError } from "../../client/command.ts";
import type { ConfigQuery, KnobEdit } from "../../protocol/supervisor-messages.ts";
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
  const { output = "", failures = [] } = await supervisors.send(name ?? (await supervisors.homeOf(daemon)), request);
  print(output);
  for (const failure of failures) printError(`${failure}\n`);
  return failures.length > 0 ? 1 : 0;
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
