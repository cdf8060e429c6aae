/**
 * What can befall a site. A fault has a `target` among the hosts, and a `strike` that returns once the harm is done.
 * That gives a function that lets the fault last until it is seen to bite, and then takes away its cause.
 */
import { setTimeout as sleep } from "node:timers/promises";
import { eventually, readOrEmpty, signal } from "../support/hosts.ts";
import { isAlive } from "../support/pool.ts";

/** The troubles of the managers, the database and the access points. */
export function centralFaults(site, random) {
  const leader = () => site.answering().then(() => eventually(() => site.leader(), "a leader"));
  const standby = async () => otherManager(await leader());
  const otherManager = (host) => site.managers.find((other) => other !== host);
  const database = () => site.answering().then(() => site.database);
  const accessPoint = () => random.pick(site.accessPoints);

  const aWhile = () => sleep(random.between(1500, 4000));
  const beyondLeaderLease = () => sleep(8000);
  const takeover = async (host) => {
    await eventually(async () => (await site.leader()) === otherManager(host), "a takeover");
    await site.answering();
  };
  const outputWaits = (host) =>
    eventually(async () => {
      const run = site.runs().find((candidate) => candidate.accessPoint === host);
      return run && (await host.run(["why", run.job])).stdout.includes("No space left");
    }, "output to wait for room");

  return [
    { name: "kill the leader", target: leader, strike: kill("manager") },
    { name: "kill the standby", target: standby, strike: kill("manager") },
    { name: "kill the leader's supervisor", target: leader, strike: kill("master") },
    { name: "crash the leader's host", target: leader, strike: crash(takeover) },
    { name: "freeze the leader", target: leader, strike: freeze("manager", takeover) },
    { name: "cut off the leader", target: leader, strike: cut(() => [], takeover) },
    { name: "cut the leader from PostgreSQL", target: leader, strike: cut(() => [site.database], takeover) },
    { name: "kill PostgreSQL", target: database, strike: () => killPostgres(site, aWhile) },
    { name: "freeze PostgreSQL", target: database, strike: () => freezePostgres(site, beyondLeaderLease) },
    { name: "fill PostgreSQL's disk", target: database, strike: () => fillPostgres(site, aWhile) },
    { name: "kill an access point", target: accessPoint, strike: kill("access") },
    { name: "kill an access point's helpers", target: accessPoint, strike: killHelpers },
    { name: "freeze an access point", target: accessPoint, strike: freeze("access", aWhile) },
    { name: "cut off an access point", target: accessPoint, strike: cut(() => [], aWhile) },
    { name: "fill a user's disk", target: accessPoint, strike: fill("results", outputWaits) },
  ];
}

export function machineFaults(site, random) {
  const machine = () => random.pick(site.machines);
  const aWhile = () => sleep(random.between(1500, 4000));
  const complaint = (words) => (host) =>
    eventually(async () => (await site.accessPoints[0].run(["why", host.name])).stdout.includes(words), words);

  return [
    { name: "kill an agent", target: machine, strike: kill("agent") },
    { name: "kill an agent's supervisor", target: machine, strike: kill("master") },
    { name: "kill an agent's helpers", target: machine, strike: killHelpers },
    { name: "crash a machine", target: machine, strike: crash(aWhile) },
    { name: "freeze an agent", target: machine, strike: freeze("agent", aWhile) },
    { name: "cut off a machine", target: machine, strike: cut(() => [], aWhile) },
    { name: "freeze a supervisor", target: machine, strike: freeze("master", aWhile) },
    { name: "cut a machine from the access points", target: machine, strike: cut(() => site.accessPoints, aWhile) },
    { name: "fill a scratch disk", target: machine, strike: fill("scratch", complaint("short of scratch disk")) },
    { name: "fill an agent's spool", target: machine, strike: fill("spool", complaint("free in SPOOL")) },
  ];
}

/** Two machines fall silent until their runs are given up, and return with results that no longer count. */
export function lapses({ managers, machines }, random) {
  const frozen = random.pick(machines);
  const cutOff = random.pick(machines.filter((machine) => machine !== frozen));
  const timesGivenUp = ({ name }) =>
    managers.flatMap(({ folder }) => readOrEmpty(`${folder}/log/CollectorLog`).split(`nothing was heard from ${name}`))
      .length;
  const beyondLease = (host) => {
    const before = timesGivenUp(host);
    return eventually(() => timesGivenUp(host) > before, "the end of a lease");
  };
  return [
    { name: "freeze an agent beyond the lease", target: () => frozen, strike: freeze("agent", beyondLease) },
    { name: "cut off a machine beyond the lease", target: () => cutOff, strike: cut(() => [], beyondLease) },
  ];
}

const livePid = (host, role) => eventually(() => host.pidOf(role), `the ${role} of ${host.name}`);

/** A role comes back by itself, and a supervisor as a service manager would bring it back. */
const kill = (role) => async (host) => {
  const pid = await livePid(host, role);
  process.kill(pid, "SIGKILL");
  return async () => {
    await eventually(() => !isAlive(pid), `the end of the ${role}`);
    await (role === "master" ? host.startMaster() : livePid(host, role));
  };
};

async function killHelpers(host) {
  const helpers = () => host.pids(/user-helper/);
  await eventually(() => helpers().length > 0, "a helper");
  const pids = helpers();
  signal(pids, "SIGKILL");
  return () => eventually(() => !pids.some(isAlive), "the end of the helpers");
}

const crash = (lasting) => async (host) => {
  const powerOn = await host.crash();
  return async () => {
    await lasting(host);
    await powerOn();
  };
};

const freeze = (role, lasting) => async (host) => {
  const pid = await livePid(host, role);
  process.kill(pid, "SIGSTOP");
  return async () => {
    await eventually(() => isFrozen(pid), `the ${role} to stand still`);
    await lasting(host);
    signal([pid], "SIGCONT");
  };
};

const cut = (others, lasting) => (host) => {
  const { droppedPackets, mend } = host.cut(others());
  return async () => {
    await eventually(droppedPackets, "a packet to be dropped");
    await lasting(host);
    mend();
  };
};

const fill = (disk, lasting) => (host) => {
  const makeRoom = host[disk].fill();
  return async () => {
    await lasting(host);
    makeRoom();
  };
};

async function killPostgres({ postgres }, lasting) {
  await postgres.kill();
  return async () => {
    await lasting();
    await postgres.start();
  };
}

function freezePostgres({ postgres }, lasting) {
  const pids = postgres.signal("SIGSTOP");
  return async () => {
    await eventually(() => pids.filter(isAlive).every(isFrozen), "PostgreSQL to stand still");
    await lasting();
    postgres.signal("SIGCONT");
  };
}

/** A server that cannot write its log gives up, and has to be started again. */
function fillPostgres({ postgres, databaseDisk }, lasting) {
  postgres.log = "";
  const makeRoom = databaseDisk.fill();
  return async () => {
    await eventually(() => postgres.log.includes("No space left"), "PostgreSQL to run out of room");
    await lasting();
    makeRoom();
    if (!postgres.log.includes("PANIC")) return;
    await postgres.kill();
    await postgres.start();
  };
}

function isFrozen(pid) {
  return readOrEmpty(`/proc/${pid}/stat`).includes(") T ");
}
