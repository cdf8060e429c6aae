import { UserError } from "../../base/errors.ts";
import { type Arguments, defineCommand, printError, usageError } from "../../client/command.ts";
import { Session } from "../../client/connection.ts";
import { adWriter } from "../../languages/classad/index.ts";
import { allOf, satisfies } from "../listing/expressions.ts";
import { printListing } from "../listing/listing.ts";
import { LISTING_DETAILS, LISTING_OPTIONS, scriptListingOf } from "../listing/options.ts";
import { printAdText } from "../listing/text.ts";
import { printDaemons, printExit, readinessOf } from "../who/daemons.ts";
import { printJobs } from "../who/jobs.ts";
import { type Target, targetsOf } from "../who/supervisors.ts";

/** A machine without an agent runs no jobs, which is no failure. */
const NO_AGENT = ["no-such-daemon", "switched-off"];

export const command = defineCommand({
  summary: "Show the jobs or the daemons that run on this machine",
  details: `It asks this machine's supervisor, and so works while the manager is away. A job's program and its ad are shown
only to its owner and to the machine's administrators.

${LISTING_DETAILS}`,
  options: {
    daemons: { help: "List the daemons in place of the jobs", shortest: 3 },
    quickdaemons: { help: "Print the supervisor's readiness ad, or how it ended", shortest: 4 },
    "wait-for-ready": {
      help: "Like -quickdaemons, once EXPR is true of that ad or SECONDS have passed",
      modifiers: "SECONDS",
      values: ["EXPR"],
      shortest: 4,
    },
    verbose: { help: "List the daemons before the jobs", shortest: 4, aliases: { diagnostic: 4 } },
    address: { help: "Ask the machine with this name or MyAddress", values: ["ADDRESS"], shortest: 4 },
    allpids: { help: "Ask every supervisor on this machine, such as those of pilots", shortest: 2 },
    logdir: { help: "Ask the supervisor that logs in this folder", values: ["FOLDER"], shortest: 3 },
    pid: { help: "Ask the daemon with this process id", values: ["PID"], shortest: 3 },
    jobs: { help: "Show the jobs' ads in place of the slots'", shortest: 3 },
    startd: { help: "Show the agent's ad in place of the slots'" },
    snapshot: {
      help: "With -long or -af, show the agent's, all slots' and the jobs' ads",
      modifiers: "1",
      shortest: 4,
    },
    ospool: { help: "Show the columns and the pilot's details that the OSPool uses", shortest: 3 },
    constraint: { help: "Only ads for which EXPR is true; may be repeated", values: ["EXPR"], shortest: 3 },
    limit: { help: "At most N ads", values: ["N"], shortest: 3 },
    ...LISTING_OPTIONS,
    statistics: { help: "the ads always have all that the agent counts", shortest: 4, unsupported: true },
    "banner-format": { ...LISTING_OPTIONS["print-format"], shortest: 3 },
  },
  async run(args) {
    const session = new Session(args);
    const targets = targetsOf(args, session.config);
    let status = 0;
    for (const target of targets) {
      try {
        await report(target, args, session, targets.length > 1);
      } catch (error) {
        if (!(error instanceof UserError) || error.code === "usage") throw error;
        if (NO_AGENT.includes(error.code)) continue;
        printError(`ERROR: ${error.message}\n`);
        status = 1;
      }
    }
    return status;
  },
});

async function report(target: Target, args: Arguments, session: Session, isOneOfMany: boolean): Promise<void> {
  const wait = args.all("wait-for-ready").at(-1);
  if (!wait && !args.has("quickdaemons")) {
    if (args.has("daemons") || args.has("verbose")) printDaemons(target, await readinessOf(target));
    return args.has("daemons") ? undefined : printJobs(target, args, session, isOneOfMany);
  }
  const seconds = wait?.modifiers ?? "";
  if (!/^\d*$/.test(seconds)) throw usageError(`-wait takes a number of seconds after the colon, not "${seconds}"`);
  const script = scriptListingOf(args, session, { ignoresJobIds: true });
  const isAwaited = satisfies(allOf(wait?.values ?? []), session.environment);
  const ad = await readinessOf(target, isAwaited, 1000 * Number(seconds));
  if (!ad) printExit(target);
  else if (script) await printListing(script, [[ad]]);
  else printAdText(adWriter("long").ad(ad));
  if (args.has("daemons")) printDaemons(target, ad);
}
