import { UserError } from "../../../base/errors.ts";
import {
  badValue,
  booleanOf,
  choiceOf,
  commentAdvice,
  constantNumber,
  integerOf,
  type Job,
  KIB,
  parseSize,
  type Setting,
  type Step,
  siteSetting,
  textOf,
  unquoted,
  wordList,
} from "../job.ts";
import { baseName, fullPath, isKnownNow, schemeOf, withoutMatchMacros } from "../paths.ts";
import {
  joinQuotedWords,
  parseEnvironment,
  splitPlainArguments,
  splitQuotedWords,
  withoutOuterQuotes,
} from "../quoting.ts";

export function setInitialFolder(job: Job): void {
  const { folder, files } = job.submitter;
  const setting = job.command("initialdir", "Iwd", "initial_dir", "job_iwd");
  const path = setting ? fullPath(folder, setting.text) : folder;
  if (setting && files.kindOf(path) !== "folder") {
    throw badValue(setting, `No such directory: ${path}`, commentAdvice(setting) ?? "create it, or correct the name");
  }
  job.set("Iwd", path);
}

export function initialFolderOf(job: Job): string {
  return textOf(job, "Iwd") ?? job.submitter.folder;
}

export function setExecutable(job: Job): void {
  const executable = job.command("executable", "Cmd");
  const standIn = job.options.isInteractive ? job.command("interactive_executable") : undefined;
  if (standIn) {
    setStandIn(job, standIn, executable);
  } else if (job.command("shell")) {
    if (executable) throw badValue(executable, "shell is set too", "keep one of the two");
    setProgram(job, "/bin/sh", false, 0);
  } else if (executable) {
    setNamedExecutable(job, executable);
  } else if (hasImage(job)) {
    setProgram(job, "", false, 0);
  } else {
    throw new UserError({
      code: "no-executable",
      problem: "No 'executable' parameter was provided",
      cure: "add a line such as executable = run.sh before the queue statement",
      at: job.positionOf(),
    });
  }
}

/** An interactive job only waits for its shell. Its own executable still travels, if it has been built yet. */
function setStandIn(job: Job, standIn: Setting, executable: Setting | undefined): void {
  const { folder, files } = job.submitter;
  const path = executable && fullPath(folder, executable.text);
  if (executable && transfersExecutable(job, executable) && path && files.kindOf(path) === "file")
    job.set("OrigCmd", path);
  setProgram(job, standIn.text, false, 0);
}

function transfersExecutable(job: Job, executable: Setting): boolean {
  const choice = job.command("transfer_executable", "TransferExecutable");
  const isElsewhere = isIn(job, "vm") || (hasImage(job) && executable.text.startsWith("/"));
  return choice ? wantsTransfer(job, choice) : !isElsewhere;
}

function setNamedExecutable(job: Job, executable: Setting): void {
  const { folder, files } = job.submitter;
  const transfers = transfersExecutable(job, executable);
  const path = schemeOf(executable.text) ? executable.text : fullPath(folder, executable.text);
  if (transfers && isKnownNow(path)) checkExecutable(job, executable, path);
  const sizeKiB = files.kindOf(path) === "file" ? files.sizeKiB(path) : 0;
  if (isIn(job, "java")) setProgram(job, "java", false, sizeKiB);
  else setProgram(job, transfers ? path : executable.text, transfers, sizeKiB);
}

/** Unlike other booleans, this one takes any word, and only its first letter counts. */
function wantsTransfer(job: Job, choice: Setting): boolean {
  if (/^(no?|0)$/i.test(choice.text)) job.warn(badValue(choice, "this counts as true", "write false").complaint);
  return !/^f/i.test(choice.text);
}

function setProgram(job: Job, path: string, transfers: boolean, sizeKiB: number): void {
  job.set("Cmd", path);
  if (!transfers) job.set("TransferExecutable", false);
  job.set("ExecutableSize", sizeKiB);
  const advised = job.command("image_size", "ImageSize");
  const imageKiB = advised ? (parseSize(advised.text, KIB) ?? 0) : sizeKiB;
  if (advised && imageKiB < 1) throw badValue(advised, "this must be a positive size", "write, for example, 500 MB");
  job.set("ImageSize", imageKiB);
}

