// A machine is accused when job after job fails there at start-up, while similar jobs get going elsewhere at the same
// time. Each machine has a streak of failures, and each family of similar jobs has a record on each machine. All times
// are the manager's monotonic ones.
import { getOrAdd } from "../../base/maps.ts";
import { type Cluster, idOf, type Job } from "../queue/job.ts";
import type { Ending } from "../queue/outcome.ts";
import { isFailure, START_UP_MS } from "../queue/retries.ts";
import { maskUrls } from "../queue/secrets.ts";

export interface Result {
  readonly machine: string;
  readonly cluster: Cluster;
  readonly proc: number;
  readonly ending: Ending;
  readonly lastedMs: number;
  readonly atMs: number;
}

/** A run that has not ended. */
export interface Trial {
  readonly machine: string;
  readonly job: Job;
  readonly matchedAtMs: number;
  /** How long its program has been running. */
  readonly lastedMs: number;
}

export interface EndedTrial extends Trial {
  readonly ending: Ending;
  readonly atMs: number;
}

/** The pool at one moment. */
export interface PoolView {
  readonly nowMs: number;
  trials(): Iterable<Trial>;
  couldRun(job: Job, machine: string): boolean;
}

export interface Accusation {
  readonly machine: string;
  /** Whose jobs the evidence comes from. */
  readonly owners: readonly string[];
  readonly evidence: string;
}

export interface Findings {
  readonly accusations: Accusation[];
  /** Machines that would be accused if the runs now starting up elsewhere got through. */
  readonly suspects: Set<string>;
}

interface TrackRecord {
  successes: number;
  failures: number;
  lastEndMs: number;
  /** Absent if the last run failed. */
  lastMatchedAtMs: number | undefined;
}

/** Similar jobs, with their record on each machine. */
type Family = Map<string, TrackRecord>;

/** A job's families, from the narrowest to the widest. */
interface Families {
  readonly cluster: Family;
  readonly program: Family;
  readonly owner: Family;
}

/** A machine on which a family does well, or has yet to get through its start-up. */
interface Witness {
  readonly machine: string;
  readonly fromMs: number;
  readonly untilMs: number;
  readonly isThrough: boolean;
}

/** Failures older than this no longer count against a machine, or a family. */
export const EVIDENCE_LIFETIME_MS = 600_000;
const LONGEST_PAUSE_MS = 1.5 * START_UP_MS;
/** A machine on which more of a family's jobs fail than this is no proof that they are sound. */
const MAX_FAILURES_PER_SUCCESS = 0.1;
/** Older results fade, so that one broken batch does not count for ever. */
const MAX_RESULTS_COUNTED = 200;
/** A streak keeps this many times what an accusation needs, since some failures may be the jobs' own fault. */
const STREAK_MARGIN = 3;
/** From this part of what an accusation needs, a family is tried elsewhere, so that the evidence is there in time. */
const WORTH_EXAMINING = 0.5;
/** So many different programs of one owner are unlikely to be all broken. */
const MANY_PROGRAMS = 3;
const MAX_FAMILIES = 10_000;
const MAX_WITNESSES_TRIED = 20;
/** A family that has failed on more machines than this, and worked on none, is broken itself. */
const MAX_UNCOMPARED_MACHINES = 3;

export class Watchdog {
  /** For each machine, its latest failures since its last success, one for each job or DAG node. */
  private readonly streaks = new Map<string, EndedTrial[]>();
  private readonly familiesOfClusters = new WeakMap<Cluster, Families>();
  /** The most recently used last. */
  private readonly namedFamilies = new Map<string, Family>();
  /** The families of the streaks that are long enough to examine. */
  private watched = new Set<Family>();
  /** For each family, the machines on which it keeps failing while it has been tried nowhere else. */
  private uncompared = new Map<Family, string[]>();

  /** True if a review might now find something new. */
  note(result: EndedTrial, longestStreak: number): boolean {
    const { machine, job, ending, lastedMs } = result;
    if ((ending.kind === "refused" && ending.byChoice) || ending.kind === "stopped") return false;
    const hasSucceeded = lastedMs >= START_UP_MS || !isFailure(ending, job.ad);
    const { cluster, program, owner } = this.familiesOf(job.cluster);
    for (const family of [cluster, program, owner]) enter(family, result, hasSucceeded);
    const isWatched = this.watched.has(cluster) || this.watched.has(program) || this.watched.has(owner);
    if (hasSucceeded) return this.streaks.delete(machine) ? this.watched.size > 0 : isWatched;
    // A job that fails again is no further evidence, unless it never got to run.
    const name = nameOf(job);
    const earlier = (this.streaks.get(machine) ?? []).filter(
      (failure) => ending.kind === "refused" || nameOf(failure.job) !== name,
    );
    this.streaks.set(machine, [...earlier, result].slice(-STREAK_MARGIN * longestStreak));
    return isWatched || earlier.length + 1 >= WORTH_EXAMINING * longestStreak;
  }

