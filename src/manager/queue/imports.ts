// The manager's end of `kuntur import`, which is loaded with its first request. A schedd's clusters get their ids first,
// then its history comes in parts, and then its queue, a cluster whole or not at all. The table `imports` notes how far
// each has come in the same commit, so whatever is sent again is passed over.
import { z } from "zod";
import { getOrAdd, Turns } from "../../base/collections.ts";
import { UserError } from "../../base/errors.ts";
import { Account, BEST_PRIORITY } from "../../core/accounting/accountant.ts";
import { type IdSpan, idsIn, newIdOf, placeIds, spansOf } from "../../core/queue/imported-ids.ts";
import type { Cluster } from "../../core/queue/job.ts";
import { withoutEnvironment } from "../../core/queue/secrets.ts";
import type { AdRecord, Field } from "../../languages/classad/index.ts";
import { audited } from "../../protocol/audit.ts";
import { count } from "../../protocol/records.ts";
import type { Answers, PackedJob, RequestOf } from "../../protocol/requests.ts";
import { compiled, validated } from "../../protocol/serving.ts";
import { type BodyOf, type PastJob, parseBody } from "../../store/store.ts";
import type { Context } from "../context.ts";
import type { Asker } from "../links/access-points.ts";
import type { Parts } from "../parts.ts";
import { ledgerOf } from "../usage/ledger.ts";
import { newCluster, newJob, templateRecordOf } from "./jobs.ts";

type ImportRequest = RequestOf<"beginImport" | "importHistory" | "importJobs">;
type Progress = BodyOf<"imports">;

const MAX_TEMPLATES_KEPT = 5000;
const UNDEFINED: Field = { expr: "undefined" };

const changeList = z.custom<PackedJob[5]>(
  (list) => Array.isArray(list) && list.every((item) => typeof item !== "object"),
);
const packedJobs: z.ZodType<PackedJob[]> = z.array(z.tuple([count, count, z.string(), z.number(), count, changeList]));

const importers = new WeakMap<Context, Importer>();

export function importerOf(context: Context, parts: Parts): Importer {
  return getOrAdd(importers, context, () => new Importer(context, parts));
}

class Importer {
  private readonly turns = new Turns(1);
  /** The clusters that the history may have a template of, and the latest of those templates. */
  private pastClusters: Set<number> | undefined;
  private readonly templates = new Map<number, AdRecord>();
  /** For each schedd, the jobs so far of a cluster that comes in parts. */
  private readonly staged = new Map<string, { readonly id: number; readonly jobs: AdRecord[] }>();
  private lastPartStored: Promise<void> | undefined;

  constructor(
    private readonly context: Context,
    private readonly parts: Parts,
  ) {}

  answer(asker: Asker, request: ImportRequest): Promise<Answers[ImportRequest["kind"]]> {
    const source = JSON.stringify([asker.accessPoint, request.schedd]);
    const { accessPoint, principal } = asker;
    const act = (): Promise<Answers[ImportRequest["kind"]]> =>
      this.turns.take("", async () => {
        const shortage = this.context.store.shortage?.();
        if (shortage) throw new UserError(shortage);
        if (request.kind === "beginImport") return this.begin(source, request);
        if (request.kind === "importHistory") return this.addHistory(asker, source, request);
        return this.addJobs(asker, source, request);
      });
    if (request.kind === "importHistory") return act();
    // The ads stay out of the audit log, since they hold secrets.
    const clusters = request.kind === "importJobs" ? request.clusters.map(({ id }) => id) : undefined;
    const summary = { kind: request.kind, accessPoint, schedd: request.schedd, clusters };
    return audited(this.context.audit, { hosts: [accessPoint], ...principal }, summary, act);
  }

  /** What the pool has counted meanwhile is added, and what its administrator has set stays. */
  addAccounts({ negotiator: daemon, accounts, dryRun }: RequestOf<"importAccounts">): Answers["importAccounts"] {
    const { negotiators, clock } = this.context;
    const negotiator = negotiators.all.find(({ settings }) => settings.daemon === daemon);
    if (!negotiator) {
      const cure = "run this on the manager's machine, with the configuration that the manager has";
      throw new UserError({ code: "no-such-negotiator", problem: `the pool has no negotiator ${daemon}`, cure });
    }
    const { accountant, matchmaker } = negotiator;
    const done = new Set(this.progress(`accounts ${daemon}`).accounts);
    const fresh = accounts.filter(({ name }) => !done.has(name));
    if (dryRun || fresh.length === 0) return { added: fresh.length };
    const nowMs = clock.nowMs();
    for (const { name, ...record } of fresh) {
      const old = new Account(name, record, accountant.rules.halfLifeMs).at(nowMs);
      const account = accountant.account(name, nowMs);
      account.advance(nowMs);
      const own = account.record;
      own.priority += old.priority - BEST_PRIORITY;
      own.accumulated += old.accumulated;
      own.weightedAccumulated += old.weightedAccumulated;
      own.beginMs = old.beginMs || own.beginMs;
      own.lastUseMs = Math.max(own.lastUseMs, old.lastUseMs);
      // HTCondor stores the configured factor too. Left unset, it goes on following the configuration.
      if (old.factor !== accountant.factorOf(name)) own.factor ??= old.factor;
      own.floor ??= old.floor;
      own.ceiling ??= old.ceiling;
      negotiators.save(negotiator, name);
      matchmaker.idleQueue.usageChanged(name);
      done.add(name);
    }
    this.parts.submissions.noteImport(`accounts ${daemon}`, { accounts: [...done] });
    negotiators.reconsider();
    return { added: fresh.length };
  }

