import { UserError } from "../../base/errors.ts";
import { defineCommand, print, printError, usageError } from "../../client/command.ts";
import { type Connection, POOL_OPTIONS, Session } from "../../client/connection.ts";
import { machineNameOf } from "../../core/slots/advertise.ts";
import type { PoolRequest, RequestOf } from "../../protocol/requests.ts";
import { constraintsOf } from "../jobs/targets.ts";
import { allOf } from "../listing/expressions.ts";
import { printable } from "../listing/text.ts";

/** What one request reaches, and how each of its machines is reported. */
interface Recipient {
  readonly machines: RequestOf<"vacate">["machines"];
  readonly labels: readonly string[];
}

export const command = defineCommand({
  summary: "Put the jobs of machines back in the queue",
  operands: "[MACHINE | SLOT]...",
  details: "Without a name it is this machine. The machine keeps taking jobs; condor_drain keeps it empty.",
  options: {
    graceful: { help: "Let jobs use their retirement time, then their vacate time (the default)", shortest: 1 },
    fast: { help: "Kill jobs now", shortest: 1 },
    name: { help: "This machine or slot; may be repeated", values: ["NAME"], shortest: 1 },
    constraint: { help: "The slots for which EXPR is true", values: ["EXPR"], shortest: 1 },
    all: { help: "Every machine", shortest: 2 },
    addr: { help: "agents have no address; use -name", shortest: 2, aliases: { address: 5 }, unsupported: true },
    ...POOL_OPTIONS,
  },
  async run(args) {
    const fast = args.given.findLast(({ name }) => name === "fast" || name === "graceful")?.name === "fast";
    const names = [...args.values("name"), ...args.operands];
    const constraint = allOf(constraintsOf(args)) ?? (args.has("all") ? "true" : undefined);
    if (constraint !== undefined && names.length > 0) {
      throw usageError("machine names cannot be combined with -all or -constraint");
    }
    const session = new Session(args);
    const recipients = constraint === undefined ? named(session, names) : [await meeting(session, constraint)];
    const manager = await session.pool();
    const successes: boolean[] = [];
    for (const recipient of recipients) successes.push(await vacate(manager, recipient, fast));
    return successes.includes(false) ? 1 : 0;
  },
});

function named({ config }: Session, names: readonly string[]): Recipient[] {
  if (names.length > 0) return names.map((name) => ({ machines: { name }, labels: [`startd ${name}`] }));
  return [{ machines: { name: machineNameOf(config.forSubsystem("STARTD")) }, labels: ["local startd"] }];
}

async function meeting(session: Session, constraint: string): Promise<Recipient> {
  const labels = new Set<string>();
  for await (const slots of session.poolAds({ type: "Machine", constraint, projection: ["Name"] })) {
    for (const slot of slots) labels.add(`startd ${slot.string("Name")?.replace(/^slot[\d_]+@/, "")}`);
  }
  if (labels.size > 0) return { machines: { constraint }, labels: [...labels] };
  const problem = `Can't find addresses for startd's for constraint '${constraint}'`;
  throw new UserError({ code: "no-such-machine", problem, cure: "try it with condor_status -constraint" });
}

/** A refusal for one name does not keep the request from the others. */
async function vacate(
  manager: Connection<PoolRequest>,
  { machines, labels }: Recipient,
  fast: boolean,
): Promise<boolean> {
  try {
    await manager.call({ kind: "vacate", machines, fast });
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    printError(`ERROR: ${error.message}\n`);
    return false;
  }
  for (const label of labels) print(`Sent "Vacate-All-Claims${fast ? "-Fast" : ""}" command to ${printable(label)}\n`);
  return true;
}
