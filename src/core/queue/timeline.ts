import { secondsOf } from "../../base/clock.ts";
import type { ClassAd } from "../../languages/classad/index.ts";
import type { EventBody } from "../../languages/joblog/events.ts";
import { isActive, type Job, Status } from "./job.ts";
import { maskUrls } from "./secrets.ts";

// An ad tells of a job's latest start and its present state. What an eviction or the end of a hold would wipe out goes
// into one more attribute, so a job that runs straight through has none. Its first line has two counts, of the starts
// that it covers and of the moments that it has dropped. Each other line is a moment.
export const TIMELINE = "KunturTimeline";

const MOST_MOMENTS = 20;
const MOST_DETAIL_CHARACTERS = 200;
const MOMENT_LINE = /^(\d{1,11}) (started|evicted|held|released) (.*)$/s;

export interface Moment {
  readonly seconds: number;
  readonly kind: "submitted" | "started" | "evicted" | "held" | "released" | "completed" | "removed";
  readonly detail: string;
}

interface Timeline {
  readonly moments: Moment[];
  readonly omitted: number;
}

/** The attribute's new value, if the event calls for one. The job is as it was before the event. */
export function timelineAfter(job: Readonly<Job>, event: EventBody, atMs: number): string | undefined {
  const endsHold = job.status === Status.held && (event.kind === "released" || event.kind === "aborted");
  // The eviction that follows a hold or a removal adds nothing to it.
  if (!endsHold && !(event.kind === "evicted" && isActive(job))) return undefined;
  const { moments, omitted } = middleOf(job.ad);
  if (event.kind === "released" || event.kind === "evicted")
    moments.push({ seconds: secondsOf(atMs), kind: event.kind, detail: event.reason ?? "" });
  const lines = moments.slice(-MOST_MOMENTS).map(
    ({ seconds, kind, detail }) =>
      // A URL that is cut short can no longer be told from its credentials.
      `${seconds} ${kind} ${maskUrls(detail).slice(0, MOST_DETAIL_CHARACTERS).replaceAll("\n", " ")}`,
  );
  return [`${job.ad.number("NumJobStarts") ?? 0} ${omitted + moments.length - lines.length}`, ...lines].join("\n");
}

/** Of a job in the queue or in the history, oldest first. */
export function timelineOf(ad: ClassAd): Timeline {
  const { moments, omitted } = middleOf(ad);
  const exit = ad.boolean("ExitBySignal")
    ? `killed by signal ${ad.number("ExitSignal")}`
    : `exit status ${ad.number("ExitCode")}`;
  const isRemoved = ad.number("JobStatus") === Status.removed;
  return {
    moments: [
      ...momentAt(ad, "QDate", "submitted", ""),
      ...moments,
      ...momentAt(ad, "CompletionDate", "completed", exit),
      ...(isRemoved ? momentAt(ad, "EnteredCurrentStatus", "removed", ad.string("RemoveReason")) : []),
    ],
    omitted,
  };
}

/** All between the submission and the end. */
function middleOf(ad: ClassAd): Timeline {
  const [counts = "", ...lines] = ad.string(TIMELINE)?.split("\n") ?? [];
  const [starts = 0, omitted = 0] = counts.split(" ").map((count) => Number.parseInt(count, 10) || 0);
  const moments = lines.flatMap((line): Moment[] => {
    const [, seconds, kind, detail = ""] = MOMENT_LINE.exec(line) ?? [];
    return kind ? [{ seconds: Number(seconds), kind: kind as Moment["kind"], detail }] : [];
  });
  const slot = ad.string("RemoteHost") ?? ad.string("LastRemoteHost");
  if ((ad.number("NumJobStarts") ?? 0) > starts)
    moments.push(...momentAt(ad, "JobCurrentStartExecutingDate", "started", slot));
  if (ad.number("JobStatus") === Status.held)
    moments.push(...momentAt(ad, "EnteredCurrentStatus", "held", ad.string("HoldReason")));
  return { moments, omitted };
}

/** An owner can edit these attributes, so one that is no time gives no moment. */
function momentAt(ad: ClassAd, attribute: string, kind: Moment["kind"], detail = ""): Moment[] {
  const seconds = Math.floor(ad.number(attribute) ?? 0);
  return seconds > 0 && seconds < 1e11 ? [{ seconds, kind, detail }] : [];
}