  private async begin(source: string, request: RequestOf<"beginImport">): Promise<Answers["beginImport"]> {
    const { queue, store, unitOfWork } = this.context;
    const { submissions } = this.parts;
    // A job may leave the queue while the history is read.
    const taken = new Set(Array.from(queue.clustersFrom(0), ({ id }) => id));
    await unitOfWork.committed();
    this.pastClusters = new Set(await store.pastClusters());
    this.templates.clear();
    for (const ids of [this.pastClusters, submissions.reservedIds]) for (const id of ids) taken.add(id);
    for (const { ids = [] } of submissions.imports.values())
      for (const [first, last, offset] of ids) for (let id = first; id <= last; id++) taken.add(id + offset);
    const { ids, last } = placeIds({
      earlier: this.progress(`ids ${source}`).ids ?? [],
      wanted: request.clusters,
      lastOfSchedd: request.lastCluster,
      lastOfPool: submissions.lastId,
      taken,
    });
    if (!request.dryRun) {
      this.parts.submissions.noteImport(`ids ${source}`, { ids });
      submissions.skipTo(last + 1, "HTCondor's were imported");
    }
    const { queued = [] } = this.progress(`queue ${source}`);
    return { ids, queued, history: this.progress(`history ${source}`).history ?? {}, nextCluster: last + 1 };
  }

  /** Only a file's last part is answered after its commit. The next part is read while another is stored. */
  private async addHistory(
    { accessPoint, settings }: Asker,
    source: string,
    request: RequestOf<"importHistory">,
  ): Promise<Answers["importHistory"]> {
    const { file, from, to, queued, isLast } = request;
    const { unitOfWork } = this.context;
    const { history = {} } = this.progress(`history ${source}`);
    const done = history[file] ?? 0;
    if (done < to && done !== from) throw interrupted();
    if (done < to) {
      const shown = settings.historyHasEnvironment ? (ad: AdRecord): AdRecord => ad : withoutEnvironment;
      const { ids = [] } = this.progress(`ids ${source}`);
      const past: PastJob[] = [];
      for (const job of unpack(request)) {
        const { shared, own } = job;
        const cluster = idIn(ids, job.cluster);
        const template =
          this.templates.get(cluster) ??
          (this.pastClusters?.has(cluster) === false ? undefined : await this.storedTemplate(cluster)) ??
          shown(queued[job.cluster] ?? shared);
        this.templates.set(cluster, template);
        this.pastClusters?.add(cluster);
        const changes = template === shared ? undefined : changesTo(template, shown(shared), own);
        const { proc, owner, leftAtMs } = job;
        const ad = shown(changes ? { ...changes, ...own } : own);
        past.push({ cluster, proc, accessPoint, owner, leftAtMs, template, attributes: ad });
      }
      for (const job of past) unitOfWork.archive(job);
      ledgerOf(this.context, this.parts).addPast(past);
      for (const cluster of [...this.templates.keys()].slice(0, -MAX_TEMPLATES_KEPT)) this.templates.delete(cluster);
      this.parts.submissions.noteImport(`history ${source}`, { history: { ...history, [file]: to } });
    }
    const partBefore = this.lastPartStored;
    this.lastPartStored = unitOfWork.committed();
    await (isLast ? this.lastPartStored : partBefore);
    return {};
  }

