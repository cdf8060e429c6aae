import { getOrAdd } from "../../base/maps.ts";
import type { Cluster } from "../queue/job.ts";
import type { Ending } from "../queue/outcome.ts";

/** A job that lasts this long has got through its start-up, however it ends. */
export const START_UP_MS = 10_000;

export interface Result {
  readonly machine: string;
  readonly cluster: Cluster;
  readonly proc: number;
  readonly ending: Ending;
  readonly lastedMs: number;
  readonly atMs: number;
}

export interface Accusation {
  readonly machine: string;
  /** Whose jobs the evidence comes from. */
  readonly owners: readonly string[];
  readonly evidence: string;
}

/** A run that has not ended. */
export interface Trial {
  readonly machine: string;
  readonly sinceMs: number;
}

export interface Findings {
  readonly accusations: Accusation[];
  /** Machines that would be accused if the runs now starting up elsewhere got through. */
  readonly suspects: Set<string>;
}

interface TrackRecord {
  successes: number;
  failures: number;
  /** 0 if the last run failed. */
  lastSuccessMs: number;
}

/** Failures older than this no longer accuse a machine. */
const EVIDENCE_LIFETIME_MS = 600_000;
const LONGEST_PAUSE_MS = 1.5 * START_UP_MS;
/** A machine on which more of a cluster's jobs fail than this is no proof that they are sound. */
const MOST_FAILURES_PER_SUCCESS = 0.1;

/** Finds machines that fail job after job at start-up, while jobs of the same clusters get going elsewhere. */
export class Watchdog {
  /** For each machine, its latest failures since its last success, one for each job. */
  private readonly streaks = new Map<string, Result[]>();
  private readonly records = new WeakMap<Cluster, Map<string, TrackRecord>>();

  /** True if the machine's streak has just become long enough to look into. */
  note(result: Result, longestStreak: number): boolean {
    const { machine, cluster, proc, ending, lastedMs, atMs } = result;
    if ((ending.kind === "refused" && ending.byChoice) || ending.kind === "stopped") return false;
    const succeeded =
      lastedMs >= START_UP_MS || (ending.kind === "exited" && ending.exit.kind === "code" && ending.exit.code === 0);
    const byMachine = getOrAdd(this.records, cluster, () => new Map());
    const record = getOrAdd(byMachine, machine, () => ({ successes: 0, failures: 0, lastSuccessMs: 0 }));
    record[succeeded ? "successes" : "failures"]++;
    record.lastSuccessMs = succeeded ? atMs : 0;
    const before = this.streaks.get(machine)?.length;
    // A job that fails again is no further evidence, unless it never got to run.
    const isRepeat = (failure: Result): boolean =>
      failure.cluster === cluster && failure.proc === proc && ending.kind !== "refused";
    const earlier = this.streaks.get(machine)?.filter((failure) => !isRepeat(failure)) ?? [];
    if (succeeded) this.streaks.delete(machine);
    else this.streaks.set(machine, [...earlier, result].slice(-longestStreak));
    return !succeeded && earlier.length + 1 === longestStreak && this.streaks.get(machine)?.length !== before;
  }

  pardon(machine: string): void {
    this.streaks.delete(machine);
  }

  review(longestStreak: number, nowMs: number, trialsOf: (cluster: Cluster) => readonly Trial[]): Findings {
    const findings: Findings = { accusations: [], suspects: new Set() };
    for (const [machine, streak] of this.streaks) {
      const [first, last] = [streak[0], streak.at(-1)];
      if (!first || !last || nowMs - last.atMs > EVIDENCE_LIFETIME_MS) {
        this.streaks.delete(machine);
        continue;
      }
      if (streak.length < longestStreak) continue;
      const clusters = [...new Set(streak.map(({ cluster }) => cluster))];
      const isThrough = ({ sinceMs }: Trial): boolean => nowMs - sinceMs >= START_UP_MS;
      const speaksForIt = (trial: Trial): boolean =>
        trial.machine === machine && trial.sinceMs >= first.atMs && isThrough(trial);
      if (clusters.some((cluster) => trialsOf(cluster).some(speaksForIt))) continue;

      const witnessIf = (counts: (trial: Trial) => boolean): string | undefined => {
        const each = clusters.map((cluster) => {
          const running = new Set(trialsOf(cluster).flatMap((trial) => (counts(trial) ? trial.machine : [])));
          return this.witnesses(cluster, machine, first.atMs, running)[0];
        });
        return each.includes(undefined) ? undefined : each[0];
      };
      const witness = witnessIf(isThrough);
      if (witness !== undefined) {
        const evidence =
          `${streak.length} jobs in a row failed at start-up, while jobs of the same clusters ran on ${witness}; ` +
          `the last, ${last.cluster.id}.${last.proc}, ${describe(last.ending)}`;
        findings.accusations.push({ machine, owners: [...new Set(clusters.map(({ owner }) => owner))], evidence });
      } else if (nowMs - last.atMs <= LONGEST_PAUSE_MS && witnessIf(() => true) !== undefined) {
        findings.suspects.add(machine);
      }
    }
    return findings;
  }

  /** Other machines where the cluster does well. They count only if they are no fewer than those where it does not. */
  private witnesses(cluster: Cluster, accused: string, sinceMs: number, running: ReadonlySet<string>): string[] {
    const records = this.records.get(cluster) ?? new Map<string, TrackRecord>();
    const isTroubled = ({ successes, failures, lastSuccessMs }: TrackRecord): boolean =>
      lastSuccessMs === 0 || failures > MOST_FAILURES_PER_SUCCESS * successes;
    const others = [...new Set([...records.keys(), ...running])].filter((name) => name !== accused);
    const troubled = new Set(
      [...records].flatMap(([name, record]) => (name !== accused && isTroubled(record) ? name : [])),
    );
    const sound = others.filter(
      (name) => !troubled.has(name) && (running.has(name) || (records.get(name)?.lastSuccessMs ?? 0) >= sinceMs),
    );
    return sound.length >= troubled.size ? sound : [];
  }
}

function describe(ending: Ending): string {
  if (ending.kind === "failed") return `was held: ${ending.hold.reason}`;
  if (ending.kind !== "exited") return `was ${ending.kind}: ${ending.reason}`;
  return ending.exit.kind === "code"
    ? `exited with status ${ending.exit.code}`
    : `died of signal ${ending.exit.signal}`;
}
