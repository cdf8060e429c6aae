// An access point's records of users and of projects, as for `condor_qusers`. It is loaded with its first request.
import { getOrAdd } from "../../base/collections.ts";
import { UserError } from "../../base/errors.ts";
import { charactersIn, checkName } from "../../core/queue/admission.ts";
import { emptyTally, Status, sumOf, type Tally } from "../../core/queue/job.ts";
import type { AdRecord } from "../../languages/classad/index.ts";
import type { Answers, RequestOf } from "../../protocol/requests.ts";
import type { Context } from "../context.ts";
import type { Asker } from "../links/access-points.ts";
import type { Parts } from "../parts.ts";

const OWN_ATTRIBUTES =
  /^(MyType|User|Name|Owner|OsUser|Enabled|DisableReason|Num(Jobs|Idle|Running|Held|Removed|Completed))$/i;
/** All of an access point's records are stored as one row. */
const MAX_RECORD_CHARACTERS = 4096;

export function queryUsers(
  context: Context,
  { accessPoints }: Parts,
  { accessPoint, settings }: Asker,
  { of }: RequestOf<"queryUsers">,
): Answers["queryUsers"] {
  const { users = [], projects = [] } = accessPoints.named(accessPoint).record;
  if (of === "projects") {
    const tallies = projectTallies(context, accessPoint);
    const records = new Map(projects.map(({ name, attributes }) => [name, attributes]));
    const rows = [...new Set([...records.keys(), ...tallies.keys()])].sort().map((Name) => ({
      ...records.get(Name),
      MyType: "Project",
      Name,
      Enabled: true,
      ...countsOf(tallies.get(Name) ?? emptyTally()),
    }));
    return { rows };
  }
  const records = new Map(users.map((user) => [user.account, user]));
  const accounts = [...new Set([...records.keys(), ...context.queue.ownersAt(accessPoint)])].sort();
  const rows = accounts.map((account) => {
    const { isEnabled = true, reason, attributes } = records.get(account) ?? {};
    return {
      ...attributes,
      MyType: "Owner",
      User: `${account}@${settings.domain}`,
      Owner: account,
      OsUser: account,
      Enabled: isEnabled,
      ...(reason && { DisableReason: reason }),
      ...countsOf(context.queue.tally(accessPoint, account)),
    };
  });
  return { rows };
}

/** A cluster belongs to the project that its first job names. */
function projectTallies({ queue }: Context, accessPoint: string): Map<string, Tally> {
  const tallies = new Map<string, Tally>();
  for (const cluster of queue.clustersFrom(0)) {
    const name = cluster.accessPoint === accessPoint && cluster.template.string("ProjectName");
    if (!name) continue;
    const tally = getOrAdd(tallies, name, emptyTally);
    for (const [status, jobs] of cluster.tally.entries()) tally[status] = (tally[status] ?? 0) + jobs;
  }
  return tallies;
}

function countsOf(tally: Tally): AdRecord {
  const jobsWith = (status: Status): number => tally[status] ?? 0;
  return {
    NumJobs: sumOf(tally),
    NumIdle: jobsWith(Status.idle),
    NumRunning: jobsWith(Status.running) + jobsWith(Status.suspended),
    NumHeld: jobsWith(Status.held),
    NumRemoved: jobsWith(Status.removed),
    NumCompleted: jobsWith(Status.completed),
  };
}

/** Changes all the records or none. */
export function setUsers(
  context: Context,
  parts: Parts,
  asker: Asker,
  request: RequestOf<"setUsers">,
): Answers["setUsers"] {
  (request.of === "projects" ? changeProjects : changeUsers)(context, parts, asker, request);
  const given = new Set(request.attributes?.flatMap(Object.keys));
  if (request.change === "enable" && request.of !== "projects") given.delete("Enabled");
  return { ignored: [...given].filter((name) => OWN_ATTRIBUTES.test(name)) };
}

