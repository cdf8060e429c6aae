// Faults for a pool that has hosts. Half of them strike between two changes that a process makes to files.
import type { Volume } from "./file-system.ts";
import { type HostProcess, USER } from "./host.ts";
import type { Hosts, Machine } from "./hosts.ts";
import { RESULTS, WORK } from "./jobs.ts";

/** Nothing fills a disk at once, or frees it faster than the agent's slowest look. */
const SHORT_MS = { before: 20, after: 1100 };
const STEPS_MS = [3000, 3_600_000, 86_400_000];

/** `victim` is the process that is about to change a file, if one is. Each fault arranges for its own end. */
type Inject = (hosts: Hosts, victim?: HostProcess) => void;

export const HOST_FAULTS = {
  crash(hosts, victim) {
    const { pool, random } = hosts;
    const role = roleFor(hosts, victim);
    pool.crash(role);
    pool.clock.after(random.between(5, 800), () => pool.start(role));
  },
  freeze(hosts, victim) {
    const role = roleFor(hosts, victim);
    const seconds = lastingMs(hosts) / 1000;
    hosts.pool.freeze(role, seconds);
    hosts.results.wentUnwatched(role);
  },
  cutLinks(hosts, victim) {
    hosts.pool.network.cut(roleFor(hosts, victim));
  },
  isolate(hosts, victim) {
    const { network, clock } = hosts.pool;
    const role = roleFor(hosts, victim);
    network.isolate(role);
    clock.after(lastingMs(hosts), () => network.rejoin(role));
  },
  failCommit({ pool }) {
    pool.failsNextCommit = true;
  },
  stepClock(hosts, victim) {
    const { pool, random } = hosts;
    pool.stepClock(roleFor(hosts, victim), (random.pick(STEPS_MS) ?? 0) * (random.pick([1, -1]) ?? 1));
  },
  killHelper(hosts, victim) {
    const helpers = hosts.all.flatMap(({ helpers }) => [...helpers]);
    (victim && helpers.includes(victim) ? victim : hosts.random.pick(helpers))?.kill();
  },
  killShim(hosts, victim) {
    hosts.random.pick([...(machineFor(hosts, victim)?.shims.living ?? [])])?.kill();
  },
  killForkServer(hosts, victim) {
    machineFor(hosts, victim)?.shims.killServer();
  },
  rebootMachine(hosts, victim) {
    const { pool, random } = hosts;
    const machine = machineFor(hosts, victim);
    const name = machine?.host.name ?? "";
    pool.crash(name);
    for (const shim of machine?.shims.living ?? []) shim.kill();
    pool.clock.after(random.between(5, 2000), () => pool.start(name));
  },
  reinstallMachine(hosts, victim) {
    const { pool, random, results } = hosts;
    const name = machineFor(hosts, victim)?.host.name ?? "";
    pool.crash(name);
    hosts.install(name);
    results.putAtRisk(name)();
    pool.clock.after(random.between(5, 2000), () => pool.start(name));
  },
  fillUsersDisk(hosts) {
    fill(hosts, hosts.random.pick([hosts.home, hosts.home, hosts.spool]) ?? hosts.home, () => {});
  },
  fillMachinesDisk(hosts, victim) {
    const machine = machineFor(hosts, victim);
    const volume = hosts.random.pick([machine?.execute, machine?.spool]);
    if (machine && volume) fill(hosts, volume, hosts.results.putAtRisk(machine.host.name));
  },
  removeUsersFolder(hosts) {
    const { access, random, results } = hosts;
    const folder = random.pick([WORK, RESULTS]) ?? WORK;
    if (!access.files.find(folder)) return;
    results.userRemoves(folder);
    if (random.next() < 0.5) access.files.removeTree(folder);
    else access.files.rename(folder, `/home/moved-${access.newPid()}`);
    if (random.next() < 0.5) hosts.refurnish();
  },
  removeStaged({ access, random }) {
    const staged = [...access.files.get("/home").walk("/home")].filter(([path]) => /\/\.kuntur-[^/]*$/.test(path));
    for (const [path] of staged) if (random.next() < 0.7) access.files.removeTree(path);
  },
  /** A running job's, or one that is kept. */
  removeSandbox(hosts, victim) {
    const host = machineFor(hosts, victim)?.host;
    const folders = [...(host?.files.get("/execute").walk("/execute") ?? [])];
    const [path] = hosts.random.pick(folders.filter(([path]) => /\/(run_|\.kuntur-kept\/)[^/.]*$/.test(path))) ?? [];
    if (!host || !path) return;
    host.files.removeTree(path);
    hosts.results.putAtRisk(host.name)();
  },
  removeRecords(hosts, victim) {
    const host = machineFor(hosts, victim)?.host;
    host?.files.removeTree("/spool/runs");
    // If the agent dies too, nobody knows of these jobs until their leases end, so they may overbook the machine.
    hosts.pool.computers.get(host?.name ?? "")?.processes.clear();
    hosts.results.putAtRisk(host?.name ?? "")();
  },
  /** No fault, but it meets faults in the same way. */
  actOnJob(hosts) {
    const { pool, random, results } = hosts;
    const action = random.pick(["hold", "vacate", "remove", "remove"] as const) ?? "hold";
    const target = { cluster: 1, proc: random.between(0, 1) };
    hosts.trace(`  ${action} 1.${target.proc}`);
    const request = { kind: "actOnJobs" as const, action, selection: { targets: [target] }, reason: "chance" };
    pool.track(pool.ask(USER.name, request).then(results.putAtRisk(`1.${target.proc}`)));
  },
} satisfies Record<string, Inject>;

export type HostFault = keyof typeof HOST_FAULTS;

export function inject(hosts: Hosts, fault: HostFault, victim?: HostProcess): void {
  hosts.trace(`fault: ${fault}${victim ? ` amid process ${victim.pid} of ${victim.host.name}` : ""}`);
  const strike: Inject = HOST_FAULTS[fault];
  strike(hosts, victim);
}

function roleFor(hosts: Hosts, victim: HostProcess | undefined): string {
  const { pool, random } = hosts;
  const role = (random.next() < 0.6 ? victim?.host.name : undefined) ?? random.pick(pool.roles) ?? "manager";
  hosts.trace(`  at ${role}`);
  return role;
}

function machineFor(hosts: Hosts, victim: HostProcess | undefined): Machine | undefined {
  const machine = hosts.machines.get(victim?.host.name ?? "") ?? hosts.random.pick([...hosts.machines.values()]);
  hosts.trace(`  at ${machine?.host.name}`);
  return machine;
}

/** Now and then longer than a short lease. */
function lastingMs({ random }: Hosts): number {
  return random.next() < 0.1 ? random.between(20_000, 35_000) : random.between(1, 2000);
}

function fill({ pool: { clock }, random }: Hosts, volume: Volume, healed: () => void): void {
  if (volume.isShort) return healed();
  const fullMs = SHORT_MS.before + random.between(1, 1500);
  volume.isShort = true;
  clock.after(SHORT_MS.before, () => (volume.isFull = true));
  clock.after(fullMs, () => (volume.isFull = false));
  clock.after(fullMs + SHORT_MS.after, () => {
    volume.isShort = false;
    healed();
  });
}
