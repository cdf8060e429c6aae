import { UserError } from "../../base/errors.ts";
import { type Arguments, defineCommand, print, printError, usageError } from "../../client/command.ts";
import { QUEUE_OPTIONS, Session } from "../../client/connection.ts";
import { ClassAd } from "../../languages/classad/index.ts";
import { gapsIn } from "../../languages/submit/index.ts";
import type { Selection } from "../../protocol/requests.ts";
import { constraintsOf, isJobId, parseTarget, targetConstraint } from "../jobs/targets.ts";
import { readAdFile } from "../listing/ad-files.ts";
import { allOf, parseGiven } from "../listing/expressions.ts";

interface CommandLine {
  readonly ids: readonly string[];
  readonly owner: string | undefined;
  readonly edits: readonly string[];
}

const ATTRIBUTE_NAME = /^[A-Za-z_]\w*$/;

export const command = defineCommand({
  summary: "Change attributes of jobs in the queue",
  operands: "[CLUSTER[.PROC]... | USER] {NAME VALUE | NAME=VALUE}...",
  details: `A value is an expression, so a string needs its quotes: condor_qedit 12.0 Args '"fast"'.
Every edit is made to every selected job, or none is made.`,
  operandPattern: /^-[\d.(]/,
  options: {
    constraint: { help: "Only jobs for which EXPR is true; may be repeated", values: ["EXPR"], shortest: 1 },
    owner: { help: "Only this user's jobs", values: ["USER"], shortest: 1 },
    jobids: { help: "Only these jobs and clusters", values: ["ID,..."], shortest: 1 },
    edits: { help: "Take the edits from the ad in FILE", values: ["FILE"], modifiers: "FORM", shortest: 1 },
    "dry-run": { help: "Say whether the edits are allowed, and make none", shortest: 2 },
    ...QUEUE_OPTIONS,
    forward: {
      help: "a running job sees edits when it next starts; leave the option out",
      shortest: 1,
      unsupported: true,
    },
  },
  async run(args) {
    const line = commandLineOf(args);
    const selection = selectionOf(args, line);
    const edits = editsOf(args, line.edits);
    const set = edits.toRecord();
    const warnings = gapsIn(set);
    const session = new Session(args);
    const queue = await session.queue();
    const dryRun = args.has("dry-run");
    const mine = !selection.targets && !session.isSuperUser(queue);
    const { jobs } = await queue.call({
      kind: "editJobs",
      selection: { ...selection, mine },
      set,
      dryRun,
    });
    if (jobs.length === 0) {
      const problem = "no job in the queue matches, so no attributes were set";
      throw new UserError({ code: "no-such-job", problem, cure: "check the selection with condor_q" });
    }
    for (const name of edits.names()) {
      print(`${dryRun ? "Can " : ""}Set attribute "${name}" for ${jobs.length} matching jobs.\n`);
    }
    for (const warning of warnings) printError(`WARNING: ${warning}\n`);
    return 0;
  },
});

/** Leading job ids select. Any other first word is a user, unless an option has selected jobs already. */
function commandLineOf(args: Arguments): CommandLine {
  const edits = [...args.operands];
  const firstEdit = edits.findIndex((word) => !isJobId(word));
  const listed = args.all("jobids").flatMap(({ values }) => values.join().split(/[\s,]+/));
  const ids = [...edits.splice(0, firstEdit < 0 ? edits.length : firstEdit), ...listed];
  const stray = ids.find((id) => !isJobId(id));
  if (stray !== undefined) throw usageError(`-jobids takes job ids, not "${stray}"`);
  if (ids.length > 0 || args.has("owner") || args.has("constraint")) return { ids, owner: args.value("owner"), edits };
  const owner = edits.shift();
  if (owner !== undefined && !owner.includes("=")) return { ids, owner, edits };
  throw usageError("you did not specify any jobs", "name jobs, clusters or a user first, or give -constraint");
}

/** Unlike in other commands, a job must meet all that is given. */
function selectionOf(args: Arguments, { ids, owner }: CommandLine): Selection {
  const constraints = constraintsOf(args);
  if (ids.length === 0)
    return { targets: owner === undefined ? undefined : [{ owner }], constraint: allOf(constraints) };
  const ofOwner = owner === undefined ? undefined : targetConstraint({ owner });
  return { targets: ids.map(parseTarget), constraint: allOf([...constraints, ofOwner]) };
}

function editsOf(args: Arguments, words: readonly string[]): ClassAd {
  const edits = new ClassAd();
  for (const ad of args.all("edits").flatMap(readAdFile)) edits.assign(ad.toRecord());
  const remaining = [...words];
  for (let word = remaining.shift(); word !== undefined; word = remaining.shift()) {
    const equals = word.indexOf("=");
    const name = (equals < 0 ? word : word.slice(0, equals)).trim();
    const value = equals < 0 ? remaining.shift() : word.slice(equals + 1);
    if (!ATTRIBUTE_NAME.test(name)) throw usageError(`"${name}" is not an attribute name`, "use letters, digits and _");
    if (value === undefined) throw usageError(`an expression is required after the attribute ${name}`);
    edits.set(name, parseGiven(value, `the value of ${name}`));
  }
  if (edits.names().length === 0) throw usageError("you did not specify any attributes");
  return edits;
}