function changeUsers(
  { queue }: Context,
  { accessPoints }: Parts,
  { accessPoint: name, settings }: Asker,
  { users, change, reason, attributes: edits = [] }: RequestOf<"setUsers">,
): void {
  const accessPoint = accessPoints.named(name);
  const records = new Map(accessPoint.record.users?.map((user) => [user.account, user]));
  const owners = new Set(queue.ownersAt(name));
  const removed: string[] = [];
  for (const [index, user] of users.entries()) {
    const [account = "", domain = settings.domain] = user.split("@");
    if (domain.toLowerCase() !== settings.domain.toLowerCase()) {
      const cure = `name a user of ${settings.domain}, since no others can submit here`;
      throw new UserError({ code: "wrong-domain", problem: `${user} is not a user of this access point`, cure });
    }
    if (change === "remove") {
      requireNoJobs(user, queue.tally(name, account));
      records.delete(account);
      removed.push(account);
      continue;
    }
    const before = records.get(account);
    if (change === "edit" && !before && !owners.has(account)) throw noRecord(user);
    const attributes = edited(user, before?.attributes, edits[index]);
    // A user can be added as disabled.
    const isEnabled = change === "enable" && edits[index]?.Enabled !== false;
    if (change === "add" || change === "edit")
      records.set(account, { account, isEnabled: true, ...before, attributes });
    else records.set(account, { account, isEnabled, ...(!isEnabled && { reason }), attributes });
  }
  for (const account of removed) queue.forgetOwner(name, account);
  accessPoints.amend(accessPoint, { users: [...records.values()] });
}

function changeProjects(
  context: Context,
  { accessPoints }: Parts,
  asker: Asker,
  { users: names, change, attributes: edits = [] }: RequestOf<"setUsers">,
): void {
  if (change === "disable")
    throw new UserError({ code: "usage", problem: "a project cannot be disabled", cure: "use a submit requirement" });
  const accessPoint = accessPoints.named(asker.accessPoint);
  const records = new Map(accessPoint.record.projects?.map((project) => [project.name, project]));
  const tallies = projectTallies(context, asker.accessPoint);
  for (const [index, name] of names.entries()) {
    if (change === "edit" && !records.has(name) && !tallies.has(name)) throw noRecord(name);
    if (change === "remove") {
      requireNoJobs(name, tallies.get(name) ?? emptyTally());
      records.delete(name);
    } else records.set(name, { name, attributes: edited(name, records.get(name)?.attributes, edits[index]) });
  }
  accessPoints.amend(accessPoint, { projects: [...records.values()] });
}

/** The value `undefined` takes an attribute away. A record without attributes has none stored. */
function edited(recordName: string, before: AdRecord = {}, edit: AdRecord = {}): AdRecord | undefined {
  const fields = new Map(Object.entries(before).map((entry) => [entry[0].toLowerCase(), entry]));
  for (const [name, field] of Object.entries(edit)) {
    checkName(name);
    if (typeof field === "object" && field.expr.toLowerCase() === "undefined") fields.delete(name.toLowerCase());
    else if (/^MaxJobsRunning$/i.test(name)) {
      const cure = "limit a user with condor_userprio -setceiling, or a project with concurrency_limits";
      throw new UserError({ code: "unsupported-command", problem: "Kuntur has no MaxJobsRunning in a record", cure });
    } else if (!OWN_ATTRIBUTES.test(name)) fields.set(name.toLowerCase(), [name, field]);
  }
  const after = Object.fromEntries(fields.values());
  if (charactersIn(after) <= MAX_RECORD_CHARACTERS) return fields.size > 0 ? after : undefined;
  const problem = `the attributes of ${recordName} would come to over ${MAX_RECORD_CHARACTERS} characters`;
  throw new UserError({ code: "ad-too-large", problem, cure: "take some away, by setting them to undefined" });
}

function requireNoJobs(name: string, tally: Tally): void {
  if (sumOf(tally) > 0)
    throw new UserError({ code: "usage", problem: `${name} has jobs in the queue`, cure: "remove them first" });
}

function noRecord(name: string): UserError {
  return new UserError({ code: "usage", problem: `the access point has no record of ${name}`, cure: "add it first" });
}
