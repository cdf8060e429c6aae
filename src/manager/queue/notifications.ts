// Decides what jobs' owners are told by mail or webhook. A message is stored with the change that it tells of, and
// kept until the job's access point has sent it. No job waits for one.
//
// A batch is a cluster, or a DAG with all its nodes. Two limits keep a sweep from flooding a mailbox:
// - A batch sends only its first few mails about single jobs. After those it reports its first hold and its end.
// - One owner's jobs send only so many mails an hour to the same addresses. The rest follow as one list.
import { isDeepStrictEqual } from "node:util";
import { getOrAdd } from "../../base/collections.ts";
import { type Cluster, idOf, isFinished, type Job, Status, sumOf } from "../../core/queue/job.ts";
import {
  addressesOf,
  type BatchNews,
  digestMail,
  failureOf,
  type JobNews,
  jobMail,
  type Mail,
  newsOf,
  summaryBody,
  summaryMail,
  wantsMailOf,
} from "../../core/queue/notifications.ts";
import type { Notification, NotificationRow } from "../../protocol/notifications.ts";
import type { Context } from "../context.ts";
import type { AccessPoints } from "../links/access-points.ts";

type Row<Kind> = Extract<NotificationRow, { kind: Kind }>;
type Origin = Pick<Cluster, "accessPoint" | "owner">;

const HOUR_MS = 3_600_000;
const MAX_FAILURES_NAMED = 10;
const MAX_SUBJECTS_LISTED = 50;
const MAX_WAITING_PER_OWNER = 1000;
const MAX_DAG_DEPTH = 100;

export class Notifications {
  /** By cluster id. */
  readonly batches = new Map<number, Row<"batch">>();
  readonly mailboxes = new Map<string, Row<"mailbox">>();
  private readonly messages = new Map<string, Row<"message">>();
  private readonly waitingByOwner = new Map<string, number>();
  private lastSerial = 0;

  constructor(
    private readonly context: Context,
    private readonly accessPoints: AccessPoints,
  ) {}

  /** After the queue. */
  async load(): Promise<void> {
    await this.context.store.scan("notifications", ([name], row) => {
      if (row.kind === "message") this.track(name, row);
      else if (row.kind === "mailbox") this.mailboxes.set(name, row);
      else if (this.context.queue.cluster(row.cluster)) this.batches.set(row.cluster, row);
      else this.save(name, undefined);
    });
  }

  /** The job has just left the status `before`, or, without one, has begun to execute. */
  follow(job: Job, before?: Status): void {
    const news = newsOf(job, before);
    if (!news) return;
    const head = this.headOf(job);
    // The nodes of a DAG that was removed go with it, and it has had its last word.
    if (head !== job && isFinished(head)) return;
    const { cluster } = head;
    const wantsSummary = head.ad.boolean("NotifySummary") === true;
    const wantsMail = wantsMailOf(job, news) && !wantsSummary;
    const isFollowed = wantsSummary || head.ad.has("NotifyWebhook") || this.batches.has(cluster.id);
    // A cluster's jobs are counted from the start, since its mails may yet go over their limit.
    if (!isFollowed && !wantsMail && (head !== job || !job.ad.number("JobNotification"))) return;
    const batch = getOrAdd(this.batches, cluster.id, () => newBatch(cluster.id));
    this.save(`batch ${cluster.id}`, batch);
    if (head === job) count(batch, job, news);
    const isOver = head === job && isFinished(job) && hasEnded(cluster);
    if (wantsMail) this.mailAbout(job, news, batch, isOver && cluster.jobs.length === 1);
    if (isOver) return this.end(head, batch);
    if (news === "held" && !batch.hasToldOfHold) batch.hasToldOfHold = this.summarize(head, batch, job);
  }

  /** A cluster can also end by losing the jobs that were still to materialize. */
  shortened(cluster: Cluster): void {
    const batch = this.batches.get(cluster.id);
    if (batch && hasEnded(cluster)) this.end({ cluster, ad: cluster.template }, batch);
  }

  /** Sends the lists of the mails that were held back in an hour that is over. */
  review(): void {
    for (const [name, mailbox] of this.mailboxes) {
      // The clock may have been set back.
      if (Math.abs(this.context.clock.nowMs() - mailbox.sinceMs) < HOUR_MS) continue;
      this.mailboxes.delete(name);
      this.save(name, undefined);
      if (mailbox.withheld > 0) this.post(mailbox, { way: "mail", to: mailbox.to, ...digestMail(mailbox) });
    }
  }

  resend(accessPoint: string): void {
    for (const [id, message] of this.messages) if (message.accessPoint === accessPoint) this.send(id, message);
  }

  /** The access point has sent the message, or given up. */
  acknowledge(accessPoint: string, id: string): void {
    const message = this.messages.get(id);
    if (message?.accessPoint !== accessPoint) return;
    this.messages.delete(id);
    this.waitingByOwner.set(message.owner, (this.waitingByOwner.get(message.owner) ?? 1) - 1);
    this.save(id, undefined);
    // Committed at once, since a restart before that would have it sent again.
    void this.context.unitOfWork.committed();
  }

