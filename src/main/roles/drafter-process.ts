import { fork } from "node:child_process";
import type { Drafted } from "../../access/errands.ts";
import { type Complaint, UserError } from "../../base/errors.ts";
import { distFile } from "../../host/paths.ts";
import type { Account } from "../../host/system.ts";
import type { Submission } from "../../protocol/http/index.ts";

const LIMITS = { seconds: 60, mebibytes: 1024 };

/** The drafter is sent an account and a submission, and then a cluster's id for each `reserve`. */
export type FromDrafter = { reserve: number } | { drafted: Drafted } | { complaint: Complaint };

/** A description is the user's to write, so it is expanded in a process with their rights, and bounded. */
export function draftAs(
  account: Account,
  submission: Submission,
  reserve: (index: number) => Promise<number>,
): Promise<Drafted> {
  const child = fork(distFile("drafter.cjs"), [], {
    execArgv: [`--max-old-space-size=${LIMITS.mebibytes}`],
    serialization: "advanced",
    stdio: ["ignore", "ignore", "inherit", "ipc"],
    timeout: 1000 * LIMITS.seconds,
    killSignal: "SIGKILL",
  });
  return new Promise<Drafted>((resolve, reject) => {
    child.on("error", reject).on("disconnect", () => {
      const problem = `the description could not be expanded within ${LIMITS.seconds} s and ${LIMITS.mebibytes} MiB`;
      reject(new UserError({ code: "too-many-jobs", problem, cure: "submit fewer jobs at a time" }));
    });
    child.on("message", (message: FromDrafter) => {
      if ("drafted" in message) resolve(message.drafted);
      else if ("complaint" in message) reject(new UserError(message.complaint));
      else reserve(message.reserve).then((cluster) => child.send(cluster), reject);
    });
    child.send({ account, submission });
  }).finally(() => child.kill("SIGKILL"));
}