function checkExecutable(job: Job, executable: Setting, path: string): void {
  const { files } = job.submitter;
  const kind = files.kindOf(path);
  if (kind === undefined) {
    const cure =
      "give its path, since PATH is not searched; if only the workers have it, set transfer_executable = false";
    throw badValue(executable, `Executable file ${path} does not exist`, commentAdvice(executable) ?? cure);
  }
  if (kind === "folder") {
    job.warn(badValue(executable, `${path} is a folder`, "name the program within it").complaint);
  } else if (files.sizeKiB(path) === 0) {
    throw badValue(executable, `Executable file ${path} has zero length`, "write or copy the program again");
  } else if (/^#![^\n]*\r\n/.test(files.head(path))) {
    const problem = "this script has CRLF (Windows) line endings, so Linux will not find its interpreter";
    const error = badValue(executable, problem, `convert it, for example with dos2unix ${executable.text}`);
    if (!job.options.allowCrlfScript) throw error;
    job.warn(error.complaint);
  }
}

export function setArguments(job: Job): void {
  const shell = job.command("shell");
  const setting = job.command("arguments", "Args", "arguments2");
  if (shell && setting) throw badValue(setting, "shell is set too", "put the arguments in the shell command");
  const standIn = job.options.isInteractive ? job.command("interactive_args") : undefined;
  if (standIn) setWords(job, standIn, "Args", "Arguments");
  else if (shell) job.set("Arguments", joinQuotedWords(["-c", shell.text]));
  else if (setting) setWords(job, setting, "Args", "Arguments");
  else if (job.get("Args") === undefined) job.set("Arguments", "");
}

export function setJavaArguments(job: Job): void {
  if (!isIn(job, "java")) return;
  if (!job.get("Args") && !job.get("Arguments")) {
    const problem = "a java job needs the name of the class to run";
    throw new UserError({ code: "no-class", problem, cure: "add arguments = CLASS", at: job.positionOf("universe") });
  }
  const setting = job.command("java_vm_args", "java_vm_arguments", "JavaVMArgs");
  if (setting) setWords(job, setting, "JavaVMArgs", "JavaVMArguments");
}

