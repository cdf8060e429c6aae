// The manager's end of `condor_qusers`, which is loaded with its first request.
import { UserError } from "../../base/errors.ts";
import { Status, sumOf } from "../../core/queue/job.ts";
import type { Answers, RequestOf } from "../../protocol/requests.ts";
import type { Context } from "../context.ts";
import type { Asker } from "../links/access-points.ts";
import type { Parts } from "../parts.ts";

export function queryUsers({ queue }: Context, { accessPoints }: Parts, asker: Asker): Answers["queryUsers"] {
  const { accessPoint, settings } = asker;
  const records = new Map(accessPoints.named(accessPoint).record.users?.map((user) => [user.account, user]));
  const accounts = [...new Set([...records.keys(), ...queue.ownersAt(accessPoint)])].sort();
  const rows = accounts.map((account) => {
    const { isEnabled = true, reason } = records.get(account) ?? {};
    const tally = queue.tally(accessPoint, account);
    const jobsWith = (status: Status): number => tally[status] ?? 0;
    return {
      MyType: "Owner",
      User: `${account}@${settings.domain}`,
      Owner: account,
      OsUser: account,
      Enabled: isEnabled,
      ...(reason && { DisableReason: reason }),
      NumJobs: sumOf(tally),
      NumIdle: jobsWith(Status.idle),
      NumRunning: jobsWith(Status.running) + jobsWith(Status.suspended),
      NumHeld: jobsWith(Status.held),
      NumRemoved: jobsWith(Status.removed),
      NumCompleted: jobsWith(Status.completed),
    };
  });
  return { rows };
}

/** Changes all the users or none. */
export function setUsers(
  { queue }: Context,
  { accessPoints }: Parts,
  { accessPoint: name, settings }: Asker,
  { users, change, reason }: RequestOf<"setUsers">,
): Answers["setUsers"] {
  const accessPoint = accessPoints.named(name);
  const records = new Map(accessPoint.record.users?.map((user) => [user.account, user]));
  for (const user of users) {
    const [account = "", domain = settings.domain] = user.split("@");
    if (domain.toLowerCase() !== settings.domain.toLowerCase()) {
      const cure = `name a user of ${settings.domain}, since no others can submit here`;
      throw new UserError({ code: "wrong-domain", problem: `${user} is not a user of this access point`, cure });
    }
    if (change === "remove" && sumOf(queue.tally(name, account)) > 0)
      throw new UserError({ code: "usage", problem: `${user} has jobs in the queue`, cure: "remove them first" });
    if (change === "remove") records.delete(account);
    else if (change === "disable") records.set(account, { account, isEnabled: false, reason });
    else if (change === "enable" || !records.has(account)) records.set(account, { account, isEnabled: true });
    if (change === "remove") queue.forgetOwner(name, account);
  }
  accessPoints.amend(accessPoint, { users: [...records.values()] });
  return {};
}
