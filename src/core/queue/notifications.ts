// When a job's owner wants to be told something, and in what words. Subjects, and a webhook's `text`, hold nothing that
// a user wrote. In a mail's body that stays on one line, which never begins with it.
import { UserError } from "../../base/errors.ts";
import { type ClassAd, printExpr } from "../../languages/classad/index.ts";
import { localTime } from "../../languages/joblog/formats.ts";
import { idOf, type Job, Status } from "./job.ts";
import { HoldCode } from "./outcome.ts";
import { publicAd } from "./secrets.ts";

export type JobNews = "started" | "exited" | "held" | "removed";

export interface BatchNews {
  /** A DAG's own job, or any job of a cluster. */
  readonly head: Pick<Job, "cluster" | "ad">;
  readonly counts: Readonly<Record<"succeeded" | "failed" | "removed", number>> & { readonly firstFailures: string[] };
  /** Without it, the batch has ended. */
  readonly held?: Job;
}

export interface Mail {
  readonly subject: string;
  /** Stands for the mail in a list. */
  readonly headline: string;
  readonly lines: string[];
}

/** The values of `JobNotification`. */
const WHEN = { always: 1, complete: 2, error: 3, start: 4 };
const EXPECTED_HOLDS: readonly unknown[] = [HoldCode.userRequest, HoldCode.submittedOnHold, HoldCode.spoolingInput];
const POLICY_REASON = /^The (time in the )?(job attribute|system macro) /;
/** A mailer would take some other words for an option, a file or a command. */
const ADDRESS = /^\w[\w.+='-]{0,63}(@\w[\w.-]{0,252})?$/;
const MAX_ADDRESSES = 10;
const MAX_ATTRIBUTES = 100;

/** The job has just left the status `before`, or, without one, has begun to execute. */
export function newsOf({ status, ad }: Readonly<Job>, before: Status | undefined): JobNews | undefined {
  if (before === undefined) return (ad.number("NumJobStarts") ?? 1) <= 1 ? "started" : undefined;
  if (before === Status.completed || before === Status.removed) return undefined;
  if (status === Status.held) return EXPECTED_HOLDS.includes(ad.number("HoldReasonCode")) ? undefined : "held";
  if (status === Status.removed) return "removed";
  return status === Status.completed ? "exited" : undefined;
}

export function wantsMailOf({ ad }: Readonly<Job>, news: JobNews): boolean {
  const when = ad.number("JobNotification");
  switch (news) {
    case "started":
      return when === WHEN.start;
    case "exited":
      return when === WHEN.always || when === WHEN.complete || (when === WHEN.error && failureOf(ad) !== undefined);
    case "held":
      return when === WHEN.always || (when === WHEN.error && ad.number("HoldReasonCode") !== HoldCode.jobPolicy);
    case "removed":
      return when === WHEN.always && POLICY_REASON.test(ad.string("RemoveReason") ?? "");
  }
}

/** How a job that has exited failed, if it did. */
export function failureOf(ad: ClassAd): string | undefined {
  const isSuccess =
    !ad.boolean("ExitBySignal") && (ad.number("ExitCode") ?? 0) === (ad.number("JobSuccessExitCode") ?? 0);
  return isSuccess ? undefined : exitOf(ad);
}

function exitOf(ad: ClassAd): string {
  if (ad.boolean("ExitBySignal")) return `was killed by signal ${ad.number("ExitSignal")}`;
  return `exited normally with status ${ad.number("ExitCode") ?? 0}`;
}

/** The words of `notify_user`, which may also have the form `Name <address>`. */
function wordsOf(ad: ClassAd): string[] {
  const parts = (ad.string("NotifyUser") ?? "").slice(0, 4096).split(",");
  return parts.flatMap((part) => (/<([^<>]*@[^<>]*)>/.exec(part)?.[1] ?? part).match(/[^\s"]+/g) ?? []);
}

function isUsable(words: readonly string[]): boolean {
  return words.length <= MAX_ADDRESSES && words.every((word) => ADDRESS.test(word));
}

/** The mail goes to the owner unless `notify_user` is wholly a list of addresses. */
export function addressesOf(ad: ClassAd, owner: string): string[] {
  const words = wordsOf(ad);
  return words.length > 0 && isUsable(words) ? words : [owner].filter((word) => ADDRESS.test(word));
}

/** What an access point can send. */
export interface Means {
  readonly hasMailer?: boolean;
  readonly webhookHosts?: readonly string[];
}

/** Throws if a job's webhook would not be called, and returns warnings about its mail. */
export function checkWishes(ad: ClassAd, { hasMailer, webhookHosts = [] }: Means): string[] {
  if (ad.has("NotifyWebhook")) webhookUrlOf(ad.string("NotifyWebhook") ?? "", webhookHosts);
  if (!ad.number("JobNotification") && !ad.boolean("NotifySummary")) return [];
  if (hasMailer === false)
    return ["no mail will be sent, since the access point has no program that SENDMAIL or MAIL names"];
  return isUsable(wordsOf(ad))
    ? []
    : [`notify_user is not a list of up to ${MAX_ADDRESSES} addresses, so the mail goes to your account`];
}

/** Throws unless `KUNTUR_WEBHOOK_HOSTS` has its scheme, host and port. An entry without a scheme is for HTTPS. */
export function webhookUrlOf(text: string, hosts: readonly string[]): URL {
  const url = URL.parse(text);
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password) {
    const problem = "notify_webhook is not an https:// or http:// URL without a user and password";
    throw new UserError({ code: "bad-webhook", problem, cure: "copy the whole URL that the service gave you" });
  }
  if (hosts.some((host) => URL.parse(host.includes("://") ? host : `https://${host}`)?.origin === url.origin))
    return url;
  throw new UserError({
    code: "webhook-not-allowed",
    problem: `the access point calls no webhook at ${url.origin}`,
    cure: `${hosts.length > 0 ? `use one at ${hosts.join(" or ")}, or ` : ""}ask its administrator to add that to KUNTUR_WEBHOOK_HOSTS`,
  });
}

/** HTCondor's subjects and first lines, which mail filters may go by. `isLast` says that its batch sends no more of these. */
export function jobMail(job: Readonly<Job>, news: JobNews, isLast: boolean): Mail {
  const ad = publicAd(job.ad);
  const action = { started: "", exited: "", held: " put on hold", removed: " removed" }[news];
  const happening = {
    started: () => `has started on ${ad.string("RemoteHost") ?? "its access point"}`,
    exited: () => exitOf(ad),
    held: () => "is being put on hold.",
    removed: () => "is being removed.",
  }[news]();
  const reason =
    news === "held" || news === "removed" ? ad.string(news === "held" ? "HoldReason" : "RemoveReason") : "";
  return {
    subject: `[Condor] Condor Job ${idOf(job)}${action}`,
    headline: `Job ${idOf(job)} ${happening}`,
    lines: [
      `Condor job ${idOf(job)}`,
      ...descriptionOf(ad),
      happening,
      ...(reason ? ["", `\t${reason}`] : []),
      ...(news === "exited" ? [...fetchHintOf(ad, idOf(job)), ...statisticsOf(ad)] : []),
      ...attributesOf(ad),
      ...(isLast
        ? ["", "This is the last mail about a single job of this cluster or DAG. One more will sum up any others."]
        : []),
    ],
  };
}

function descriptionOf(ad: ClassAd): string[] {
  const [batch, args] = [ad.string("JobBatchName"), ad.string("Arguments") || ad.string("Args")];
  return [
    `\t${ad.string("Cmd") ?? ""}${args ? ` ${args}` : ""}`,
    ...(batch ? [`\tfrom batch ${batch}`] : []),
    `\tsubmitted from directory ${ad.string("SUBMIT_Iwd") ?? ad.string("Iwd")}`,
  ];
}

function fetchHintOf(ad: ClassAd, target: string | number): string[] {
  return ad.has("SUBMIT_Iwd")
    ? ["", `The output waits at the access point. To get it, run: condor_transfer_data ${target}`]
    : [];
}

function statisticsOf(ad: ClassAd): string[] {
  const number = (name: string): number => ad.number(name) ?? 0;
  const [submitted, completed] = [number("QDate"), number("EnteredCurrentStatus")];
  const [user, system] = [number("RemoteUserCpu"), number("RemoteSysCpu")];
  return [
    "",
    `Submitted at:        ${localTime(1000 * submitted)}`,
    `Completed at:        ${localTime(1000 * completed)}`,
    `Real Time:           ${duration(completed - submitted)}`,
    "",
    `Virtual Image Size:  ${number("ImageSize")} Kilobytes`,
    "",
    "Statistics from last run:",
    `Allocation/Run time:     ${duration(number("LastRemoteWallClockTime"))}`,
    `Remote User CPU Time:    ${duration(user)}`,
    `Remote System CPU Time:  ${duration(system)}`,
    `Total Remote CPU Time:   ${duration(user + system)}`,
    "",
    "Statistics totaled from all runs:",
    `Allocation/Run time:     ${duration(number("RemoteWallClockTime"))}`,
    `Bytes Received By Job:   ${number("BytesRecvd")}`,
    `Bytes Sent By Job:       ${number("BytesSent")}`,
  ];
}

function attributesOf(ad: ClassAd): string[] {
  const names = (ad.string("EmailAttributes")?.match(/\w+/g) ?? []).slice(0, MAX_ATTRIBUTES);
  const lines = names.flatMap((name) => {
    const value = ad.get(name);
    return value ? `${name} = ${printExpr(value)}` : [];
  });
  return lines.length > 0 ? ["", ...lines] : [];
}

interface Summary {
  readonly text: string;
  readonly isDag: boolean;
  /** Of a cluster's jobs, or of a DAG's nodes. */
  readonly counts: Readonly<Record<string, number | undefined>>;
  readonly outcome: "held" | "succeeded" | "failed" | "removed";
}

function summaryOf({ head: { ad, cluster }, counts: { succeeded, failed, removed }, held }: BatchNews): Summary {
  const isDag = ad.has("DAG_NodesTotal");
  const nodes = (kind: string): number => ad.number(`DAG_Nodes${kind}`) ?? 0;
  const counts = isDag
    ? { total: nodes("Total"), succeeded: nodes("Done"), failed: nodes("Failed") }
    : // After `kuntur retry`, only the jobs that ran again have been counted.
      { total: held ? cluster.jobs.length : succeeded + failed + removed, succeeded, failed, removed };
  const outcome = held ? "held" : failed > 0 ? "failed" : removed > 0 ? "removed" : "succeeded";
  const happening = held
    ? `has a held job, ${idOf(held)}`
    : isDag
      ? { succeeded: "has succeeded", failed: "has failed", removed: "was removed", held: "" }[outcome]
      : "has ended";
  const figures = [
    `${counts.succeeded} of ${counts.total} ${isDag ? "node" : "job"}${counts.total === 1 ? "" : "s"} succeeded`,
    ...(counts.failed ? [`${counts.failed} failed`] : []),
    ...(counts.removed ? [`${counts.removed} removed`] : []),
  ];
  const text = `${isDag ? "DAG" : "Cluster"} ${cluster.id} ${happening}${held ? "" : `: ${figures.join(", ")}`}`;
  return { text, isDag, counts, outcome };
}

/** `withheld` counts the mails about single jobs that were not sent. */
export function summaryMail(news: BatchNews, withheld: number): Mail {
  const { head, held, counts } = news;
  const { text, isDag, outcome } = summaryOf(news);
  const ad = publicAd(head.ad);
  const failures = isDag || held ? [] : counts.firstFailures;
  const hold = held && [
    "",
    `Job ${idOf(held)} is held: ${publicAd(held.ad).string("HoldReason")}`,
    "Later holds send no mail.",
  ];
  return {
    subject: `[Condor] ${text}`,
    headline: text,
    lines: [
      text,
      // A cluster's jobs differ in their arguments, and a DAG's are Kuntur's own.
      ...descriptionOf(ad).slice(1),
      ...(hold ?? []),
      ...(failures.length > 0 ? ["", ...failures.map((failure) => `Job ${failure}`)] : []),
      ...(failures.length > 0 && counts.failed > failures.length
        ? [`and ${counts.failed - failures.length} more`]
        : []),
      ...(withheld > 0 && !held
        ? ["", `This mail stands for ${withheld} about single jobs, which were not sent.`]
        : []),
      ...(!held && counts.succeeded + counts.failed > 0 ? fetchHintOf(ad, head.cluster.id) : []),
      ...(outcome === "succeeded" ? [] : ["", `To learn more, run: kuntur why ${held ? idOf(held) : head.cluster.id}`]),
    ],
  };
}

export function summaryBody(news: BatchNews): Record<string, unknown> {
  const { head, held } = news;
  const { text, isDag, counts, outcome } = summaryOf(news);
  const { id: cluster, owner, accessPoint } = head.cluster;
  const batchName = head.ad.string("JobBatchName");
  const hold = held && {
    job: idOf(held),
    code: held.ad.number("HoldReasonCode"),
    reason: publicAd(held.ad).string("HoldReason"),
  };
  return { text, outcome, cluster, isDag, owner, accessPoint, batchName, ...counts, hold };
}

export function digestMail({
  withheld,
  withheldSubjects,
}: {
  withheld: number;
  withheldSubjects: string[];
}): Omit<Mail, "headline"> {
  const more = withheld - withheldSubjects.length;
  return {
    subject: `[Condor] ${withheld} more notification${withheld === 1 ? "" : "s"}`,
    lines: [
      "These were held back, to spare your mailbox:",
      "",
      ...withheldSubjects,
      ...(more > 0 ? [`and ${more} more`] : []),
    ],
  };
}

function duration(seconds: number): string {
  const whole = Math.max(0, Math.floor(seconds));
  return `${Math.floor(whole / 86_400)}+${new Date(1000 * (whole % 86_400)).toISOString().slice(11, 19)}`;
}
