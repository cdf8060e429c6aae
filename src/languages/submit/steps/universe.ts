import { type Job, type Setting, siteSetting } from "../job.ts";
import { badValue, choiceOf, integerOf, unquoted } from "../values.ts";

export const UNIVERSE = { vanilla: 5, scheduler: 7, grid: 9, java: 10, parallel: 11, local: 12, vm: 13 } as const;

/** Docker and container jobs are vanilla jobs with an image. */
const UNIVERSE_WORDS = { ...UNIVERSE, docker: UNIVERSE.vanilla, container: UNIVERSE.vanilla };
const GRID_TYPES = /^(condor|batch|arc|ec2|gce|azure|pbs|lsf|sge|slurm|nqs|blah|\$\$\(.*)(\s|$)/i;

export function isIn(job: Job, universe: keyof typeof UNIVERSE): boolean {
  return job.get("JobUniverse") === UNIVERSE[universe];
}

/** Whether a slot runs the job, rather than the access point or another batch system. */
export function runsOnSlot(job: Job): boolean {
  return !isIn(job, "scheduler") && !isIn(job, "local") && !isIn(job, "grid");
}

export function hasImage(job: Pick<Job, "get">): boolean {
  return job.get("WantDocker") === true || job.get("WantContainer") === true;
}

export function setUniverse(job: Job): void {
  const chosen = job.command("universe", "JobUniverse") ?? siteSetting(job, "DEFAULT_UNIVERSE");
  const setting = chosen ?? { name: "universe", text: "vanilla", at: job.positionOf() };
  const universe = Object.values(UNIVERSE).find((id) => `${id}` === setting.text) ?? choiceOf(setting, UNIVERSE_WORDS);
  job.set("JobUniverse", universe);
  if (universe === UNIVERSE.vanilla) setImageKind(job, setting);
  if (universe === UNIVERSE.parallel) setParallel(job, setting);
  if (universe === UNIVERSE.grid) setGrid(job, setting);
  if (universe === UNIVERSE.vm) setVirtualMachine(job, setting);
}

function setImageKind(job: Job, universe: Setting): void {
  const word = universe.text.toLowerCase();
  const docker = job.command("docker_image", "DockerImage");
  const container = job.command("container_image", "ContainerImage");
  if (docker && container) throw badValue(container, "docker_image is set too", "keep one of the two");
  if (word === "docker" && !docker) throw badValue(universe, "the job has no docker_image", "add docker_image = NAME");
  if (docker) job.set("DockerImage", unquoted(docker.text));
  if (docker ?? container) job.set(word === "docker" ? "WantDocker" : "WantContainer", true);
  else if (word === "container") throw badValue(universe, "the job has no image", "add container_image = NAME");
}

function setParallel(job: Job, universe: Setting): void {
  const machines = integerOf(required(job, universe, "machine_count", "MachineCount", "node_count", "NodeCount"));
  job.set("MinHosts", machines);
  job.set("MaxHosts", machines);
  job.set("JobRequiresSandbox", true);
}

function setGrid(job: Job, universe: Setting): void {
  const resource = required(job, universe, "grid_resource", "GridResource");
  if (!GRID_TYPES.test(resource.text)) {
    throw badValue(resource, "no such grid type", "start with condor, batch, arc, ec2, gce or azure");
  }
  job.set("GridResource", resource.text);
}

function setVirtualMachine(job: Job, universe: Setting): void {
  job.set("JobVMType", choiceOf(required(job, universe, "vm_type"), { kvm: "kvm", xen: "xen" }));
  job.set("JobVMMemory", integerOf(required(job, universe, "vm_memory")));
  job.set("VMPARAM_vm_Disk", required(job, universe, "vm_disk").text);
}

function required(job: Job, universe: Setting, ...names: [string, ...string[]]): Setting {
  const setting = job.command(...names);
  if (setting) return setting;
  throw badValue(universe, `this universe needs ${names[0]}`, `add ${names[0]} = ...`);
}
