import {
  closeSync,
  existsSync,
  openSync,
  readdirSync,
  readFileSync,
  readSync,
  renameSync,
  statSync,
  writeFileSync,
} from "node:fs";
import os from "node:os";
import { dirname, resolve } from "node:path";
import { messageOf, systemCodeOf, UserError } from "../base/errors.ts";
import { ARCH, CONDOR_VERSION } from "../base/version.ts";
import { systemPath } from "../languages/classad/bytes.ts";
import { type Environment, SYSTEM_ENVIRONMENT, type UserMapSource, userMapper } from "../languages/classad/index.ts";
import {
  type Config,
  type ConfigHost,
  type Facts,
  hostNameFacts,
  type ReadOptions,
  readConfig,
} from "../languages/config/index.ts";
import type { IncludeHost } from "../languages/macros/index.ts";
import { splitArguments } from "../languages/submit/quoting.ts";
import { decodeUserText, MAX_TEXT_BYTES, tooLarge } from "../languages/text.ts";
import { shortHashOf } from "../protocol/addresses.ts";
import { accountByName, distFile, keepingBytes } from "./system.ts";

export const STANDARD_FILES = ["/etc/condor/condor_config", "/usr/local/etc/condor_config"];

/** What `kuntur env` writes in a personal pool's folder for HTCondor's clients. To Kuntur it only names that folder. */
export const PERSONAL_CLIENT_FILE = "kuntur-personal-pool.config";

function namedPersonalFolder({ CONDOR_CONFIG: file }: NodeJS.ProcessEnv): string | undefined {
  return file?.endsWith(`/${PERSONAL_CLIENT_FILE}`) ? dirname(file) : undefined;
}

/** This machine's configuration or, if it has none, that of the user's personal pool. */
export function loadConfig(options: Omit<ReadOptions, "files"> & { readonly env?: NodeJS.ProcessEnv } = {}): Config {
  const { env = process.env, ...rest } = options;
  const root = findRootFile(env);
  return readConfig(configHost(env, root), { ...rest, files: root === undefined ? [] : [root] });
}

export function findRootFile(env: NodeJS.ProcessEnv): string | undefined {
  if (namedPersonalFolder(env)) return undefined;
  const found = env.CONDOR_CONFIG || STANDARD_FILES.find((file) => existsSync(file));
  const home = found ? undefined : condorHome();
  return home && existsSync(`${home}/condor_config`) ? `${home}/condor_config` : found;
}

/** The real files, environment and facts, for a configuration that starts at the file `root`. */
export function configHost(env: NodeJS.ProcessEnv, root: string | undefined): ConfigHost {
  const whereabouts =
    root === undefined
      ? personalPoolSettings(env)
      : { CONFIG_ROOT: () => (root === "ONLY_ENV" ? undefined : dirname(root)) };
  return {
    ...includeHost,
    environment: env,
    facts: { ...overridableFacts(env), ...whereabouts },
    fixedFacts: fixedFacts(),
    filesIn,
    userFolder() {
      // A personal pool has no other file, so there even root's counts.
      const home = process.geteuid?.() === 0 && root !== undefined ? undefined : ownHome(env);
      // After `su`, HOME may be a folder that this account cannot enter.
      return home && existsSync(`${home}/.condor`) ? `${home}/.condor` : undefined;
    },
    random: Math.random,
  };
}

function filesIn(folder: string): string[] {
  try {
    return readdirSync(folder).filter((name) => statSync(`${folder}/${name}`, { throwIfNoEntry: false })?.isFile());
  } catch (error) {
    if (systemCodeOf(error) === "ENOENT" || systemCodeOf(error) === "ENOTDIR") return [];
    const problem = `cannot list ${folder}: ${messageOf(error)}`;
    throw new UserError({ code: "unreadable-file", problem, cure: "check its permissions" });
  }
}

const FIRST_READ_BYTES = 16 * 1024;

