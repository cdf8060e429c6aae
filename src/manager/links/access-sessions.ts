import { UserError } from "../../base/errors.ts";
import { isFinished } from "../../core/queue/job.ts";
import type { RunId } from "../../core/queue/outcome.ts";
import { holdJob } from "../../core/queue/transitions.ts";
import {
  type FromAccessPoint,
  fromAccessPoint,
  type OwnedRunFiles,
  type ToAccessPoint,
} from "../../protocol/access-messages.ts";
import { RUN_SUPERSEDED } from "../../protocol/greeting.ts";
import type { Link } from "../../protocol/link.ts";
import { follow, replyTo } from "../../protocol/serving.ts";
import type { Context } from "../context.ts";
import type { Parts } from "../parts.ts";
import { type Attempt, filesOf } from "../queue/runs.ts";
import { answerQueue } from "../requests.ts";
import type { AccessPoint } from "./access-points.ts";

/** The manager's end of the access points' links. Each speaks only for its own jobs. */
export class AccessSessions {
  constructor(
    private readonly context: Context,
    private readonly parts: Parts,
  ) {}

  serve(name: string, link: Link<ToAccessPoint>): void {
    const accessPoint = this.parts.accessPoints.named(name);
    accessPoint.link?.close();
    accessPoint.link = link;
    this.context.log.info({ accessPoint: name }, "an access point joined");
    this.parts.outbox.resend(name);
    this.parts.runs.republish(name);
    for (const message of accessPoint.postponed.splice(0)) this.parts.accessPoints.send(name, message);
    const closed = (reason: string): void => {
      this.context.log.warn({ accessPoint: name, reason }, "lost the link to an access point");
      accessPoint.link = undefined;
    };
    follow(link, fromAccessPoint, (message) => this.handle(accessPoint, link, message), closed);
  }

  private handle(accessPoint: AccessPoint, link: Link<ToAccessPoint>, message: FromAccessPoint): void {
    const { name, settings } = accessPoint;
    if (message.kind === "settings") {
      this.parts.accessPoints.configure(accessPoint, message.settings);
      return this.context.negotiators.reconsider();
    }
    if (!settings)
      throw new UserError({ code: "no-settings", problem: "an access point must begin with its settings" });
    switch (message.kind) {
      case "call":
        return this.reply(link, message.id, () =>
          answerQueue(this.context, this.parts, { ...message.caller, accessPoint: name, settings }, message.request),
        );
      case "findRun":
        return this.reply(link, message.id, () => this.filesToServe(name, message.run));
      case "logged":
        return this.logged(name, message);
      case "published": {
        const attempt = this.attemptAt(name, message.run);
        return attempt && this.parts.runs.published(attempt, message.hold);
      }
    }
  }

  private reply(link: Link<ToAccessPoint>, id: number, answer: () => unknown): void {
    const { log, journal } = this.context;
    void replyTo(id, log, answer).then((reply) => journal.afterCommit(() => link.send({ kind: "answer", ...reply })));
  }

  private filesToServe(accessPoint: string, id: RunId): OwnedRunFiles {
    const attempt = this.attemptAt(accessPoint, id);
    if (attempt && !attempt.run.publishing) return filesOf(attempt);
    throw new UserError({ code: RUN_SUPERSEDED, problem: `run ${id} is over` });
  }

  private logged(
    accessPoint: string,
    { serials, path, cursor, hold }: Extract<FromAccessPoint, { kind: "logged" }>,
  ): void {
    const { outbox, jobs } = this.parts;
    if (cursor) outbox.moveCursor(accessPoint, path, cursor);
    for (const job of new Set(outbox.acknowledge(accessPoint, serials))) {
      const step = hold && holdJob(job, hold);
      if (typeof step === "object") jobs.apply(job, step);
      else if (isFinished(job)) jobs.settle(job);
    }
  }

  private attemptAt(accessPoint: string, id: RunId): Attempt | undefined {
    const attempt = this.parts.runs.find(id);
    return attempt?.job.cluster.accessPoint === accessPoint ? attempt : undefined;
  }
}
