// What a job log says of its jobs and their runs, for commands that read one in place of the pool.
import { statSync } from "node:fs";
import { attempt, systemCodeOf } from "../../base/errors.ts";
import { printError } from "../../client/command.ts";
import { type AdChanges, ClassAd, parseAds, realField, systemPath } from "../../languages/classad/index.ts";
import { type JobId, type ReadEvent, transcribe } from "../../languages/joblog/index.ts";
import { followLog, unreadableLog } from "../../transfer/follow-log.ts";
import { clusterOf, procOf } from "../listing/job-id.ts";
import { JOB_STATUS } from "./status.ts";

export interface LoggedRun extends JobId {
  readonly host: string;
  readonly slotName: string | undefined;
  readonly startSeconds: number;
  readonly endSeconds: number;
  readonly endedBy: ReadEvent["kind"];
  readonly cpuSeconds: number;
}

type Values = Readonly<Record<string, string | number | boolean | undefined>>;
/** Undefined removes an attribute. */
type Changes = Readonly<Record<string, AdChanges[string] | undefined>>;

const STATUS_AFTER: Partial<Record<ReadEvent["kind"], number>> = {
  execute: JOB_STATUS.running,
  evicted: JOB_STATUS.idle,
  exception: JOB_STATUS.idle,
  reconnectFailed: JOB_STATUS.idle,
  terminated: JOB_STATUS.completed,
  aborted: JOB_STATUS.removed,
  suspended: JOB_STATUS.suspended,
  unsuspended: JOB_STATUS.running,
  held: JOB_STATUS.held,
  released: JOB_STATUS.idle,
};
const AD_INFORMATION_EVENT = 28;
const OF_EVERY_EVENT = /^(?:MyType|Cluster|Proc|Subproc|Event(?:Time|TypeNumber)|TriggerEventType\w+|ExecuteProps)$/i;
const USER_REQUEST = 1;

/** The jobs that the log has seen submitted, in order of id, and their runs in the order in which they ended. */
export async function readJobLog(path: string, owner: string): Promise<{ jobs: ClassAd[]; runs: LoggedRun[] }> {
  const jobs = new Map<string, ClassAd>();
  const started = new Map<string, Pick<LoggedRun, "host" | "slotName" | "startSeconds">>();
  const runs: LoggedRun[] = [];
  const year = new Date().getFullYear();
  let previous: Values = {};
  for await (const event of eventsOf(path)) {
    const { kind, cluster, proc, host = "", slotName } = event;
    const id = `${cluster}.${proc}`;
    const values: Values = JSON.parse(transcribe(event, { form: "json", showsYear: true, inUtc: true }, year));
    const seconds = Math.floor(Date.parse(String(values.EventTime)) / 1000) || 0;
    const status = STATUS_AFTER[kind];
    if (kind === "submit") jobs.set(id, submittedJob(event, seconds, { UserLog: path, Owner: owner }));
    const job = jobs.get(id);

    const start = started.get(id);
    if (start && status !== undefined && status !== JOB_STATUS.running && status !== JOB_STATUS.suspended) {
      const [user, system] = cpuSecondsOf(values.RunRemoteUsage);
      runs.push({ ...start, cluster, proc, endSeconds: seconds, endedBy: kind, cpuSeconds: user + system });
      started.delete(id);
      if (job) change(job, afterRun(job, event, values, Math.max(0, seconds - start.startSeconds), seconds));
    }
    if (kind === "execute") started.set(id, { host, slotName, startSeconds: seconds });

    if (job && status !== undefined)
      change(job, { LastJobStatus: job.number("JobStatus"), JobStatus: status, EnteredCurrentStatus: seconds });
    if (job && event.number === AD_INFORMATION_EVENT) change(job, informationOf(job, event, values, previous));
    else if (job) change(job, changesBy(job, event, values, seconds));
    previous = values;
  }
  return { jobs: [...jobs.values()].sort((a, b) => clusterOf(a) - clusterOf(b) || procOf(a) - procOf(b)), runs };
}

function change(job: ClassAd, changes: Changes): void {
  for (const [name, value] of Object.entries(changes)) {
    if (value === undefined) job.delete(name);
    else job.assign({ [name]: value });
  }
}

async function* eventsOf(path: string): AsyncGenerator<ReadEvent> {
  let count = 0;
  try {
    for await (const { events } of followLog(path, { signal: AbortSignal.abort() })) {
      count += events.length;
      yield* events;
    }
  } catch (error) {
    throw systemCodeOf(error) === undefined ? error : unreadableLog(path, error);
  }
  if (count === 0 && statSync(systemPath(path)).size > 0) printError(`WARNING: ${path} has no job events\n`);
}

