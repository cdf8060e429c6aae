import { defineCommand, usageError } from "../../client/command.ts";
import { connectToPool, Session } from "../../client/connection.ts";
import { rolledUp } from "../../core/accounting/rollup.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import { allOf, satisfies } from "../listing/expressions.ts";
import { printListing } from "../listing/listing.ts";
import { LISTING_DETAILS, scriptListingOf } from "../listing/options.ts";
import { printAdText, printable } from "../listing/text.ts";
import { nameOf } from "../userprio/columns.ts";
import { type Edit, editsOf, submitterNamed } from "../userprio/edits.ts";
import { OPTIONS, type UserprioArguments } from "../userprio/options.ts";
import { resourceList } from "../userprio/resources.ts";
import { accountsOf, groupNameOf, priorityTable } from "../userprio/table.ts";

export const command = defineCommand({
  summary: "Show or change users' priorities and usage",
  operands: "[USER | GROUP]...",
  details: `A lower priority is better. The table lists users who ran something in the last day, once for each negotiator.
With several, the last column names the negotiator, and the total counts each user once.
A change needs ADMINISTRATOR access, and goes to every negotiator unless -name picks one. A USER without a
domain is in UID_DOMAIN.

${LISTING_DETAILS}`,
  options: OPTIONS,
  async run(args) {
    const session = new Session(args);
    const edits = editsOf(args, session.config);
    const charged = args.value("getreslist");
    if (edits.length > 0) await change(edits, args, session);
    else if (charged === undefined) await show(args, session);
    else printAdText(await resourceList(submitterNamed(charged, session.config), session));
    return 0;
  },
});

async function change(edits: readonly Edit[], args: UserprioArguments, { config }: Session): Promise<void> {
  if (args.has("inputfile")) throw usageError("accounts read from a file cannot be changed", "leave out -inputfile");
  if (args.has("constraint") || args.operands.length > 0) {
    throw usageError("a change takes no constraint and no further names", "repeat the option for each user");
  }
  const manager = await connectToPool(config, { pool: args.value("pool") });
  for (const { user, change, confirmation } of edits) {
    const { changed } = await manager.call({ kind: "setAccount", negotiator: args.value("name"), user, change });
    printAdText(`${printable(changed > 0 || !user ? confirmation : `There is no record named ${user}`)}\n`);
  }
}

async function show(args: UserprioArguments, session: Session): Promise<void> {
  const script = scriptListingOf(args, session, { ignoresJobIds: true });
  const constraint = allOf(args.values("constraint"));
  const accounts = await accountsOf(args, session);
  const ads = (args.has("grouprollup") ? rolledUp(accounts) : accounts)
    .filter(satisfies(constraint, session.environment))
    .filter(isNamedBy(args.operands, session));
  if (script) await printListing(script, [ads]);
  else printAdText(priorityTable(args, ads, session.environment.nowSeconds()));
}

/** A group's name stands for its users too. */
function isNamedBy(names: readonly string[], { config }: Session): (ad: ClassAd) => boolean {
  const users = new Set(names.map((name) => submitterNamed(name, config)));
  const groups = new Set(names.map((name) => name.toLowerCase()));
  return (ad) => names.length === 0 || users.has(nameOf(ad)) || groups.has(groupNameOf(ad).toLowerCase());
}