/** Real files and commands for `include`, in configuration files and submit files alike. */
export const includeHost: IncludeHost = {
  read(path) {
    try {
      return readBounded(path);
    } catch (error) {
      const code = systemCodeOf(error);
      if (code === "ENOENT" || code === "ENOTDIR") return undefined;
      if (error instanceof UserError) throw error;
      const cure = code === "EISDIR" ? "name a file, not a folder" : "check its name and its permissions";
      throw new UserError({ code: "unreadable-file", problem: `cannot read ${path}: ${messageOf(error)}`, cure });
    }
  },

  run(commandLine) {
    // Few files run commands, and the module is slow to load.
    const { spawnSync } = process.getBuiltinModule("node:child_process");
    const [program = "", ...words] = splitArguments(commandLine);
    const failure = (reason: string): UserError =>
      new UserError({
        code: "command-failed",
        problem: `the command "${commandLine}" ${reason}`,
        cure: "try it by hand; it is run without a shell",
      });
    if (program === "") throw failure("is empty");
    const call = keepingBytes(program, words);
    const result = spawnSync(call.program, call.words, {
      env: call.env,
      stdio: ["ignore", "pipe", "inherit"],
      maxBuffer: MAX_TEXT_BYTES,
    });
    if (result.error) throw failure(`could not be run: ${result.error.message}`);
    if (result.status !== 0) throw failure(`ended with ${result.signal ?? `status ${result.status}`}`);
    return result.stdout;
  },

  write(path, bytes) {
    // Another command that starts meanwhile must not read half a cache.
    const draft = `${path}.${process.pid}~`;
    try {
      writeFileSync(systemPath(draft), bytes, { flag: "wx" });
      renameSync(systemPath(draft), systemPath(path));
    } catch (error) {
      const problem = `cannot write ${path}: ${messageOf(error)}`;
      throw new UserError({ code: "unwritable-file", problem, cure: "check its folder and its permissions" });
    }
  },
};

/** Stops at the limit even for a pipe or a device, whose size is not known beforehand. */
function readBounded(path: string): Uint8Array {
  const descriptor = openSync(systemPath(path), "r");
  try {
    let buffer = Buffer.allocUnsafe(FIRST_READ_BYTES);
    for (let length = 0; length <= MAX_TEXT_BYTES; ) {
      if (length === buffer.length) buffer = Buffer.concat([buffer], Math.min(length * 4, MAX_TEXT_BYTES + 1));
      const count = readSync(descriptor, buffer, length, buffer.length - length, null);
      if (count === 0) return buffer.subarray(0, length);
      length += count;
    }
    throw tooLarge(path);
  } finally {
    closeSync(descriptor);
  }
}

const DISTRIBUTIONS: Readonly<Record<string, string>> = {
  almalinux: "AlmaLinux",
  amzn: "AmazonLinux",
  centos: "CentOS",
  "opensuse-leap": "openSUSE",
  rhel: "RedHat",
  sles: "SLES",
};

/** What a configuration cannot change. Nothing here asks the network, and nothing is read until it is needed. */
function fixedFacts(): Facts {
  return {
    ...hostNameFacts(once(qualifiedHostName)),
    IP_ADDRESS: (knob) => addressOf("IPv4", knob("NETWORK_INTERFACE")) ?? addressOf("IPv6", knob("NETWORK_INTERFACE")),
    IPV4_ADDRESS: (knob) => addressOf("IPv4", knob("NETWORK_INTERFACE")),
    IPV6_ADDRESS: (knob) => addressOf("IPv6", knob("NETWORK_INTERFACE")),
    IP_ADDRESS_IS_V6: (knob) => String(knob("IP_ADDRESS")?.includes(":") ?? false),
    DETECTED_CPUS: (knob) =>
      knob(/^(false|0)$/i.test(knob("COUNT_HYPERTHREAD_CPUS") ?? "") ? "DETECTED_PHYSICAL_CPUS" : "DETECTED_CORES"),
    USERNAME: once(() => ownAccount()?.username ?? process.geteuid?.()),
    CONDORISADMIN: () => String(process.getuid?.() === 0),
    REAL_UID: () => process.getuid?.(),
    REAL_GID: () => process.getgid?.(),
    PID: () => process.pid,
    PPID: () => process.ppid,
  };
}

