// The machines and jobs of the large pool. Any 50 of the jobs fill a machine's memory, and leave scraps that suit no job.
import { offersOf } from "../../src/core/slots/advertise.ts";
import type { SlotOffer } from "../../src/core/slots/slot.ts";
import { configFromText } from "../../src/languages/config/index.ts";
import type { ClusterDraft } from "../../src/languages/submit/index.ts";
import { draftOf } from "./drafts.ts";

export const JOBS_PER_MACHINE = 50;
export const JOBS_PER_CLUSTER = 500;

/** A machine rounds every request up to this. */
const CLAIM_MIB = 2560;
const MEMORY_MIB = JOBS_PER_MACHINE * CLAIM_MIB + 1000;
const MEMORY_SIZES = 50;
const GENERATIONS = 4;

/** As the real agent describes a machine with the default policy. */
const [USUAL] = offersOf(
  configFromText(`NUM_CPUS = 64\nMEMORY = ${MEMORY_MIB}\nUID_DOMAIN = pool.test`, { subsystem: "STARTD" }),
  2 ** 30,
);

/** Its name, address and free disk are its own. */
export function machineOf(index: number): [name: string, offer: SlotOffer] {
  if (!USUAL) throw new Error("a machine has one slot by default");
  const name = `node${index}.pool.test`;
  const disk = 2 ** 30 + index;
  const ad = {
    ...USUAL.ad,
    Name: `slot1@${name}`,
    Machine: name,
    MyAddress: `<10.0.${index >> 8}.${index & 255}:0?alias=${name}>`,
    FileSystemDomain: name,
    Disk: disk,
    TotalDisk: disk,
    TotalSlotDisk: disk,
    Generation: GENERATIONS + (index % 3),
  };
  return [name, { ...USUAL, resources: { ...USUAL.resources, Disk: disk }, ad }];
}

export function accountOf(user: number): string {
  return `user${user}`;
}

function descriptionOf(user: number, count: number): string {
  return `executable = analyse.sh
    arguments = --sample $(Process) --seed 20$(Process)
    output = out/analyse.$(Process).out
    error = out/analyse.$(Process).err
    log = analyse.log
    should_transfer_files = YES
    request_memory = ${CLAIM_MIB - (user % MEMORY_SIZES)}
    request_disk = 1 GB
    requirements = TARGET.Generation > ${Math.floor(user / MEMORY_SIZES) % GENERATIONS}
    queue ${count}`;
}

/** What differs between the jobs of a cluster is the same for every user. */
const { jobs: JOBS } = draftOf(descriptionOf(0, JOBS_PER_CLUSTER), accountOf(0));

/** The users have 200 shapes of job between them. */
export function clusterOf(user: number, count = JOBS_PER_CLUSTER): Omit<ClusterDraft, "id"> {
  return { template: draftOf(descriptionOf(user, 2), accountOf(user)).template, jobs: JOBS.slice(0, count) };
}
