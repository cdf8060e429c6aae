import { readFileSync } from "node:fs";
import os from "node:os";
import { ARCH, CONDOR_VERSION } from "../base/version.ts";
import { type Facts, hostNameFacts } from "../languages/config/index.ts";

const DISTRIBUTIONS: Readonly<Record<string, string>> = {
  almalinux: "AlmaLinux",
  amzn: "AmazonLinux",
  centos: "CentOS",
  "opensuse-leap": "openSUSE",
  rhel: "RedHat",
  sles: "SLES",
};

/** What a configuration cannot change. Nothing here asks the network, and nothing is read until it is needed. */
export function fixedFacts(): Facts {
  return {
    ...hostNameFacts(once(qualifiedHostName)),
    IP_ADDRESS: (knob) => addressOf("IPv4", knob("NETWORK_INTERFACE")) ?? addressOf("IPv6", knob("NETWORK_INTERFACE")),
    IPV4_ADDRESS: (knob) => addressOf("IPv4", knob("NETWORK_INTERFACE")),
    IPV6_ADDRESS: (knob) => addressOf("IPv6", knob("NETWORK_INTERFACE")),
    IP_ADDRESS_IS_V6: (knob) => String(knob("IP_ADDRESS")?.includes(":") ?? false),
    DETECTED_CPUS: (knob) =>
      knob(/^(false|0)$/i.test(knob("COUNT_HYPERTHREAD_CPUS") ?? "") ? "DETECTED_PHYSICAL_CPUS" : "DETECTED_CORES"),
    USERNAME: once(() => ownAccount()?.username ?? process.geteuid?.()),
    CondorIsAdmin: () => String(process.getuid?.() === 0),
    REAL_UID: () => process.getuid?.(),
    REAL_GID: () => process.getgid?.(),
    PID: () => process.pid,
    PPID: () => process.ppid,
  };
}

export function overridableFacts(env: NodeJS.ProcessEnv): Facts {
  const system = once(distribution);
  return {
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
export function condorHome(): string | undefined {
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
