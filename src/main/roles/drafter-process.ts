import { fork } from "node:child_process";
import type { Drafted } from "../../access/forwarded-requests.ts";
import { type ErrorInfo, invariant, UserError } from "../../base/errors.ts";
import type { Factory, FactoryJobs } from "../../cedar/factory.ts";
import { NO_DEBUGGER_FLAG } from "../../os/debugger-flag.ts";
import { nodeProgram } from "../../os/node-program.ts";
import { type Account, distFile } from "../../os/system.ts";
import type { Submission } from "../../protocol/http/index.ts";

const LIMITS = { seconds: 60, mebibytes: 1024 };

export type Draftable = { readonly submission: Submission } | { readonly factory: Factory };

/** The drafter is sent an account and what to draft, and then a cluster's id for each `reserve`. */
export type FromDrafter = { reserve: number } | { drafted: Drafted } | { complaint: ErrorInfo };

export function draftAs(
  account: Account,
  submission: Submission,
  reserve: (index: number) => Promise<number>,
): Promise<Drafted> {
  return inDrafter(account, { submission }, reserve);
}

export async function expandFactoryAs(account: Account, factory: Factory): Promise<FactoryJobs> {
  const { clusters, warnings } = await inDrafter(account, { factory }, async () => factory.cluster);
  invariant(clusters[0] !== undefined, "a factory makes a cluster");
  return { draft: clusters[0], warnings };
}

/** A description is the user's to write, so it is expanded in a process with their rights, and bounded. */
function inDrafter(account: Account, work: Draftable, reserve: (index: number) => Promise<number>): Promise<Drafted> {
  const child = fork(distFile("drafter.cjs"), [], {
    execPath: nodeProgram(),
    execArgv: [NO_DEBUGGER_FLAG, `--max-old-space-size=${LIMITS.mebibytes}`],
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
    child.send({ account, ...work });
  }).finally(() => child.kill("SIGKILL"));
}
