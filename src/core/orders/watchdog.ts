// A machine is accused when job after job fails there at start-up, while similar jobs get going elsewhere at the same
// time. Each machine has a streak of failures, and each family of similar jobs has a record on each machine. Evidence
// that falls short only makes the machine a suspect. All times are the manager's monotonic ones.
import { getOrAdd } from "../../base/collections.ts";
import { type Cluster, idOf, type Job } from "../queue/job.ts";
import type { Ending } from "../queue/outcome.ts";
import { maskUrls } from "../queue/secrets.ts";
import { isFailure, START_UP_MS } from "../queue/waiting.ts";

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
  readonly queuedAtMs: number;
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
  /** Machines that further runs, there or elsewhere, will either clear or get accused. */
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
/** Jobs of one program, or DAG nodes, are one batch if they come within this time. */
const BATCH_MS = 10_000;
const MAX_PAUSE_MS = 1.5 * START_UP_MS;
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
    const { machine, job, ending } = result;
    if ((ending.kind === "refused" && ending.byChoice) || ending.kind === "stopped") return false;
    const hasSucceeded = hasLasted(result) || !isFailure(ending, job.ad);
    const { cluster, program, owner } = this.familiesOf(job.cluster);
    for (const family of [cluster, program, owner]) enter(family, result, hasSucceeded);
    const isWatched = this.watched.has(cluster) || this.watched.has(program) || this.watched.has(owner);
    if (hasSucceeded) return this.streaks.delete(machine) ? this.watched.size > 0 : isWatched;
    // A job that fails again is no further evidence, unless it never got to run.
    const name = nameOf(job);
    const streak = this.streaks.get(machine) ?? [];
    const repeated = ending.kind === "refused" ? undefined : streak.find((failure) => nameOf(failure.job) === name);
    const earlier = streak.filter((failure) => failure !== repeated);
    const { queuedAtMs } = repeated ?? result;
    this.streaks.set(machine, [...earlier, { ...result, queuedAtMs }].slice(-STREAK_MARGIN * longestStreak));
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

  /** Short of an accusation: more than one job has failed there, while jobs of their batches do well elsewhere. */
  doubts(machine: string, evidence: Evidence): boolean {
    const streak = this.streaks.get(machine) ?? [];
    const isOdd = (failure: EndedTrial): boolean =>
      Object.values(this.familiesOf(failure.job.cluster)).some(
        (family) => this.peersOf(failure, family, streak, evidence).length > 0,
      );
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
    if (!first || !last || evidence.hasGotThroughOn(first.machine, first.matchedAtMs)) return;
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
      const isConcurrent = ({ fromMs }: Witness): boolean => fromMs <= last.atMs;
      const peers = this.peersOf(failure, family, streak, evidence);
      const witness = peers.find((peer) => peer.isThrough && isConcurrent(peer));
      if (witness) proven.push({ failure, witness });
      else if (witnesses.some(isConcurrent)) pending++;
    }
    const latest = proven.at(-1);
    if (latest && proven.length >= needed && !evidence.isStartingOn(machine, first.matchedAtMs)) {
      const { failure, witness } = latest;
      findings.accusations.push({
        machine,
        owners: [...new Set(proven.map(({ failure: { job } }) => job.cluster.owner))],
        evidence:
          `${proven.length} jobs in a row failed at start-up, while similar jobs ran on ${witness.machine}; ` +
          `the last, ${idOf(failure.job)}, ${maskUrls(describe(failure.ending))}`,
      });
    } else if (proven.length + pending >= needed && evidence.nowMs - last.atMs <= MAX_PAUSE_MS) {
      findings.suspects.add(machine);
    }
  }

  /**
   * The witnesses of the failed job's own batch. Jobs that were running before it was submitted may just be its owner's
   * good ones, which have left only this machine free for the broken ones.
   */
  private peersOf(failure: EndedTrial, family: Family, streak: readonly EndedTrial[], evidence: Evidence): Witness[] {
    const { cluster, ad } = failure.job;
    const own = this.familiesOf(cluster);
    const sinceMs = streak[0]?.atMs ?? 0;
    if (family === own.cluster) return evidence.witnessesFor(family, failure, sinceMs);
    const queuedAtMs = Math.min(
      ...streak.filter(({ job }) => job.cluster.owner === cluster.owner).map((other) => other.queuedAtMs),
    );
    const isRelated = family === own.program || ad.has("DAGNodeName");
    return evidence.witnessesFor(family, failure, sinceMs, queuedAtMs - (isRelated ? BATCH_MS : 0));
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
  private running: { byFamily: Map<Family, Trial[]>; byMachine: Map<string, Trial[]> } | undefined;
  private readonly standings = new Map<Family, { troubled: Set<string>; witnesses: Witness[] }>();

  constructor(
    private readonly pool: PoolView,
    private readonly familiesOf: (cluster: Cluster) => Families,
  ) {
    this.nowMs = pool.nowMs;
  }

  /** Whether anybody's job has come to the machine since then, and is still running. */
  hasGotThroughOn(machine: string, sinceMs: number): boolean {
    return this.trialsOn(machine, sinceMs).some(hasLasted);
  }

  /** Whether a job that has come to the machine since then may yet clear it. */
  isStartingOn(machine: string, sinceMs: number): boolean {
    return this.trialsOn(machine, sinceMs).length > 0;
  }

  failsElsewhere(family: Family, machine: string): boolean {
    const { troubled } = this.standingOf(family);
    return troubled.size > Number(troubled.has(machine));
  }

  /**
   * Some machines where the family has done well since then, and where the failed job could have run as well.
   * There are none if the family fails on more other machines than it does well on.
   */
  witnessesFor(
    family: Family,
    { machine, job }: EndedTrial,
    sinceMs: number,
    matchedSinceMs = Number.NEGATIVE_INFINITY,
  ): Witness[] {
    const { troubled, witnesses } = this.standingOf(family);
    const troubledOthers = troubled.size - Number(troubled.has(machine));
    if (witnesses.length < troubledOthers) return [];
    const recent = witnesses.filter((witness) => witness.machine !== machine && witness.untilMs >= sinceMs);
    if (troubledOthers > 0 && new Set(recent.map((witness) => witness.machine)).size < troubledOthers) return [];
    return recent
      .filter(({ fromMs }) => fromMs >= matchedSinceMs)
      .slice(0, MAX_WITNESSES_TRIED)
      .filter((witness) => this.pool.couldRun(job, witness.machine));
  }

  private trialsOn(machine: string, sinceMs: number): Trial[] {
    return this.trials.byMachine.get(machine)?.filter(({ matchedAtMs }) => matchedAtMs >= sinceMs) ?? [];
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
      // Of a machine's runs, the last to get through says most, and the oldest of the others will be the next.
      const [through, starting] = [new Map<string, Witness>(), new Map<string, Witness>()];
      for (const trial of this.trials.byFamily.get(family) ?? []) {
        const { machine, matchedAtMs: fromMs } = trial;
        const isThrough = hasLasted(trial);
        const chosen = isThrough ? through : starting;
        const other = chosen.get(machine);
        if (troubled.has(machine) || (other && (isThrough ? other.fromMs > fromMs : other.fromMs < fromMs))) continue;
        chosen.set(machine, { machine, fromMs, untilMs: nowMs, isThrough });
      }
      witnesses.push(...through.values(), ...starting.values());
      witnesses.sort((a, b) => Number(b.isThrough) - Number(a.isThrough) || a.fromMs - b.fromMs);
      return { troubled, witnesses };
    });
  }

  private get trials(): NonNullable<Evidence["running"]> {
    if (this.running) return this.running;
    const byFamily = new Map<Family, Trial[]>();
    const byMachine = new Map<string, Trial[]>();
    for (const trial of this.pool.trials()) {
      for (const family of Object.values(this.familiesOf(trial.job.cluster)))
        getOrAdd(byFamily, family, () => []).push(trial);
      getOrAdd(byMachine, trial.machine, () => []).push(trial);
    }
    return (this.running = { byFamily, byMachine });
  }
}

function hasLasted({ lastedMs }: Trial): boolean {
  return lastedMs >= START_UP_MS;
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
