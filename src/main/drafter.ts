/** The process in which an access point expands one submission that has come over HTTP, or one job factory. */
import { once } from "node:events";
import { describeError, type ErrorInfo, invariant, systemCodeOf, UserError } from "../base/errors.ts";
import { loadLibraries } from "../base/libraries.ts";
import { expandFactory } from "../cedar/factory.ts";
import { diskFiles, prepareSubmission, type Submission, thisSubmitter } from "../client/submission.ts";
import { encodeBytes } from "../languages/classad/index.ts";
import { loadConfig } from "../os/config.ts";
import { type Account, dieWithParent, enterFolder, unprivilegedGroupsOf } from "../os/system.ts";
import type { Submission as Sent } from "../protocol/http/index.ts";
import type { Draftable, FromDrafter } from "./roles/drafter-process.ts";

const ITEMS_FILE = "the-items";

/** A submission that has come over HTTP. It reads no file, runs no command and sees no environment. */
function sentSubmission({ description, items, count }: Sent, account: string): Submission {
  const text =
    typeof description === "string"
      ? description.replace(/^\uFEFF/, "").replace(/\r\r?\n|\r/g, "\n")
      : Object.entries(description)
          .map(([name, value]) => `${name} = ${value}\n`)
          .join("");
  const [first = "Item", ...others] = new Set(items?.flatMap((item) => Object.keys(item)));
  // With two at least, each row has a separator, and so one with only an empty value still counts.
  const variables = [first, ...(others.length > 0 ? others : [first])];
  const rowOf = (item: NonNullable<Sent["items"]>[number]): string =>
    `${variables.map((name) => (Object.hasOwn(item, name) ? item[name] : "")).join("\x1f")}\n`;
  const read = (path: string): Uint8Array =>
    items && path === ITEMS_FILE ? encodeBytes(items.map(rowOf).join("")) : refuse();
  return {
    from: { text, name: "description" },
    queue: items ? `${count ?? 1} ${variables.join(",")}, from ${ITEMS_FILE}` : count?.toString(),
    confinement: { host: { read, run: refuse, write: refuse }, submitter: { account, environment: {} } },
  };
}

function environmentWarnings({ from }: Submission): ErrorInfo[] {
  const asks = "text" in from && /^\s*get_?env\s*=\s*(?!false\b|0\b)\S|^[^#\n]*\$ENV\(/im.test(from.text);
  const problem = "getenv and $ENV() find nothing, since a description that is sent over HTTP has no environment";
  return asks ? [{ code: "no-environment", problem, cure: "give the values in the description" }] : [];
}

function refuse(): never {
  throw new UserError({
    code: "no-host",
    problem: "a description that is sent over HTTP cannot read files or run commands",
    cure: "put their text in the description, and send rows as `items`",
  });
}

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