  private async addJobs(
    { accessPoint, settings }: Asker,
    source: string,
    request: RequestOf<"importJobs">,
  ): Promise<Answers["importJobs"]> {
    const { queued = [] } = this.progress(`queue ${source}`);
    const { ids = [] } = this.progress(`ids ${source}`);
    const ready = new Map<number, { cluster: Cluster; materialized: number }>();
    for (const { id, stagedCount, jobs, whole } of request.clusters) {
      if (newIdOf(queued, id) !== undefined) continue;
      const staged = this.staged.get(source);
      const before = staged?.id === id ? staged.jobs.slice(0, stagedCount) : [];
      if (before.length < stagedCount) throw interrupted();
      this.staged.set(source, { id, jobs: before.concat(jobs) });
      if (!whole) continue;
      const cluster = newCluster(idIn(ids, id), accessPoint, whole.owner);
      const given = {
        User: `${whole.owner}@${settings.domain}`,
        ...whole.template,
        ClusterId: cluster.id,
        Owner: whole.owner,
      };
      // The history has one template for a cluster, which its jobs that have yet to end must share.
      const stored = this.pastClusters?.has(cluster.id) === false ? undefined : await this.storedTemplate(cluster.id);
      const changes = stored && changesTo(stored, given, {});
      cluster.template.assign(stored ?? given);
      for (const record of before.concat(jobs)) {
        const job = newJob(cluster, Number(record.ProcId));
        job.ad.assign({ ...changes, ...record });
        cluster.jobs[job.proc] = job;
      }
      cluster.jobs.length = Math.max(cluster.jobs.length, whole.materialized);
      ready.set(id, { cluster, materialized: whole.materialized });
      this.staged.delete(source);
    }
    for (const { cluster, materialized } of ready.values()) this.open(cluster, materialized);
    if (ready.size > 0)
      this.parts.submissions.noteImport(`queue ${source}`, { queued: spansOf([...idsIn(queued), ...ready.keys()]) });
    return {};
  }

  /** The jobs that HTCondor had materialized have had their submit events. */
  private open(cluster: Cluster, materialized: number): void {
    const { queue, feed } = this.context;
    const { jobs } = this.parts;
    const known = Array.from({ length: materialized }).flatMap(() => queue.materialize(cluster) ?? []);
    for (const job of cluster.jobs) if (job) jobs.save(job);
    this.pastClusters?.add(cluster.id);
    ledgerOf(this.context, this.parts).addQueued(known);
    feed.submitted(known);
    jobs.open(cluster);
    jobs.saveCluster(cluster);
    for (const job of known) jobs.settle(job);
  }

  private async storedTemplate(cluster: number): Promise<AdRecord | undefined> {
    const { queue, store, unitOfWork } = this.context;
    const live = queue.cluster(cluster);
    if (live) return templateRecordOf(live);
    await unitOfWork.committed();
    const [job] = await store.history({ only: { cluster }, oldestFirst: true, limit: 1 });
    return job?.template;
  }

  private progress(name: string): Progress {
    return this.parts.submissions.imports.get(name) ?? {};
  }
}

interface UnpackedJob extends Pick<PastJob, "cluster" | "proc" | "owner" | "leftAtMs"> {
  readonly shared: AdRecord;
  readonly own: AdRecord;
}

/** Each record is a copy of the one before, which the engine makes quickly and keeps compact. */
function unpack({ layouts, jobs }: RequestOf<"importHistory">): UnpackedJob[] {
  const latest = layouts.map(({ names, shared }) => {
    return {
      names,
      isShared: names.map((name) => shared.includes(name)),
      shared: {} as AdRecord,
      own: {} as AdRecord,
      isNew: true,
    };
  });
  return validated(compiled(packedJobs), parseBody(jobs)).map(([cluster, proc, owner, leftAtMs, layout, changes]) => {
    const last = latest[layout];
    if (!last) throw new UserError({ code: "malformed-message", problem: "malformed message: a job has no layout" });
    let { shared } = last;
    const own = { ...last.own };
    for (let at = 0; at < changes.length; at += 2) {
      const index = Number(changes[at]);
      const column = index < 0 ? ~index : index;
      const field = index < 0 ? { expr: String(changes[at + 1]) } : (changes[at + 1] ?? false);
      if (last.isShared[column] && shared === last.shared) shared = { ...shared };
      (last.isShared[column] ? shared : own)[last.names[column] ?? ""] = field;
    }
    // An object that has grown by one name at a time is a hash table, and slow to copy.
    [last.shared, last.own] = last.isNew ? JSON.parse(JSON.stringify([shared, own])) : [shared, own];
    last.isNew = false;
    return { cluster, proc, owner, leftAtMs, shared, own };
  });
}

/** What a job with `own` attributes must also have, to read over `template` as it would over `shared`. */
function changesTo(template: AdRecord, shared: AdRecord, own: AdRecord): AdRecord | undefined {
  let changes: AdRecord | undefined;
  for (const name in template) if (!(name in shared || name in own)) (changes ??= {})[name] = UNDEFINED;
  for (const name in shared) {
    const [field = UNDEFINED, other] = [shared[name], template[name]];
    const isSame =
      field === other || (typeof field === "object" && typeof other === "object" && field.expr === other.expr);
    if (!isSame) (changes ??= {})[name] = field;
  }
  return changes;
}

function idIn(ids: readonly IdSpan[], cluster: number): number {
  const id = newIdOf(ids, cluster);
  if (id === undefined) throw interrupted();
  return id;
}

function interrupted(): UserError {
  return new UserError({
    code: "import-interrupted",
    problem: "the manager has restarted during the import, or another import of the same files is under way",
    cure: "run `kuntur import` again, which goes on where this one stopped",
  });
}