  /** The outermost DAG that the job is a node of, or else the job. A node that asks for a summary is its own batch. */
  private headOf(job: Job): Job {
    let head = job;
    for (let depth = 0; depth < MAX_DAG_DEPTH; depth++) {
      const dag = this.context.queue.cluster(head.ad.number("DAGManJobId") ?? 0)?.jobs[0];
      if (dag?.cluster.owner !== job.cluster.owner || dag.cluster.accessPoint !== job.cluster.accessPoint) break;
      if (head.ad.boolean("NotifySummary") || head.ad.has("NotifyWebhook")) break;
      head = dag;
    }
    return head;
  }

  /** `isConclusion` is for the end of a batch that is one job, such as a DAG's own. */
  private mailAbout(job: Job, news: JobNews, batch: Row<"batch">, isConclusion: boolean): void {
    const limit = this.context.settings.mail.perCluster;
    const to = addressesOf(job.ad, job.cluster.owner);
    batch.to ??= to;
    const counts = isDeepStrictEqual(to, batch.to);
    if (counts && isConclusion && batch.mails <= limit) return this.mail(job.cluster, to, jobMail(job, news, false));
    if (counts && ++batch.mails > limit) return;
    this.mail(job.cluster, to, jobMail(job, news, counts && batch.mails === limit));
  }

  private end(head: BatchNews["head"], batch: Row<"batch">): void {
    this.summarize(head, batch);
    this.batches.delete(batch.cluster);
    this.save(`batch ${batch.cluster}`, undefined);
  }

  /** Tells of the batch's end, or of the job that is `held`, and says whether anyone wanted that. */
  private summarize(head: BatchNews["head"], batch: Row<"batch">, held?: Job): boolean {
    const { ad, cluster } = head;
    const news = { head, counts: batch, held };
    const url = ad.string("NotifyWebhook");
    const withheld = Math.max(0, batch.mails - this.context.settings.mail.perCluster);
    const to = ad.boolean("NotifySummary") ? addressesOf(ad, cluster.owner) : withheld > 0 && batch.to;
    if (to) this.mail(cluster, to, summaryMail(news, withheld));
    if (url) this.post(cluster, { way: "webhook", url, body: summaryBody(news) });
    return Boolean(to || url);
  }

  private mail({ accessPoint, owner }: Origin, to: string[], mail: Mail): void {
    const name = `mailbox ${JSON.stringify([accessPoint, owner, ...to])}`;
    const sinceMs = this.context.clock.nowMs();
    const fresh = { accessPoint, owner, to, sinceMs, sent: 0, withheld: 0, withheldSubjects: [] };
    const mailbox = getOrAdd(this.mailboxes, name, (): Row<"mailbox"> => ({ kind: "mailbox", ...fresh }));
    const limit = this.context.settings.mail.perHour;
    this.save(name, mailbox);
    if (mailbox.sent >= limit) {
      if (++mailbox.withheld <= MAX_SUBJECTS_LISTED) mailbox.withheldSubjects.push(mail.headline);
      return;
    }
    const notice =
      ++mailbox.sent === limit ? ["", "This is the last such mail of the hour. Any others follow as one list."] : [];
    this.post(mailbox, { way: "mail", to, subject: mail.subject, lines: [...mail.lines, ...notice] });
  }

  private post({ accessPoint, owner }: Origin, notification: Notification): void {
    const { clock, log } = this.context;
    const waiting = this.waitingByOwner.get(owner) ?? 0;
    if (waiting >= MAX_WAITING_PER_OWNER) return;
    if (waiting === MAX_WAITING_PER_OWNER - 1)
      log.error({ accessPoint, owner }, "too many notifications wait to be sent, so the owner's next ones are dropped");
    // Access points and webhooks remember ids, so no later manager may use them again.
    const id = String(Math.max(this.lastSerial + 1, 1000 * Math.floor(clock.nowMs())));
    const message = { kind: "message", accessPoint, owner, notification } as const;
    this.track(id, message);
    this.save(id, message);
    this.send(id, message);
  }

  private track(id: string, message: Row<"message">): void {
    this.lastSerial = Math.max(this.lastSerial, Number(id) || 0);
    this.messages.set(id, message);
    this.waitingByOwner.set(message.owner, (this.waitingByOwner.get(message.owner) ?? 0) + 1);
  }

  private send(id: string, { accessPoint, owner, notification }: Row<"message">): void {
    this.accessPoints.send(accessPoint, { kind: "notify", id, owner, notification });
  }

  private save(name: string, body: NotificationRow | undefined): void {
    this.context.unitOfWork.save(`notification ${name}`, () => ({ table: "notifications", key: [name], body }));
  }
}

function newBatch(cluster: number): Row<"batch"> {
  return {
    kind: "batch",
    cluster,
    succeeded: 0,
    failed: 0,
    removed: 0,
    firstFailures: [],
    hasToldOfHold: false,
    mails: 0,
  };
}

function count(batch: Row<"batch">, job: Job, news: JobNews): void {
  if (news === "removed") batch.removed++;
  if (news !== "exited") return;
  const failure = failureOf(job.ad);
  if (!failure) batch.succeeded++;
  else if (++batch.failed <= MAX_FAILURES_NAMED) batch.firstFailures.push(`${idOf(job)} ${failure}`);
}

function hasEnded({ tally, materialized, jobs }: Cluster): boolean {
  return materialized >= jobs.length && sumOf(tally) === (tally[Status.completed] ?? 0) + (tally[Status.removed] ?? 0);
}