function setWords(job: Job, setting: Setting, plainAttribute: string, quotedAttribute: string): void {
  const { text } = setting;
  if (text.startsWith('"')) {
    job.set(quotedAttribute, joinQuotedWords(splitQuotedWords(withoutOuterQuotes(text))));
  } else if (!/["\t\r\n]| {2}/.test(text)) {
    job.set(plainAttribute, text);
  } else if (/(?<!\\)"/.test(text)) {
    const cure = `to group words write ${setting.name} = "one 'two words'"; for a literal double quote write \\"`;
    throw badValue(setting, "a double quote is not escaped", cure);
  } else {
    job.set(plainAttribute, splitPlainArguments(text.replaceAll('\\"', '"')).join(" "));
  }
}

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

/** Each variable as a word of the Environment attribute, by name. */
type Words = Map<string, string>;

/** The step remembers what `getenv` selects, which is large and seldom differs between jobs. */
export function environmentStep(): Step {
  let inherited: { choice?: string; words: Words } = { words: new Map() };
  return (job) => {
    const choice = job.command("getenv", "get_env")?.text;
    if (choice !== inherited.choice) inherited = { choice, words: wordsOf(inheritedVariables(job)) };
    const words = new Map([...inherited.words, ...wordsOf(ownVariables(job))]);
    const names = [...words.keys()].sort();
    // An empty Environment would hide a +Env.
    if (names.length === 0 && job.get("Env") !== undefined) return;
    job.set("Environment", names.map((name) => words.get(name)).join(" "));
  };
}

function wordsOf(variables: Iterable<[string, string]>): Words {
  return new Map(Array.from(variables, ([name, value]) => [name, joinQuotedWords([`${name}=${value}`])]));
}

function ownVariables(job: Job): Map<string, string> {
  const text = job.command("environment", "env", "environment2")?.text ?? "";
  return parseEnvironment(text, text.startsWith("|") ? "|" : ";");
}

function inheritedVariables(job: Job): [string, string][] {
  const setting = job.command("getenv", "get_env");
  const all = setting ? constantNumber(setting.text) : 0;
  if (!setting || all === 0) return [];
  if (all !== undefined && !job.submitter.config.boolean("SUBMIT_ALLOW_GETENV", true)) {
    throw badValue(
      setting,
      "this site forbids it (SUBMIT_ALLOW_GETENV)",
      "name the variables, as in getenv = PATH, HOME",
    );
  }
  if (/^(yes|on)$/i.test(setting.text)) {
    job.warn(badValue(setting, "this copies only a variable of that name", "write true to copy all").complaint);
  }
  const isWanted = all === undefined ? nameFilter(setting.text) : (): boolean => true;
  // An exported shell function is no variable, and the submitter's token is not for jobs.
  return Object.entries(job.submitter.environment).flatMap(([name, value]): [string, string][] =>
    value !== undefined && !name.startsWith("BASH_FUNC_") && name !== "KUNTUR_TOKEN" && isWanted(name)
      ? [[name, withoutMatchMacros(value)]]
      : [],
  );
}

function nameFilter(list: string): (name: string) => boolean {
  const patterns = list.toLowerCase().match(/[^\s,;]+/g) ?? [];
  const wanted = patterns.filter((pattern) => !pattern.startsWith("!"));
  const unwanted = patterns.filter((pattern) => pattern.startsWith("!")).map((pattern) => pattern.slice(1));
  return (name) => {
    const fits = (pattern: string): boolean => nameFits(name.toLowerCase(), pattern);
    return (wanted.length === 0 || wanted.some(fits)) && !unwanted.some(fits);
  };
}

/** As in HTCondor, what follows the star may be anywhere in the rest of the name. */
function nameFits(name: string, pattern: string): boolean {
  const [start = "", inside] = pattern.split("*");
  return inside === undefined ? name === start : name.startsWith(start) && name.includes(inside, start.length);
}

const REGISTRY_SCHEMES = ["docker", "oras"];
const HIGHEST_PORT = 65535;

export function setContainer(job: Job): void {
  if (!hasImage(job)) return;
  const image = imageOf(job);
  if (image !== undefined) setImage(job, image);
  else if (job.get("WantContainer")) job.set("WantDockerImage", true);
  const services = job.command("container_service_names", "ContainerServiceNames");
  if (services) setServices(job, services);
}

/** The image, if it has to travel with the job's input files. */
export function imageToTransfer(job: Job): string | undefined {
  const source = textOf(job, "ContainerImageSource");
  return source === undefined || source === "local" || REGISTRY_SCHEMES.includes(source) ? undefined : imageOf(job);
}

function imageOf(job: Job): string | undefined {
  const setting = job.command("container_image", "ContainerImage");
  return setting && unquoted(setting.text);
}

function setImage(job: Job, image: string): void {
  const transfer = job.command("transfer_container", "TransferContainer");
  if (transfer) job.set("TransferContainer", booleanOf(transfer));
  const isShared = job.submitter.config.list("CONTAINER_SHARED_FS").some((folder) => image.startsWith(folder));
  const staysPut = isShared || job.get("TransferContainer") === false;
  job.set("ContainerImageSource", schemeOf(image) ?? (staysPut ? "local" : "cedar"));
  job.set("ContainerImage", imageToTransfer(job) === undefined ? image : baseName(image));
  if (image.startsWith("docker:")) job.set("WantDockerImage", true);
  else job.set(image.endsWith(".sif") ? "WantSIF" : "WantSandboxImage", true);
}

function setServices(job: Job, services: Setting): void {
  job.set("ContainerServiceNames", services.text);
  for (const service of wordList(services.text)) {
    const setting = job.command(`${service}_container_port`);
    const port = setting ? integerOf(setting) : -1;
    if (port < 0 || port > HIGHEST_PORT) {
      throw badValue(services, `${service} has no valid port`, `set ${service}_container_port to 0 to ${HIGHEST_PORT}`);
    }
    job.set(`${service}_ContainerPort`, port);
  }
}
