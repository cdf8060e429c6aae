import { isDeepStrictEqual } from "node:util";
import { UserError } from "../../base/errors.ts";
import { proxyChanges } from "../../core/queue/admission.ts";
import { holdsClaims, isFinished, machineOf } from "../../core/queue/job.ts";
import type { RunId } from "../../core/queue/outcome.ts";
import { holdJob } from "../../core/queue/transitions.ts";
import {
  type FoundRun,
  type FromAccessPoint,
  fromAccessPoint,
  type QueueSettings,
  type ToAccessPoint,
} from "../../protocol/access-messages.ts";
import { accessPointSubject, hostOf } from "../../protocol/addresses.ts";
import { type Link, RUN_SUPERSEDED } from "../../protocol/link.ts";
import { type Principal, principalOf } from "../../protocol/principal.ts";
import type { QueueRequest } from "../../protocol/requests.ts";
import { follow, replyTo } from "../../protocol/serving.ts";
import type { Context } from "../context.ts";
import type { Parts } from "../parts.ts";
import { isSpent } from "../queue/jobs.ts";
import { filesOf, spooledAs } from "../queue/run-files.ts";
import type { Attempt } from "../queue/runs.ts";
import { answerQueue, asksForReport, needsNoCommit } from "../requests.ts";
import type { AccessPoint } from "./access-points.ts";

/** The manager's end of the access points' links. Each speaks only for its own jobs. */
export class AccessSessions {
  constructor(
    private readonly context: Context,
    private readonly parts: Parts,
  ) {
    const { authority, tokens, accessPoints } = parts;
    authority.onCreated = () => {
      for (const { name } of accessPoints.all) void this.certify(name);
    };
    parts.jobs.onLeft = (job) => {
      const { ad, cluster, proc } = job;
      if (!ad.has("SUBMIT_Iwd") && !ad.has("SUBMIT_Cmd") && !(ad.has("JobCurrentStartDate") && spooledAs(job))) return;
      // Jobs that never entered the queue have folders too, and so has the executable of an imported cluster.
      const hasOthers = ad.has("JobMaterializeLimit") || ad.has("JobMaterializeMaxIdle") || !ad.has("SUBMIT_Iwd");
      const isReviewDue = hasOthers && isSpent(cluster) && (ad.has("SUBMIT_Iwd") || ad.has("SUBMIT_Cmd"));
      const jobs = [{ owner: cluster.owner, cluster: cluster.id, proc }];
      accessPoints.send(cluster.accessPoint, { kind: "left", jobs, isReviewDue });
    };
    tokens.onEnded = (ids) => {
      for (const { name } of accessPoints.all) accessPoints.send(name, { kind: "tokensEnded", tokens: ids });
    };
  }

  /** Until its settings are accepted, an access point is sent nothing and displaces nobody. */
  serve(name: string, link: Link<ToAccessPoint>, caller: Principal): void {
    const { log, negotiators } = this.context;
    const { accessPoints } = this.parts;
    let accessPoint: AccessPoint | undefined;
    const handle = (message: FromAccessPoint): void => {
      if (message.kind === "settings") {
        if (caller.token) requireOwnDomain(name, caller, message.settings);
        accessPoint ??= this.join(name, link);
        if (message.queueLogs) this.parts.submissions.reviewImports(name, message.queueLogs);
        const outdatesVerdicts = this.outdatesVerdicts(accessPoint, message.settings);
        accessPoints.configure(accessPoint, message.settings);
        accessPoint.address = message.address;
        if (outdatesVerdicts) this.parts.scheduler.reconfigure();
        return negotiators.reconsider();
      }
      if (!accessPoint?.settings)
        throw new UserError({ code: "no-settings", problem: "an access point must begin with its settings" });
      this.handle(accessPoint, accessPoint.settings, link, message);
    };
    follow(link, fromAccessPoint, handle, (reason) => {
      log.warn(
        { accessPoint: name, reason },
        accessPoint ? "lost the link to an access point" : "turned an access point away",
      );
      this.parts.forwardedRequests.linkLost(link);
      if (accessPoint) accessPoints.setLink(accessPoint, undefined);
    });
  }

  /** Whether the idle jobs have been sorted by what the access point no longer says, or had not yet said. */
  private outdatesVerdicts({ settings: before, rules }: AccessPoint, { startVanilla }: QueueSettings): boolean {
    if (before) return !isDeepStrictEqual(before.startVanilla, startVanilla);
    const judgesSubmitters = this.context.settings.negotiators.some(({ matching }) => matching.submitterConstraint);
    return judgesSubmitters || startVanilla !== undefined || rules?.start !== undefined;
  }

  private join(name: string, link: Link<ToAccessPoint>): AccessPoint {
    const { accessPoints, tokens, outbox, runs } = this.parts;
    const accessPoint = accessPoints.named(name);
    if (accessPoint.link) this.parts.forwardedRequests.linkLost(accessPoint.link);
    accessPoint.link?.close();
    accessPoints.setLink(accessPoint, link);
    this.context.log.info({ accessPoint: name }, "an access point joined");
    void this.certify(name);
    const ended = tokens.all.filter((token) => !tokens.isValid(token)).map(({ id }) => id);
    if (ended.length > 0) accessPoints.send(name, { kind: "tokensEnded", tokens: ended });
    outbox.resend(name);
    accessPoints.resendDiscards(name);
    runs.republish(name);
    runs.deliveries.resend({ accessPoint: name });
    return accessPoint;
  }

  private async certify(name: string): Promise<void> {
    const credentials = await this.parts.authority.certify(accessPointSubject(name));
    if (credentials) this.parts.accessPoints.send(name, { kind: "certificate", ...credentials });
  }

