import { defineCommand, type Option, usageError } from "../../client/command.ts";
import { QUEUE_OPTIONS, Session } from "../../client/connection.ts";
import { ClassAd } from "../../languages/classad/index.ts";
import { type AdColumn, tableListing } from "../listing/columns.ts";
import { allOf, satisfies } from "../listing/expressions.ts";
import { printListing } from "../listing/listing.ts";
import {
  addedColumnsOf,
  LISTING_DETAILS,
  LISTING_OPTIONS,
  screenWidthOf,
  scriptListingOf,
} from "../listing/options.ts";

const CHANGES = ["add", "enable", "disable", "remove"] as const;

const text = (heading: string, attribute: string): AdColumn => ({
  heading,
  projection: [attribute],
  cell: (ad) => ad.string(attribute) ?? "",
});
const jobs = (heading: string, attribute: string): AdColumn => ({
  heading,
  align: "right",
  projection: [attribute],
  cell: (ad) => String(ad.number(attribute) ?? 0),
});

const COLUMNS: readonly AdColumn[] = [
  text("USER", "User"),
  text("OS_USER", "OsUser"),
  { heading: "ENABLED", projection: ["Enabled"], cell: (ad) => (ad.boolean("Enabled") ? "yes" : "no") },
  jobs("JOBS:Idle", "NumIdle"),
  jobs("Running", "NumRunning"),
  jobs("   Held", "NumHeld"),
  jobs("Removed", "NumRemoved"),
  jobs("Completed", "NumCompleted"),
  text("REASON", "DisableReason"),
];

const lacking = (help: string, shortest: number): Option => ({ help, shortest, unsupported: true });

export const command = defineCommand({
  summary: "List an access point's users, or bar one from submitting",
  operands: "[USER]...",
  details: `The counts are of jobs in the queue. A disabled user's submissions are refused, and their queued jobs go on.
A change needs ADMINISTRATOR access.

${LISTING_DETAILS}`,
  options: {
    ...QUEUE_OPTIONS,
    user: { help: "The same as an operand", values: ["USER"], shortest: 4 },
    constraint: { help: "Only users for whom EXPR is true; may be repeated", values: ["EXPR"], shortest: 3 },
    add: { help: "List the users even while they have no jobs" },
    enable: { help: "Let the users submit", shortest: 2 },
    disable: { help: "Refuse the users' submissions", shortest: 3 },
    reason: { help: "What a disabled user is told", values: ["TEXT"], shortest: 3 },
    remove: { help: "Forget the users, who must have no jobs. They may then submit again", shortest: 3 },
    ...LISTING_OPTIONS,
    usage: lacking("use kuntur usage", 3),
    daily: lacking("use kuntur usage --from 1d", 3),
    projects: lacking("there are no records of projects; kuntur usage --by group sums by accounting group", 4),
    edit: lacking("a user's record takes no attributes of the site's; use a map file with userMap()", 2),
  },
  async run(args) {
    const [change, other] = CHANGES.filter((name) => args.has(name));
    const names = [...args.operands, ...args.values("user")];
    if (other) throw usageError(`-${change} and -${other} exclude each other`, "give one of them");
    if (args.has("reason") && change !== "disable") throw usageError("-reason goes with -disable", "leave it out");
    if (change && names.length === 0 && !args.has("constraint"))
      throw usageError(`-${change} needs users`, "name them, or give a -constraint");
    const session = new Session(args);
    const queue = await session.queue();
    const isNamed = (ad: ClassAd): boolean =>
      names.length === 0 || names.some((name) => name === ad.string("Owner") || name === ad.string("User"));
    const ads = (await queue.call({ kind: "queryUsers" })).rows
      .map((row) => ClassAd.fromRecord(row))
      .filter(isNamed)
      .filter(satisfies(allOf(args.values("constraint")), session.environment));
    if (change) {
      const users = args.has("constraint") ? ads.map((ad) => ad.string("User") ?? "") : names;
      await queue.call({ kind: "setUsers", users, change, reason: args.value("reason") });
      return 0;
    }
    const table = tableListing([...COLUMNS, ...addedColumnsOf(args, session)], {
      screenWidth: screenWidthOf(args),
      heading: "always",
    });
    await printListing(scriptListingOf(args, session, { ignoresJobIds: true }) ?? table, [ads]);
    return 0;
  },
});