/** A log does not name the program. The placeholder is HTCondor's. */
function submittedJob({ cluster, proc, host }: ReadEvent, seconds: number, more: AdChanges): ClassAd {
  const zeros = (names: string, zero: AdChanges[string]): AdChanges =>
    Object.fromEntries(names.split(" ").map((name) => [name, zero]));
  return ClassAd.fromRecord({
    ...more,
    ...zeros("LastJobStatus JobPrio ImageSize LastSuspensionTime CompletionDate", 0),
    ...zeros("NumJobStarts TotalSuspensions NumSystemHolds", 0),
    ...zeros("LocalUserCpu LocalSysCpu RemoteUserCpu RemoteSysCpu RemoteWallClockTime", realField(0)),
    MyType: "Job",
    TargetType: "Machine",
    ClusterId: cluster,
    ProcId: proc,
    GlobalJobId: `localhost#${cluster}.${proc}#${seconds}`,
    QDate: seconds,
    EnteredCurrentStatus: seconds,
    ServerTime: Math.floor(Date.now() / 1000),
    SubmitHost: host ?? "",
    JobStatus: JOB_STATUS.idle,
    Cmd: "???",
  });
}

function afterRun(job: ClassAd, event: ReadEvent, values: Values, wallSeconds: number, seconds: number): Changes {
  const [user, system] = cpuSecondsOf(values.RunRemoteUsage);
  return {
    RemoteHost: undefined,
    ShadowBday: undefined,
    LastRemoteHost: job.string("RemoteHost"),
    LastRemoteWallClockTime: realField(wallSeconds),
    RemoteWallClockTime: realField((job.number("RemoteWallClockTime") ?? 0) + wallSeconds),
    LastRemoteUserCpu: realField(user),
    LastRemoteSysCpu: realField(system),
    ...(event.kind !== "terminated" && { LastVacateTime: seconds, LastVacateReason: event.reason ?? "" }),
  };
}

function changesBy(job: ClassAd, { kind, host, exit, reason }: ReadEvent, values: Values, seconds: number): Changes {
  const oneMore = (name: string): Changes => ({ [name]: (job.number(name) ?? 0) + 1 });
  switch (kind) {
    case "execute":
      return {
        ...oneMore("NumJobStarts"),
        JobCurrentStartDate: seconds,
        ShadowBday: seconds,
        StartdIpAddr: host,
        RemoteHost: host,
      };
    case "terminated": {
      const [user, system] = cpuSecondsOf(values.TotalRemoteUsage);
      return {
        CompletionDate: seconds,
        ExitBySignal: exit?.kind === "signal",
        ExitCode: exit?.kind === "code" ? exit.code : undefined,
        ExitSignal: exit?.kind === "signal" ? exit.signal : undefined,
        RemoteUserCpu: realField(user),
        RemoteSysCpu: realField(system),
      };
    }
    case "imageSize":
      return { ImageSize: values.Size, ResidentSetSize: values.ResidentSetSize, MemoryUsage: values.MemoryUsage };
    case "suspended":
      return { ...oneMore("TotalSuspensions"), LastSuspensionTime: seconds };
    case "held":
      return {
        HoldReason: reason,
        HoldReasonCode: values.HoldReasonCode,
        HoldReasonSubCode: values.HoldReasonSubCode,
        ...(values.HoldReasonCode !== USER_REQUEST && oneMore("NumSystemHolds")),
      };
    case "released":
      return { ReleaseReason: reason };
    case "aborted":
      return { RemoveReason: reason };
    default:
      return {};
  }
}

/** The attributes of `job_ad_information_attrs`. Their event also repeats those of the event before it. */
function informationOf(job: ClassAd, { format, text }: ReadEvent, values: Values, previous: Values): Changes {
  const lines = text.slice(text.indexOf("\n") + 1, text.lastIndexOf("..."));
  const record = format === "xml" ? values : (attempt(() => parseAds(lines, "long", "the log"))?.[0]?.toRecord() ?? {});
  // The end of a run has more attributes than its text shows, so it brings no new names.
  const isOfJob = (name: string): boolean =>
    !OF_EVERY_EVENT.test(name) && previous[name] === undefined && (!previous.RunRemoteUsage || job.has(name));
  return Object.fromEntries(Object.entries(record).filter(([name]) => isOfJob(name)));
}

/** From `Usr 0 00:01:02, Sys 0 00:00:03`. */
function cpuSecondsOf(usage: Values[string]): [user: number, system: number] {
  const [user = 0, system = 0] = Array.from(String(usage).matchAll(/(\d+) (\d+):(\d+):(\d+)/g), (parts) =>
    [86400, 3600, 60, 1].reduce((sum, unit, at) => sum + unit * Number(parts[at + 1]), 0),
  );
  return [user, system];
}
