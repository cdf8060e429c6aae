// Times `kuntur import` on a history of 1,000,000 jobs, on each store. A job has 115 attributes, as in HTCondor 23.
import assert from "node:assert/strict";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Bench } from "./support/bench.ts";
import { cpuSecondsOf, measureCommand } from "./support/measures.ts";
import { onEachStore } from "./support/stores.js";

const JOBS_PER_FILE = 6000;
const CLUSTER_SIZE = 100;
const CLUSTERS_AT_ONCE = 20;

const ZEROS = `BlockReadKbytes BlockReads BlockWriteKbytes BlockWrites CommittedSuspensionTime CumulativeSuspensionTime
  CurrentHosts ExitStatus GPUsProvisioned JobNotification JobPrio LastSuspensionTime NumCkpts NumCkpts_RAW NumRestarts
  NumSystemHolds RecentBlockReadKbytes RecentBlockReads RecentBlockWriteKbytes RecentBlockWrites TotalSuspensions
  TransferInputSizeMB ActivationTeardownDuration JobSubmitMethod ExitCode`;
const ONES = `CpusProvisioned JobRunCount MachineAttrCpus0 MachineAttrSlotWeight0 MaxHosts MinHosts NumJobCompletions
  NumJobMatches NumJobStarts NumShadowStarts OrigMaxHosts RequestCpus ActivationSetupDuration ExecutableSize ExecutableSize_RAW`;
const FIXED = [
  ...ZEROS.split(/\s+/).map((name) => `${name} = 0`),
  ...ONES.split(/\s+/).map((name) => `${name} = 1`),
  ...["ExitBySignal", "LeaveJobInQueue", "StreamErr", "StreamOut", "TransferIn"].map((name) => `${name} = false`),
  'CondorPlatform = "$CondorPlatform: X86_64-Debian_13 $"\nCondorVersion = "$CondorVersion: 23.9.6 2024-08-08 $"',
  'Environment = ""\nIn = "/dev/null"\nMyType = "Job"\nTargetType = "Machine"\nFileSystemDomain = "example.org"',
  "JobLeaseDuration = 2400\nJobStatus = 4\nLastJobStatus = 2\nJobUniverse = 5\nRank = 0.0\nRequestDisk = DiskUsage",
  "MemoryUsage = ((ResidentSetSize + 1023) / 1024)\nMemoryProvisioned = 2048\nRequestMemory = 2048\nTerminationPending = true",
  'ShouldTransferFiles = "YES"\nWhenToTransferOutput = "ON_EXIT"\nTransferInputStats = [  ]\nTransferOutputStats = [  ]',
  'Requirements = (TARGET.Arch == "X86_64") && (TARGET.OpSys == "LINUX") && (TARGET.Disk >= RequestDisk) && (TARGET.Memory >= RequestMemory) && (TARGET.HasFileTransfer)',
].join("\n");