  pardon(machine: string): void {
    this.streaks.delete(machine);
  }

  /** The job would show whose fault these machines' failures are, if it ran on any other. */
  uncomparedFor({ cluster }: Job): readonly string[] {
    if (this.uncompared.size === 0) return [];
    const machines = Object.values(this.familiesOf(cluster)).flatMap((family) => this.uncompared.get(family) ?? []);
    return machines.length > MAX_UNCOMPARED_MACHINES ? [] : machines;
  }

  /** Short of an accusation: more than one job has failed there, while their owners' other jobs do well elsewhere. */
  doubts(machine: string, evidence: Evidence): boolean {
    const streak = this.streaks.get(machine) ?? [];
    const isOdd = (failure: EndedTrial): boolean =>
      evidence.witnessesFor(this.familiesOf(failure.job.cluster).owner, failure, streak[0]?.atMs ?? 0).length > 0;
    return streak.length > 1 && streak.filter(isOdd).length > 1;
  }

  evidenceIn(pool: PoolView): Evidence {
    return new Evidence(pool, (cluster) => this.familiesOf(cluster));
  }

  review(longestStreak: number, evidence: Evidence): Findings {
    const findings: Findings = { accusations: [], suspects: new Set() };
    [this.watched, this.uncompared] = [new Set(), new Map()];
    for (const [machine, streak] of this.streaks) {
      if (streak.every(({ atMs }) => evidence.nowMs - atMs > EVIDENCE_LIFETIME_MS)) this.streaks.delete(machine);
      else if (streak.length >= WORTH_EXAMINING * longestStreak)
        this.examine(streak, longestStreak, evidence, findings);
    }
    return findings;
  }

  private examine(streak: readonly EndedTrial[], needed: number, evidence: Evidence, findings: Findings): void {
    const [first, last] = [streak[0], streak.at(-1)];
    if (!first || !last || evidence.hasGotThroughOn(first.machine, first.atMs)) return;
    const { machine } = first;
    const proven: { failure: EndedTrial; witness: Witness }[] = [];
    let pending = 0;
    for (const failure of streak) {
      const family = this.familyToCompare(failure, streak, needed);
      this.watched.add(family);
      const witnesses = evidence.witnessesFor(family, failure, first.atMs);
      if (!witnesses.some(({ isThrough }) => isThrough) && !evidence.failsElsewhere(family, machine)) {
        const machines = getOrAdd(this.uncompared, family, () => []);
        if (machines.at(-1) !== machine) machines.push(machine);
      }
      // A later success may only mean that the job has been mended, or that an outage is over.
      const concurrent = witnesses.filter(({ fromMs }) => fromMs <= last.atMs);
      const witness = concurrent.find(({ isThrough }) => isThrough);
      if (witness) proven.push({ failure, witness });
      else if (concurrent.length > 0) pending++;
    }
    const latest = proven.at(-1);
    if (latest && proven.length >= needed) {
      const { failure, witness } = latest;
      findings.accusations.push({
        machine,
        owners: [...new Set(proven.map(({ failure: { job } }) => job.cluster.owner))],
        evidence:
          `${proven.length} jobs in a row failed at start-up, while similar jobs ran on ${witness.machine}; ` +
          `the last, ${idOf(failure.job)}, ${maskUrls(describe(failure.ending))}`,
      });
    } else if (proven.length + pending >= needed && evidence.nowMs - last.atMs <= LONGEST_PAUSE_MS) {
      findings.suspects.add(machine);
    }
  }

  /** The narrowest family that can have evidence: the wider it is, the less its successes say about this job. */
  private familyToCompare({ job: { cluster } }: EndedTrial, streak: readonly EndedTrial[], needed: number): Family {
    const own = this.familiesOf(cluster);
    if (cluster.jobs.length >= needed) return own.cluster;
    const others = streak.map(({ job }) => this.familiesOf(job.cluster));
    const programs = new Set(others.flatMap(({ owner, program }) => (owner === own.owner ? [program] : [])));
    return programs.size >= MANY_PROGRAMS ? own.owner : own.program;
  }

  private familiesOf(cluster: Cluster): Families {
    return getOrAdd(this.familiesOfClusters, cluster, () => ({
      cluster: new Map(),
      program: this.familyNamed(`${cluster.owner} ${cluster.template.string("Cmd")}`),
      owner: this.familyNamed(cluster.owner),
    }));
  }

  private familyNamed(name: string): Family {
    const family: Family = this.namedFamilies.get(name) ?? new Map();
    const [oldest] = this.namedFamilies.size < MAX_FAMILIES ? [] : this.namedFamilies.keys();
    if (!this.namedFamilies.delete(name) && oldest !== undefined) this.namedFamilies.delete(oldest);
    this.namedFamilies.set(name, family);
    return family;
  }
}

/** How families are doing at one moment. Each part is worked out once, when it is first asked for. */
export class Evidence {
  readonly nowMs: number;
  private running: { byFamily: Map<Family, Trial[]>; lastThroughOn: Map<string, number> } | undefined;
  private readonly standings = new Map<Family, { troubled: Set<string>; witnesses: Witness[] }>();