function overridableFacts(env: NodeJS.ProcessEnv): Facts {
  const system = once(distribution);
  return {
    // Jobs look there for condor_chirp.
    LIBEXEC: (knob) => (knob("RELEASE_DIR") === "/usr" ? distFile("../bin/libexec") : undefined),
    ARCH: () => ARCH,
    OPSYS: () => "LINUX",
    OPSYSLEGACY: () => "LINUX",
    OPSYSNAME: () => system().name,
    OPSYSSHORTNAME: () => system().name,
    OPSYSLONGNAME: () => system().longName,
    OPSYSMAJORVER: () => system().major,
    OPSYSVER: () => system().major * 100 + system().minor,
    OPSYSANDVER: () => `${system().name}${system().major}`,
    UNAME_ARCH: () => os.machine(),
    UNAME_OPSYS: () => os.type(),
    UTSNAME_MACHINE: () => os.machine(),
    UTSNAME_NODENAME: () => os.hostname(),
    UTSNAME_RELEASE: () => os.release(),
    UTSNAME_SYSNAME: () => os.type(),
    UTSNAME_VERSION: () => os.version(),
    DETECTED_CORES: () => os.availableParallelism(),
    DETECTED_PHYSICAL_CPUS: once(physicalCores),
    DETECTED_CPUS_LIMIT(knob) {
      const limits = [knob("DETECTED_CPUS"), env.OMP_THREAD_LIMIT, env.SLURM_CPUS_ON_NODE].map(Number);
      return Math.min(...limits.filter((limit) => limit >= 1));
    },
    DETECTED_MEMORY: () => Math.floor(os.totalmem() / 2 ** 20),
    TILDE: once(condorHome),
    CONDOR_VERSION: () => CONDOR_VERSION,
  };
}

/** The home of the account `condor`, if it is a local one. */
function condorHome(): string | undefined {
  return /^condor:(?:[^:\n]*:){4}([^:\n]+)/m.exec(systemFile("/etc/passwd"))?.[1];
}

export function ownHome(env: NodeJS.ProcessEnv): string | undefined {
  return env.HOME || ownAccount()?.homedir;
}

/** A container may run under a uid that has no account. */
function ownAccount(): os.UserInfo<string> | undefined {
  try {
    return os.userInfo();
  } catch {
    return undefined;
  }
}

