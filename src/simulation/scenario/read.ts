import { nearestName } from "../../base/names.ts";
import { type Path, ScenarioDocument } from "./document.ts";
import { readOrders } from "./read-orders.ts";
import type { Arrival, MachineKind, Scenario, User, Variant } from "./scenario.ts";
import { MAX_JOBS, MAX_MACHINES, type ScenarioFile, scenarioFile } from "./schema.ts";

const MEMORY_PER_CORE_MIB = 4096;
const DISK_PER_CORE_KIB = 100 * 2 ** 20;
const USUAL_TICKS = 3000;
/** Each divides a minute, so that round times stay as they are. */
const USUAL_TICK_SECONDS = [1, 2, 5, 10, 30];
const MAX_TICKS = 10_000_000;

/** Reads the text of a scenario file. A mistake is thrown as a `UserError` with its line. */
export function readScenario(text: string, file: string): Scenario {
  const document = new ScenarioDocument(text, file);
  const written = document.validated(scenarioFile);
  const machines = machinesOf(document, written);
  const users = usersOf(document, written);
  return {
    title: written.title ?? file.slice(file.lastIndexOf("/") + 1),
    seconds: written.duration,
    tickSeconds: tickOf(document, written),
    seed: written.seed,
    config: document.passage(["config"], written.config),
    variants: variantsOf(document, written),
    machines,
    users: [...users.values()],
    arrivals: arrivalsOf(document, written, users),
    orders: readOrders(document, written, machines),
  };
}

function tickOf(document: ScenarioDocument, { tick, duration }: ScenarioFile): number {
  if (tick === undefined) return USUAL_TICK_SECONDS.find((seconds) => duration / seconds <= USUAL_TICKS) ?? 60;
  if (duration / tick <= MAX_TICKS) return tick;
  throw document.mistake(["tick"], `this makes more than ${MAX_TICKS} ticks`, "lengthen it, or leave it out");
}

function variantsOf(document: ScenarioDocument, { compare }: ScenarioFile): Variant[] {
  const configs = compare?.size ? [...compare] : ([["default", null]] as const);
  return configs.map(([name, text]) => ({ name, config: document.passage(["compare", name], text ?? "") }));
}

function machinesOf(document: ScenarioDocument, { machines }: ScenarioFile): MachineKind[] {
  const taken = new Set<string>();
  const take = (path: Path, name: string): void => {
    if (taken.has(name.toLowerCase()))
      throw document.mistake(path, `the name ${name} is taken`, "give each entry and each host a name of its own");
    taken.add(name.toLowerCase());
  };
  let total = 0;
  return machines.map(({ name, count, hosts: listed, cpus, memory, disk, gpus, attributes, config }, index) => {
    const path = ["machines", index];
    if (count && listed)
      throw document.mistake(path, "these machines have both count and hosts", "keep one of the two");
    const hosts = listed ?? (count ? Array.from({ length: count }, (_, place) => `${name}${place + 1}`) : [name]);
    total += hosts.length;
    if (total > MAX_MACHINES)
      throw document.mistake(path, `this makes more than ${MAX_MACHINES} machines`, "simulate a part of the pool");
    for (const each of hosts.includes(name) ? hosts : [name, ...hosts]) take(path, each);
    return {
      name,
      hosts,
      cpus,
      gpus,
      memoryMiB: memory ?? cpus * MEMORY_PER_CORE_MIB,
      diskKiB: disk ?? cpus * DISK_PER_CORE_KIB,
      attributes: Object.fromEntries(attributes ?? []),
      config: document.passage([...path, "config"], config),
    };
  });
}

/** Without a list of users, they are those whom the arrivals name. */
function usersOf(document: ScenarioDocument, { users, arrivals }: ScenarioFile): Map<string, User> {
  const plain = (name: string): User => ({ name, isNice: false, account: {}, at: { file: document.file } });
  if (!users) return new Map(arrivals.map(({ user }) => [user, plain(user)]));
  return new Map(
    [...users].map(([name, { group, nice, ...account }]) => [
      name,
      { name, group, isNice: nice, account, at: document.positionOf(["users", name]) },
    ]),
  );
}

function arrivalsOf(document: ScenarioDocument, file: ScenarioFile, users: ReadonlyMap<string, User>): Arrival[] {
  let expectedJobs = 0;
  return file.arrivals.map((written, index) => {
    const path = ["arrivals", index];
    const user = users.get(written.user);
    if (!user) {
      const nearest = nearestName(written.user, users.keys());
      const cure = nearest ? `did you mean ${nearest}?` : `add "${written.user}:" under users`;
      throw document.mistake([...path, "user"], `${written.user} is not among the users`, cure);
    }
    const times = timesOf(document, path, written, file.duration);
    expectedJobs += written.count * Math.max(1, (times.untilSeconds - times.fromSeconds) / times.gap.seconds);
    if (expectedJobs > MAX_JOBS)
      throw document.mistake(path, `this makes more than ${MAX_JOBS} jobs`, "lower the counts, rates or duration");
    return {
      user,
      ...times,
      jobsEach: written.count,
      runTime: written.runs_for,
      stopsInSeconds: written.stops_in,
      usesMemoryMiB: written.uses_memory ?? 0,
      commands: commandsOf(written, user),
      attributes: Object.fromEntries(written.attributes ?? []),
      submit: document.passage([...path, "submit"], written.submit),
    };
  });
}

function timesOf(
  document: ScenarioDocument,
  path: Path,
  { at, every, rate, until }: ScenarioFile["arrivals"][number],
  duration: number,
): Pick<Arrival, "fromSeconds" | "untilSeconds" | "gap"> {
  const refuse = (key: string, problem: string, cure: string): never => {
    throw document.mistake([...path, key], problem, cure);
  };
  if (every && rate) refuse("rate", "this arrival has both every and rate", "keep one of the two");
  if (at >= duration) refuse("at", "these jobs would come after the end", "make at earlier, or duration longer");
  if (until !== undefined && !every && !rate)
    refuse("until", "until ends a series, but this is one submission", "add every or rate");
  if (until !== undefined && until <= at) refuse("until", "until is not after at", "count both from the start");
  return {
    fromSeconds: at,
    untilSeconds: Math.min(until ?? duration, duration),
    gap: rate ? { kind: "random", seconds: rate } : { kind: "fixed", seconds: every ?? Number.POSITIVE_INFINITY },
  };
}

function commandsOf({ cpus, memory, disk, gpus }: ScenarioFile["arrivals"][number], user: User): string[] {
  const commands = {
    request_cpus: cpus,
    request_memory: memory,
    request_disk: disk,
    request_gpus: gpus,
    accounting_group: user.group,
    nice_user: user.isNice,
  };
  return Object.entries(commands).flatMap(([command, value]) => (value ? `${command} = ${value}` : []));
}