/** Every third job is a cluster by itself, as a DAG's nodes are. The others' clusters end side by side. */
function pastJob(index: number): string {
  const place = index - Math.ceil(index / 3);
  const round = Math.floor(place / (CLUSTER_SIZE * CLUSTERS_AT_ONCE));
  const [cluster, proc] =
    index % 3 === 0
      ? [100_000 + index / 3, 0]
      : [
          1 + round * CLUSTERS_AT_ONCE + (place % CLUSTERS_AT_ONCE),
          Math.floor(place / CLUSTERS_AT_ONCE) % CLUSTER_SIZE,
        ];
  const [owner, end, seconds] = [`user${cluster % 50}`, 1_700_000_000 + 10 * index, 60 + ((index * 7919) % 20_000)];
  const each = (names: string, value: number | string): string[] =>
    names.split(" ").map((name) => `${name} = ${value}`);
  const lines = [
    `ClusterId = ${cluster}\nProcId = ${proc}\nOwner = "${owner}"\nUser = "${owner}@example.org"\nArguments = "--seed ${index}"`,
    `Cmd = "/home/${owner}/analyse"\nIwd = "/home/${owner}/run${cluster}"\nUserLog = "/home/${owner}/run${cluster}/log"`,
    `Out = "out.${proc}"\nErr = "err.${proc}"\nQDate = ${1_690_000_000 + cluster}\nGlobalJobId = "ap#${cluster}.${proc}#1690000000"`,
    `LastRemoteHost = "slot1_${index % 64}@node${index % 499}.example.org"\nLastPublicClaimId = "<10.0.0.${index % 251}:9618>#${index}#..."`,
    ...each("CompletionDate EnteredCurrentStatus JobFinishedHookDone LastJobLeaseRenewal", end),
    ...each("JobStartDate JobCurrentStartDate JobCurrentStartExecutingDate LastMatchTime", end - seconds),
    ...each("ActivationDuration ActivationExecutionDuration CommittedTime StatsLifetimeStarter", seconds),
    ...each("CommittedSlotTime CumulativeSlotTime RemoteWallClockTime LastRemoteWallClockTime", `${seconds}.0`),
    ...each("RemoteUserCpu CumulativeRemoteUserCpu RemoteSysCpu BytesSent", `${seconds - 9}.0`),
    ...each("ImageSize ImageSize_RAW ResidentSetSize ResidentSetSize_RAW DiskUsage DiskUsage_RAW", 3 * seconds),
    `ToE = [ Who = "itself"; How = "OF_ITS_OWN_ACCORD"; HowCode = 0; When = ${end}; ExitCode = 0; ExitBySignal = false ]`,
    FIXED,
    `*** Offset = 0 ClusterId = ${cluster} ProcId = ${proc} Owner = "${owner}" CompletionDate = ${end}\n`,
  ];
  return lines.join("\n");
}

export default function importHistory(bench: Bench): Promise<void> {
  const { sized, folder, figure, note } = bench;
  const [size, spool, home] = [sized(1_000_000), join(folder, "old"), join(folder, "pool")];
  mkdirSync(spool);
  let bytes = 0;
  for (let first = 0; first < size; first += JOBS_PER_FILE) {
    const text = Array.from({ length: Math.min(JOBS_PER_FILE, size - first) }, (_, index) =>
      pastJob(first + index),
    ).join("");
    writeFileSync(join(spool, `history.20250101T${String(first / JOBS_PER_FILE).padStart(6, "0")}`), text);
    bytes += text.length;
  }
  note(`${size} past jobs in ${Math.round(bytes / 2 ** 20)} MiB`);
  delete process.env.CONDOR_CONFIG;
  Object.assign(process.env, { KUNTUR_HOME: home, _CONDOR_LOCK: home, _CONDOR_KUNTUR_PERSONAL_HTTP_PORT: "0" });
  return onEachStore(bench, async ({ name, url = "" }) => {
    process.env._CONDOR_KUNTUR_DATABASE_URL = url;
    const kuntur = (...words: string[]): ReturnType<typeof measureCommand> => measureCommand(words, folder);
    kuntur("up");
    try {
      const { output, seconds, cpuSeconds } = kuntur("import", spool, "--json");
      const cpuOf = (role: string): number =>
        cpuSecondsOf(Number(readFileSync(join(home, `kuntur-${role}.pid`), "utf8")));
      assert.equal(JSON.parse(output).history.jobs, size);
      assert.equal(kuntur("history", "-limit", "1", "-af", "Arguments").output, `--seed ${size - 1}\n`);
      figure(`${name}: the import`, seconds, "s", { atMost: 60 });
      figure(`${name}: the command's CPU`, cpuSeconds, "s");
      figure(`${name}: the access point's CPU`, cpuOf("access"), "s");
      figure(`${name}: the manager's CPU`, cpuOf("manager"), "s");
    } finally {
      kuntur("down", "--fast");
      rmSync(home, { recursive: true });
    }
  });
}
