/** The process in which an access point expands one submission that has come over HTTP, or one job factory. */
import { once } from "node:events";
import { describeError, invariant, systemCodeOf, UserError } from "../base/errors.ts";
import { loadLibraries } from "../base/libraries.ts";
import { expandFactory } from "../cedar/factory.ts";
import { environmentWarnings, sentSubmission } from "../client/sent.ts";
import { diskFiles, prepareSubmission, thisSubmitter } from "../client/submission.ts";
import { loadConfig } from "../os/config.ts";
import { type Account, dieWithParent, enterFolder, unprivilegedGroupsOf } from "../os/system.ts";
import type { Draftable, FromDrafter } from "./roles/drafter-process.ts";

async function draft({ account, ...work }: { account: Account } & Draftable): Promise<FromDrafter> {
  const config = loadConfig({ subsystem: "SUBMIT" });
  become(account);
  process.chdir("/");
  if ("factory" in work) {
    const submitter = { ...thisSubmitter(config), account: account.name, environment: {}, files: diskFiles() };
    const { draft, warnings } = expandFactory(work.factory, submitter);
    return { drafted: { clusters: [draft], warnings } };
  }
  const { submission } = work;
  enter(submission.folder);
  let reserved = 0;
  const reserve = async (): Promise<number> => {
    send({ reserve: reserved++ });
    return (await once(process, "message"))[0] as number;
  };
  const sent = sentSubmission(submission, account.name);
  const { clusters, warnings } = await prepareSubmission(sent, config, reserve).catch((error: unknown) => {
    if (error instanceof UserError && error.code === "two-queues") {
      const problem = "`items` or `count` was given, but the description has a queue statement of its own";
      throw new UserError({ ...error.complaint, problem });
    }
    if (!(error instanceof UserError && error.code === "no-queue")) throw error;
    return prepareSubmission({ ...sent, queue: "1" }, config, reserve);
  });
  return { drafted: { clusters, warnings: [...warnings, ...environmentWarnings(sent)].map(describeError) } };
}

function become(account: Account): void {
  if (process.geteuid?.() !== account.uid) {
    loadLibraries();
    process.setgroups?.(unprivilegedGroupsOf(account));
    process.setgid?.(account.gid);
    process.setuid?.(account.uid);
  }
  invariant(process.geteuid?.() === account.uid, "the drafter runs as its user");
  process.umask(0o022);
  dieWithParent();
}

function enter(folder: string): void {
  try {
    enterFolder(folder);
  } catch (error) {
    const problem = `cannot enter the folder ${folder}: ${systemCodeOf(error)}`;
    throw new UserError({ code: "bad-folder", problem, cure: "name a folder of yours at the access point" });
  }
}

function send(message: FromDrafter): void {
  process.send?.(message);
}

// This also keeps the process alive until its answer has been read.
process.on("disconnect", () => process.exit());
process.once("message", (order: Parameters<typeof draft>[0]) => {
  draft(order).then(send, (error: unknown) => {
    if (!(error instanceof UserError)) throw error;
    send({ complaint: error.complaint });
  });
});