  constructor(
    private readonly pool: PoolView,
    private readonly familiesOf: (cluster: Cluster) => Families,
  ) {
    this.nowMs = pool.nowMs;
  }

  /** Whether anybody's job has come to the machine since then, and is still running. */
  hasGotThroughOn(machine: string, sinceMs: number): boolean {
    return (this.trials.lastThroughOn.get(machine) ?? Number.NEGATIVE_INFINITY) >= sinceMs;
  }

  failsElsewhere(family: Family, machine: string): boolean {
    const { troubled } = this.standingOf(family);
    return troubled.size > Number(troubled.has(machine));
  }

  /**
   * Some machines where the family has done well since then, and where the failed job could have run as well.
   * There are none if the family fails on more other machines than it does well on.
   */
  witnessesFor(family: Family, { machine, job }: EndedTrial, sinceMs: number): Witness[] {
    const { troubled, witnesses } = this.standingOf(family);
    const troubledOthers = troubled.size - Number(troubled.has(machine));
    if (witnesses.length < troubledOthers) return [];
    const recent = witnesses.filter((witness) => witness.machine !== machine && witness.untilMs >= sinceMs);
    if (troubledOthers > 0 && new Set(recent.map((witness) => witness.machine)).size < troubledOthers) return [];
    return recent.slice(0, MAX_WITNESSES_TRIED).filter((witness) => this.pool.couldRun(job, witness.machine));
  }

  private standingOf(family: Family): { troubled: Set<string>; witnesses: Witness[] } {
    return getOrAdd(this.standings, family, () => {
      const { nowMs } = this;
      const troubled = new Set<string>();
      const witnesses: Witness[] = [];
      for (const [machine, { successes, failures, lastEndMs, lastMatchedAtMs }] of family) {
        if (nowMs - lastEndMs > EVIDENCE_LIFETIME_MS) family.delete(machine);
        else if (lastMatchedAtMs === undefined || failures > MAX_FAILURES_PER_SUCCESS * successes)
          troubled.add(machine);
        else witnesses.push({ machine, fromMs: lastMatchedAtMs, untilMs: lastEndMs, isThrough: true });
      }
      const oldest = new Map<string, Trial>();
      for (const trial of this.trials.byFamily.get(family) ?? [])
        if (trial.lastedMs > (oldest.get(trial.machine)?.lastedMs ?? -1)) oldest.set(trial.machine, trial);
      for (const { machine, matchedAtMs, lastedMs } of oldest.values()) {
        if (troubled.has(machine)) continue;
        witnesses.push({ machine, fromMs: matchedAtMs, untilMs: nowMs, isThrough: lastedMs >= START_UP_MS });
      }
      witnesses.sort((a, b) => Number(b.isThrough) - Number(a.isThrough) || a.fromMs - b.fromMs);
      return { troubled, witnesses };
    });
  }

  private get trials(): NonNullable<Evidence["running"]> {
    if (this.running) return this.running;
    const byFamily = new Map<Family, Trial[]>();
    const lastThroughOn = new Map<string, number>();
    for (const trial of this.pool.trials()) {
      const { machine, job, matchedAtMs, lastedMs } = trial;
      for (const family of Object.values(this.familiesOf(job.cluster)))
        getOrAdd(byFamily, family, () => []).push(trial);
      if (lastedMs >= START_UP_MS)
        lastThroughOn.set(machine, Math.max(matchedAtMs, lastThroughOn.get(machine) ?? matchedAtMs));
    }
    return (this.running = { byFamily, lastThroughOn });
  }
}

function enter(family: Family, { machine, matchedAtMs, atMs }: EndedTrial, hasSucceeded: boolean): void {
  let record = family.get(machine);
  if (!record || atMs - record.lastEndMs > EVIDENCE_LIFETIME_MS) {
    record = { successes: 0, failures: 0, lastEndMs: atMs, lastMatchedAtMs: undefined };
    family.set(machine, record);
  }
  record[hasSucceeded ? "successes" : "failures"]++;
  record.lastEndMs = atMs;
  record.lastMatchedAtMs = hasSucceeded ? matchedAtMs : undefined;
  if (record.successes + record.failures < MAX_RESULTS_COUNTED) return;
  record.successes /= 2;
  record.failures /= 2;
}

/** A DAG node's retries are clusters of their own, but the same job. */
function nameOf(job: Job): string {
  const node = job.ad.string("DAGNodeName");
  return node === undefined ? idOf(job) : `${job.ad.number("DAGManJobId")} ${node} ${job.proc}`;
}

function describe(ending: Ending): string {
  if (ending.kind === "failed") return `was held: ${ending.hold.reason}`;
  if (ending.kind !== "exited") return `was ${ending.kind}: ${ending.reason}`;
  return ending.exit.kind === "code"
    ? `exited with status ${ending.exit.code}`
    : `died of signal ${ending.exit.signal}`;
}