  private handle(
    accessPoint: AccessPoint,
    settings: QueueSettings,
    link: Link<ToAccessPoint>,
    message: Exclude<FromAccessPoint, { kind: "settings" }>,
  ): void {
    const { name } = accessPoint;
    switch (message.kind) {
      case "call":
        return this.reply(
          link,
          message.id,
          () =>
            answerQueue(
              this.context,
              this.parts,
              { ...message.caller, accessPoint: name, settings, siteRules: this.parts.accessPoints.siteRulesOf(name) },
              message.request,
            ),
          message.request,
        );
      case "findRun":
        return void replyTo(message.id, this.context.log, () => this.findRun(name, message)).then((reply) => {
          const send = (): void => link.send({ kind: "answer", ...reply });
          // An agent hears of a run only once it is committed, so only a refusal can rest on what is not.
          if (reply.complaint) this.context.unitOfWork.afterCommit(send);
          else send();
        });
      case "identify":
        return this.reply(link, message.id, async () =>
          principalOf(await this.parts.tokens.identify(message.proof, message.binding)),
        );
      case "health":
        accessPoint.report = message;
        return;
      case "forwardedDone":
        return this.parts.forwardedRequests.answered(link, message);
      case "logged":
        return this.logged(name, message);
      case "recorded":
        return this.parts.outbox.siteRecords.acknowledge(name, message.stream, message.lastSerial);
      case "notified":
        return this.parts.outbox.notifications.acknowledge(name, message.id);
      case "queued": {
        const attempt = this.attemptAt(name, message.run);
        return attempt && this.parts.jobs.stepRun(attempt.job, { kind: "delayed", delay: message.delay });
      }
      case "proxy": {
        const job = this.attemptAt(name, message.run)?.job;
        const set = job ? proxyChanges(job.ad, message.attributes) : {};
        return job && Object.keys(set).length > 0 ? this.parts.jobs.apply(job, { set }) : undefined;
      }
      case "spooled": {
        const jobs = message.jobs.filter(({ owner, cluster: id, proc }) => {
          const cluster = this.context.queue.cluster(id);
          return cluster?.owner !== owner || (proc < cluster.materialized && !cluster.jobs[proc]);
        });
        return void this.parts.accessPoints.send(name, { kind: "left", jobs });
      }
      case "discarded":
        return this.parts.accessPoints.discarded(name, message.run);
      case "published": {
        const attempt = this.attemptAt(name, message.run);
        const { runs } = this.parts;
        return attempt
          ? runs.published(attempt, message.hold)
          : runs.deliveries.published(name, message.run, message.hold);
      }
    }
  }

  private reply(link: Link<ToAccessPoint>, id: number, answer: () => unknown, request?: QueueRequest): void {
    const { log, unitOfWork } = this.context;
    void replyTo(id, log, answer).then((reply) => {
      const send = (): void => link.send({ kind: "answer", ...reply });
      if (request && needsNoCommit(request)) send();
      else if ((request && asksForReport(request)) || reply.complaint?.code === "store-full")
        void unitOfWork.reportable().then(send);
      else unitOfWork.afterCommit(send);
    });
  }

  private findRun(
    accessPoint: string,
    { run: id, ticket, wantsWholeAd }: Extract<FromAccessPoint, { kind: "findRun" }>,
  ): FoundRun {
    const attempt = this.attemptAt(accessPoint, id);
    const found =
      attempt && holdsClaims(attempt.run)
        ? {
            machine: machineOf(attempt.run),
            files: { spooled: spooledAs(attempt.job), ...filesOf(attempt, wantsWholeAd) },
          }
        : this.parts.runs.deliveries.staging(accessPoint, id);
    if (!found) throw new UserError({ code: RUN_SUPERSEDED, problem: `run ${id} is over` });
    const token = this.parts.tickets.check(found.machine, accessPoint, ticket);
    // A ticket outlasts its token by a moment, and a transfer begun then would never be cut off.
    if (token !== undefined) this.parts.tokens.requireValid(token);
    return { token, ...found.files };
  }

  private logged(
    accessPoint: string,
    { serials, path, cursor, hold }: Extract<FromAccessPoint, { kind: "logged" }>,
  ): void {
    const { outbox, jobs } = this.parts;
    if (cursor) outbox.moveCursor(accessPoint, path, cursor);
    for (const job of new Set(outbox.acknowledge(accessPoint, serials, hold !== undefined))) {
      // Trouble with the log keeps a job from starting, but never costs a run.
      const step = hold && !job.run && holdJob(job, hold);
      if (typeof step === "object") jobs.apply(job, step);
      else if (isFinished(job)) jobs.settle(job);
    }
  }

  private attemptAt(accessPoint: string, id: RunId): Attempt | undefined {
    const attempt = this.parts.runs.find(id);
    return attempt?.job.cluster.accessPoint === accessPoint ? attempt : undefined;
  }
}

/** Machines run a job under the account of its owner if it is of their domain, so that is not the access point's to choose. */
function requireOwnDomain(name: string, caller: Principal, settings: QueueSettings): void {
  if (caller.domain?.toLowerCase() === settings.domain.toLowerCase() && settings.host.toLowerCase() === hostOf(name))
    return;
  throw new UserError({
    code: "wrong-domain",
    problem: `${name} speaks for the users of ${settings.domain} at ${settings.host}, but its token is for ${caller.domain}`,
    cure: `set UID_DOMAIN = ${caller.domain} there, or revoke its token and invite it with --domain ${settings.domain}`,
  });
}