/** The system's name, with the domain that /etc/hosts gives it. */
function qualifiedHostName(): string {
  const name = os.hostname();
  if (name.includes(".")) return name;
  const words = systemFile("/etc/hosts").replace(/#.*/g, "").split(/\s+/);
  return words.find((word) => word.startsWith(`${name}.`)) ?? name;
}

/** `wanted` lists addresses or names of interfaces, with `*` as a wildcard. Loopback comes last. */
function addressOf(family: "IPv4" | "IPv6", wanted = "*"): string | undefined {
  if (/^\d+(\.\d+){3}$/.test(wanted)) return family === "IPv4" ? wanted : undefined;
  const patterns = wanted.split(/[,\s]+/).map((word) => word.replace(/[^\w*]/g, "\\$&").replace(/\*+/g, ".*"));
  const pattern = new RegExp(`^(?:${patterns.join("|")})$`, "i");
  const candidates = Object.entries(os.networkInterfaces())
    .flatMap(([name, addresses = []]) => addresses.filter(({ address }) => pattern.test(name) || pattern.test(address)))
    .filter((candidate) => candidate.family === family && !candidate.address.startsWith("fe80:"));
  return (candidates.find(({ internal }) => !internal) ?? candidates[0])?.address;
}

function physicalCores(): number {
  const processors = systemFile("/proc/cpuinfo").split("\n\n");
  const cores = processors.map((text) => text.match(/^(?:physical|core) id\s*:.*$/gm)?.join()).filter(Boolean);
  return Math.min(new Set(cores).size || Number.POSITIVE_INFINITY, os.availableParallelism());
}

function distribution(): { name: string; longName: string; major: number; minor: number } {
  const release = systemFile("/etc/os-release");
  const field = (name: string): string | undefined => new RegExp(`^${name}="?([^"\n]*)`, "m").exec(release)?.[1];
  const id = field("ID") ?? "LINUX";
  const name = DISTRIBUTIONS[id] ?? id.charAt(0).toUpperCase() + id.slice(1);
  const [major, minor] = (field("VERSION_ID") ?? "").split(".").map(Number);
  return { name, longName: field("PRETTY_NAME") ?? name, major: major || 0, minor: minor || 0 };
}

/** Empty if the system has no such file. */
function systemFile(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}

function once<T>(compute: () => T): () => T {
  let known: { value: T } | undefined;
  return () => {
    known ??= { value: compute() };
    return known.value;
  };
}

const ACCESS_LEVELS =
  "READ WRITE DAEMON ADMINISTRATOR CONFIG NEGOTIATOR ADVERTISE_STARTD ADVERTISE_SCHEDD ADVERTISE_MASTER".split(" ");

/** What applies when there is no configuration file: the whole pool on this machine, for this user alone. */
function personalPoolSettings(env: NodeJS.ProcessEnv): Facts {
  let isNaming = false;
  return {
    LOCAL_DIR: () => resolve(stateFolder(env)).replaceAll("$", "$(DOLLAR)"),
    DAEMON_LIST: () => "MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD",
    CONDOR_HOST: () => "127.0.0.1",
    // The pool's sockets are named after this, so each user and each folder has its own.
    COLLECTOR_HOST: (knob) =>
      `127.0.0.1:9618?sock=kuntur-${process.geteuid?.()}-${shortHashOf(knob("LOCAL_DIR") ?? "")}`,
    NETWORK_HOSTNAME(knob) {
      // The folder's own name may be made from the host's.
      if (isNaming) return undefined;
      isNaming = true;
      try {
        // A machine that the environment points to a manager goes by its real name.
        if (!knob("COLLECTOR_HOST")?.includes("?sock=kuntur-")) return undefined;
        return readFileSync(hostNameFileOf(knob("LOCAL_DIR") ?? ""), "utf8").trim() || undefined;
      } catch {
        return undefined;
      } finally {
        isNaming = false;
      }
    },
    QUEUE_SUPER_USERS: () => "$(USERNAME)",
    ...Object.fromEntries(ACCESS_LEVELS.map((level) => [`ALLOW_${level}`, () => "$(USERNAME)@*"])),
  };
}

/** Holds the host name that a personal pool began with, and keeps. */
export function hostNameFileOf(localDir: string): string {
  return `${localDir}/host-name`;
}

function stateFolder(env: NodeJS.ProcessEnv): string {
  if (env.KUNTUR_HOME) return env.KUNTUR_HOME;
  const named = namedPersonalFolder(env);
  if (named) return named;
  if (env.XDG_STATE_HOME) return `${env.XDG_STATE_HOME}/kuntur`;
  const home = ownHome(env);
  if (home) return `${home}/.local/state/kuntur`;
  throw new UserError({
    code: "no-home",
    problem: "this account has no home folder in which to keep a personal pool",
    cure: "set KUNTUR_HOME to a folder that it may write",
  });
}

interface Knobs {
  get(name: string): string | undefined;
  list(name: string): string[];
}

const MAX_REMEMBERED_HOMES = 10_000;

/**
 * Gives expressions the real clock, this machine's accounts, and the user maps that the `subsystems` are configured with.
 * The maps are read here, so that a faulty one is reported at once and evaluation never touches a file.
 */
export function classAdEnvironment(config: Knobs, subsystems = ["TOOL"]): Environment {
  const homes = new Map<string, string | undefined>();
  const showsHomes = !/^(false|no|f|0)$/i.test(config.get("CLASSAD_ENABLE_USER_HOME") ?? "");
  const maps = subsystems.flatMap((subsystem) => readUserMaps(config, subsystem));
  return {
    ...SYSTEM_ENVIRONMENT,
    homeOf(user) {
      if (!showsHomes) return undefined;
      // Asking may mean a call to a directory server.
      if (homes.size > MAX_REMEMBERED_HOMES) homes.clear();
      if (!homes.has(user)) homes.set(user, user.includes("\0") ? undefined : accountByName(user)?.home);
      return homes.get(user);
    },
    mapUser: maps.length > 0 ? userMapper(maps) : undefined,
  };
}

export function readUserMaps(config: Knobs, subsystem: string): UserMapSource[] {
  return config.list(`${subsystem}_CLASSAD_USER_MAP_NAMES`).map((name) => readUserMap(config, name));
}

function readUserMap(config: Knobs, name: string): UserMapSource {
  const [fileKnob, dataKnob] = [`CLASSAD_USER_MAPFILE_${name}`, `CLASSAD_USER_MAPDATA_${name}`];
  const file = config.get(fileKnob);
  if (file === undefined) return { name, text: config.get(dataKnob) ?? "", file: dataKnob };
  const bytes = includeHost.read(file);
  if (bytes) return { name, text: decodeUserText(bytes, file), file };
  throw new UserError({
    code: "bad-user-map",
    problem: `${fileKnob} names ${file}, which does not exist`,
    cure: "create the file, or correct the knob",
  });
}
