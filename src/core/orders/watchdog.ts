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

interface TrackRecord {
  successes: number;
  failures: number;
  /** 0 if the last run failed. */
  lastSuccessMs: number;
}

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
    if (ending.kind === "refused" || ending.kind === "stopped") return false;
    const succeeded =
      lastedMs >= START_UP_MS || (ending.kind === "exited" && ending.exit.kind === "code" && ending.exit.code === 0);
    const byMachine = getOrAdd(this.records, cluster, () => new Map());
    const record = getOrAdd(byMachine, machine, () => ({ successes: 0, failures: 0, lastSuccessMs: 0 }));
    record[succeeded ? "successes" : "failures"]++;
    record.lastSuccessMs = succeeded ? atMs : 0;
    const before = this.streaks.get(machine)?.length;
    const earlier =
      this.streaks.get(machine)?.filter((failure) => failure.cluster !== cluster || failure.proc !== proc) ?? [];
    if (succeeded) this.streaks.delete(machine);
    else this.streaks.set(machine, [...earlier, result].slice(-longestStreak));
    return !succeeded && earlier.length + 1 === longestStreak && this.streaks.get(machine)?.length !== before;
  }

  pardon(machine: string): void {
    this.streaks.delete(machine);
  }

  /** `runningOn` gives the machines where jobs of a cluster are now past their start-up. */
  accusations(
    longestStreak: number,
    sinceMs: number,
    runningOn: (cluster: Cluster) => ReadonlySet<string>,
  ): Accusation[] {
    const accusations: Accusation[] = [];
    for (const [machine, streak] of this.streaks) {
      const [first, last] = [streak[0], streak.at(-1)];
      if (!first || !last || last.atMs < sinceMs) this.streaks.delete(machine);
      if (!first || !last || last.atMs < sinceMs || streak.length < longestStreak) continue;
      const clusters = [...new Set(streak.map(({ cluster }) => cluster))];
      const witnesses = clusters.map((cluster) => this.witnesses(cluster, machine, first.atMs, runningOn(cluster)));
      if (witnesses.some((names) => names.length === 0)) continue;
      const evidence =
        `${streak.length} jobs in a row failed at start-up, while jobs of the same clusters ran on ${witnesses[0]?.[0]}; ` +
        `the last, ${last.cluster.id}.${last.proc}, ${describe(last.ending)}`;
      accusations.push({ machine, owners: [...new Set(clusters.map(({ owner }) => owner))], evidence });
    }
    return accusations;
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
    return sound.length >= troubled.size && !running.has(accused) ? sound : [];
  }
}

function describe(ending: Ending): string {
  if (ending.kind === "failed") return `was held: ${ending.hold.reason}`;
  if (ending.kind !== "exited") return `was lost: ${ending.reason}`;
  return ending.exit.kind === "code"
    ? `exited with status ${ending.exit.code}`
    : `died of signal ${ending.exit.signal}`;
}
