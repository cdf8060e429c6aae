import { UserError } from "../../base/errors.ts";
import { type Arguments, defineCommand, print, printError, usageError } from "../../client/command.ts";
import { QUEUE_OPTIONS, Session } from "../../client/connection.ts";
import { nameAt } from "../daemons/address.ts";
import { allOf } from "../listing/expressions.ts";
import { gather } from "../listing/listing.ts";

export const command = defineCommand({
  summary: "Check that an access point answers; there is no negotiation cycle to start",
  operands: "[HOST | ADDRESS]...",
  details: "The manager matches jobs as soon as anything changes. This command is for scripts that expect it.",
  options: {
    ...QUEUE_OPTIONS,
    all: { help: "Ask every access point", shortest: 1 },
    addr: { help: "Ask the access point with this MyAddress", values: ["ADDRESS"], shortest: 2 },
    constraint: { help: "Ask the access points whose ad matches EXPR", values: ["EXPR"], shortest: 3 },
    schedd: { help: "Ask access points, which is the default", shortest: 2 },
  },
  async run(args) {
    const session = new Session(args);
    let status = 0;
    for (const target of await targetsOf(args, session)) {
      try {
        const name = target?.startsWith("<") ? await accessPointAt(target, session) : target;
        await session.queue(name);
        print(`Sent "Reschedule" command to ${target === undefined ? "local schedd" : `schedd ${target}`}\n`);
      } catch (error) {
        if (!(error instanceof UserError)) throw error;
        printError(`ERROR: ${error.message}\n`);
        status = 1;
      }
    }
    return status;
  },
});

/** `undefined` stands for this machine's access point. */
async function targetsOf(args: Arguments, session: Session): Promise<(string | undefined)[]> {
  const named = [...args.values("name"), ...args.values("addr"), ...args.operands];
  const constraint = allOf(args.values("constraint"));
  if (!args.has("all") && constraint === undefined) {
    if (named.length === 0 && args.has("pool"))
      throw usageError("with -pool, name a machine, or give -all or -constraint");
    return named.length > 0 ? named : [undefined];
  }
  if (named.length > 0) throw usageError("name machines, or give -all or -constraint, but not both");
  const ads = await gather(session.poolAds({ type: "Scheduler", constraint, projection: ["Name"] }));
  if (ads.length > 0) return ads.flatMap((ad) => ad.string("Name") ?? []);
  throw notFound(`addresses for schedd's for ${constraint ? `constraint '${constraint}'` : "-all"}`);
}

async function accessPointAt(address: string, session: Session): Promise<string> {
  const name = await nameAt(address, "Scheduler", session);
  if (name === undefined) throw notFound(`a schedd at ${address}`);
  return name;
}

function notFound(sought: string): UserError {
  const cure = "see what there is with condor_status -schedd";
  return new UserError({ code: "no-such-access-point", problem: `Can't find ${sought}`, cure });
}
