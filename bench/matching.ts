// Places one job of each of 200 shapes among 5,000 unlike machines, all of them free. The figure is all the CPU time that
// a fresh manager spends from the submit until the last start has gone out, its commits and the machines' pings included.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import type { SlotOffer } from "../src/core/slots/slot.ts";
import { exprField } from "../src/languages/classad/index.ts";
import { Random } from "../src/simulation/random.ts";
import { draftOf } from "./site/drafts.ts";
import { Site, until } from "./site/site.ts";
import type { Bench } from "./support/bench.ts";

/** A nominal time for HTCondor's negotiator. The real one varies by machine, so a fair ratio runs the two in turn. */
const REFERENCE_CPU_SECONDS = 9;
const KNOBS = "NEGOTIATOR_PRE_JOB_RANK = 0\nNEGOTIATOR_POST_JOB_RANK = 0";
const PACKAGES = ["gcc", "python", "root", "cuda"];
const SETTLING_MS = 1000;

const random = new Random(1);
const someSite = () => `site${random.between(0, 19)}`;

function someMachine(index: number) {
  const cpus = 2 ** random.between(0, 6);
  const lacking = random.pick(PACKAGES);
  return {
    name: `m${index}.pool.test`,
    cpus,
    memory: cpus * 2 ** random.between(10, 13),
    disk: random.between(1e6, 1e9),
    arch: random.next() < 0.9 ? "X86_64" : "aarch64",
    site: someSite(),
    generation: random.between(1, 8),
    speed: random.between(1000, 8999),
    software: PACKAGES.filter((name) => name !== lacking).sort(() => random.next() - 0.5),
    shunnedTeam: random.between(0, 9),
  };
}

function someShape(index: number) {
  const needs = random.pick(PACKAGES) ?? "";
  return { memory: 16 + index, team: index % 10, oldest: random.between(1, 6), avoids: someSite(), needs };
}

type Machine = ReturnType<typeof someMachine>;
type Shape = ReturnType<typeof someShape>;

function offerOf(machine: Machine): SlotOffer {
  const resources = { Cpus: machine.cpus, Memory: machine.memory, Disk: machine.disk };
  const ad = {
    MyType: "Machine",
    Name: `slot1@${machine.name}`,
    Machine: machine.name,
    State: "Unclaimed",
    Activity: "Idle",
    SlotID: 1,
    SlotType: "Static",
    SlotWeight: exprField("Cpus"),
    Arch: machine.arch,
    OpSys: "LINUX",
    HasFileTransfer: true,
    ...resources,
    Site: machine.site,
    Generation: machine.generation,
    Speed: machine.speed,
    Software: machine.software.join(","),
    Rank: 0,
    CurrentRank: 0,
    Start: exprField(`TARGET.Team =!= ${machine.shunnedTeam}`),
    Requirements: exprField("START && TARGET.RequestCpus <= Cpus && TARGET.RequestMemory <= Memory"),
  };
  return { id: 1, partitionable: false, resources, assets: {}, rounding: {}, ad };
}

function descriptionOf(shapes: readonly Shape[]): string {
  return `executable = /bin/sleep
    arguments = 3600
    log = jobs.log
    should_transfer_files = YES
    request_memory = $(memory)
    +Team = $(team)
    requirements = TARGET.Generation >= $(oldest) && TARGET.Site != "$(avoids)" && stringListMember("$(needs)", TARGET.Software)
    rank = TARGET.Speed + TARGET.Memory / $(memory)
    queue memory, team, oldest, avoids, needs from (
      ${shapes.map(({ memory, team, oldest, avoids, needs }) => `${memory} ${team} ${oldest} ${avoids} ${needs}`).join("\n")}
    )`;
}

/** Where each job belongs, worked out without ClassAds: in turn, each takes the best of the machines that are left. */
function bestPlaces(shapes: readonly Shape[], machines: readonly Machine[]): (string | undefined)[] {
  const free = new Set(machines);
  return shapes.map(({ memory, team, oldest, avoids, needs }) => {
    const suits = ({ arch, generation, site, software, shunnedTeam }: Machine) =>
      arch === "X86_64" && generation >= oldest && site !== avoids && software.includes(needs) && shunnedTeam !== team;
    const rank = (machine: Machine) => machine.speed + Math.floor(machine.memory / memory);
    const [best] = [...free].filter(suits).sort((a, b) => rank(b) - rank(a) || (a.name < b.name ? -1 : 1));
    if (best) free.delete(best);
    return best?.name;
  });
}

export default async function matching({ sized, folder, figure, note }: Bench): Promise<void> {
  const machines = Array.from({ length: sized(5000) }, (_, index) => someMachine(index));
  const shapes = Array.from({ length: sized(200) }, (_, index) => someShape(index));
  const draft = draftOf(descriptionOf(shapes), "ann");
  const site = new Site(folder, KNOBS);
  try {
    const places = new Map<unknown, string>();
    site.onStart = ({ attributes }, { name }) => places.set(attributes.ProcId, name);
    for (const machine of machines) site.add(machine.name, offerOf(machine));
    await site.joined();
    await sleep(SETTLING_MS);

    const [startMs, cpuBefore] = [performance.now(), site.manager.cpuSeconds];
    await site.submit("ann", draft);
    await until(() => places.size === shapes.length);
    const [seconds, cpuSeconds] = [(performance.now() - startMs) / 1000, site.manager.cpuSeconds - cpuBefore];

    assert.deepEqual(
      shapes.map((_, proc) => places.get(proc)),
      bestPlaces(shapes, machines),
    );
    note(`${shapes.length} shapes of job among ${machines.length} machines, each placed on the best that was left`);
    figure("The manager's CPU time", cpuSeconds, "s", { atMost: REFERENCE_CPU_SECONDS / 15 });
    figure("From the submit to the last start", seconds, "s");
  } finally {
    await site.close();
  }
}
