import type { Account, Capacity, Figures, Queued, Report, Result } from "../../simulation/scenario/report.ts";
import { hoursText, percentText, timeText } from "./units.ts";

/** A table of the report, for the terminal and the page alike. */
export interface Sheet {
  readonly title: string;
  readonly headings: readonly string[];
  /** How many columns hold names. The rest hold figures. */
  readonly nameColumns: number;
  readonly rows: readonly (readonly string[])[];
}

type Measures<Row> = Readonly<Record<string, (row: Row) => string | number>>;

const wait =
  (which: keyof NonNullable<Figures["waitSeconds"]>) =>
  ({ waitSeconds }: Figures): string =>
    waitSeconds ? timeText(waitSeconds[which]) : "-";

const LOSSES: Measures<Figures> = {
  Preempted: ({ preemptions }) => preemptions,
  Evicted: ({ evictions }) => evictions,
  "Lost core-h": ({ lostCoreSeconds }) => hoursText(lostCoreSeconds),
};

const POOL: Measures<Result["pool"]> = {
  Cores: ({ cores }) => cores,
  Utilisation: ({ utilisation }) => percentText(utilisation),
  "Jobs submitted": ({ submitted }) => submitted,
  "Jobs completed": ({ completed }) => completed,
  "Running at the end": ({ running }) => running,
  "Idle at the end": ({ idle }) => idle,
  "Held at the end": ({ held }) => held,
  "Mean wait": wait("mean"),
  "Median wait": wait("median"),
  "95% wait at most": wait("p95"),
  "Longest wait": wait("longest"),
  Preemptions: ({ preemptions }) => preemptions,
  "Other evictions": ({ evictions }) => evictions,
  "Core-hours used": ({ coreSeconds }) => hoursText(coreSeconds),
  "Core-hours lost": ({ lostCoreSeconds }) => hoursText(lostCoreSeconds),
};

const SHARE: Measures<Figures> = { Share: ({ share }) => percentText(share), Done: ({ completed }) => completed };
const WAITS: Measures<Figures> = { "Mean wait": wait("mean"), Longest: wait("longest") };
const USERS: Measures<Figures & Queued> = {
  ...SHARE,
  Idle: ({ idle }) => idle,
  Held: ({ held }) => held,
  ...WAITS,
  ...LOSSES,
};

const MACHINES: Measures<Figures & Capacity> = {
  Cores: ({ cores }) => cores,
  Utilisation: ({ utilisation }) => percentText(utilisation),
  Done: ({ completed }) => completed,
  ...LOSSES,
};

const ACCOUNTS: Measures<Account> = {
  Priority: ({ effectivePriority }) => effectivePriority.toFixed(1),
  Factor: ({ factor }) => factor,
  "In use": ({ weightInUse }) => weightInUse,
};

export function describeRun({ seconds, seed, tickSeconds }: Report): string {
  return `${timeText(seconds)} simulated, with seed ${seed} and a tick of ${timeText(tickSeconds)}`;
}

export function poolSheet({ results }: Report): Sheet {
  return {
    title: "Pool",
    headings: ["Pool", ...results.map(({ name }) => (results.length > 1 ? name : ""))],
    nameColumns: 1,
    rows: Object.entries(POOL).map(([label, measure]) => [label, ...results.map(({ pool }) => String(measure(pool)))]),
  };
}

/** Those that would say nothing are left out. */
export function detailSheets({ results }: Report): Sheet[] {
  const hasSeveralNegotiators = results.some(
    ({ accounts }) => new Set(accounts.map((each) => each.negotiator)).size > 1,
  );
  const accountsOf = ({ accounts }: Result): Account[] =>
    accounts.map((each) => (hasSeveralNegotiators ? { ...each, name: `${each.name} (${each.negotiator})` } : each));
  return [
    sideBySide("Users", "User", results, ({ users }) => users, USERS),
    sideBySide("Accounting groups", "Group", results, ({ groups }) => groups, { ...SHARE, ...WAITS, ...LOSSES }),
    sideBySide("Machines", "Machines", results, ({ machines }) => (machines.length > 1 ? machines : []), MACHINES),
    sideBySide("The negotiators' accounts at the end", "Account at the end", results, accountsOf, ACCOUNTS),
  ].filter(({ rows }) => rows.length > 0);
}

/** For each name, a row under each configuration. */
function sideBySide<Row extends { readonly name: string }>(
  title: string,
  subject: string,
  results: readonly Result[],
  rowsOf: (result: Result) => readonly Row[],
  measures: Measures<Row>,
): Sheet {
  const labels = results.length > 1 ? [subject, "Config"] : [subject];
  const tables = results.map((result) => ({
    config: result.name,
    byName: new Map(rowsOf(result).map((row) => [row.name, row])),
  }));
  const names = new Set(tables.flatMap(({ byName }) => [...byName.keys()]));
  const rows = [...names].flatMap((name) =>
    tables.map(({ config, byName }, index) => {
      const row = byName.get(name);
      const figures = Object.values(measures).map((measure) => (row ? String(measure(row)) : "-"));
      return [...[index === 0 ? name : "", config].slice(0, labels.length), ...figures];
    }),
  );
  return { title, headings: [...labels, ...Object.keys(measures)], nameColumns: labels.length, rows };
}
