import { describe, expect, test } from "vitest";
import { argumentsOf, environmentOf } from "../../../src/languages/submit/index.ts";
import { printedJob, submit } from "./fixture.ts";

const files = { "data/big": "x".repeat(3 << 20), "dos.sh": "#!/bin/sh\r\n", empty: "" };

describe("commands", () => {
  test.each<[string, Record<string, string>]>([
    [
      "",
      {
        Cmd: '"/home/ana/run.sh"',
        ClusterId: "7",
        JobStatus: "1",
        Out: '"/dev/null"',
        TransferOut: "false",
        Rank: "0.0",
      },
    ],
    [
      "initialdir = data\nlog = j.log\nstdout = o",
      { Iwd: '"/home/ana/data"', UserLog: '"/home/ana/data/j.log"', Out: '"o"' },
    ],
    ["executable = tool\ntransfer_executable = false", { Cmd: '"tool"', TransferExecutable: "false" }],
    ["executable =\nshell = ls | wc", { Cmd: '"/bin/sh"', Arguments: `"-c ls' '|' 'wc"` }],
    ["request_memory = 2.5 gb\nrequest_disk = 1500.1", { RequestMemory: "2560", RequestDisk: "1501" }],
    ["RequestMemory = 2 * RequestCpus", { RequestMemory: "2 * RequestCpus" }],
    ["transfer_input_files = data , run.sh,", { TransferInput: '"data,run.sh"', TransferInputSizeMB: "4" }],
    ['transfer_output_files = ""', { TransferOutput: '""' }],
    ["when_to_transfer_output = on_exit_or_evict", { ShouldTransferFiles: '"YES"' }],
    ["transfer_executable = yes\npriority = 007", { Cmd: '"/home/ana/run.sh"', JobPrio: "7" }],
    ["hold = 2 > 1", { JobStatus: "5", HoldReasonCode: "15" }],
    ["kill_sig = 10\nprio = -2 * 2", { KillSig: '"SIGUSR1"', JobPrio: "-4" }],
    ["priority = 1\n+JobPrio = 9\n+Gone =", { JobPrio: "9", Gone: "undefined" }],
    ["nice_user = true", { AccountingGroup: '"nice-user.ana"', MaxJobRetirementTime: "0" }],
    ["nice_user = true\naccounting_group_user = bo", { AccountingGroup: '"nice-user.bo"' }],
    ["accounting_group = lab.theory", { AccountingGroup: '"lab.theory.ana"', AcctGroupUser: '"ana"' }],
    ["accounting_group_user = bo", { AccountingGroup: '"bo"', AcctGroupUser: '"bo"' }],
    ["concurrency_limits = Zed:2 abc", { ConcurrencyLimits: '"abc,zed:2"' }],
    ["max_idle = 5\nmax_materialize = 4 * 5", { JobMaterializeMaxIdle: "5", JobMaterializeLimit: "20" }],
    [
      "container_image = images/tools.sif",
      { WantSIF: "true", ContainerImage: '"tools.sif"', TransferInput: '"images/tools.sif"' },
    ],
    [
      "max_retries = 4\nretry_until = 9\non_exit_remove = A ? B : C",
      { OnExitRemove: "NumJobCompletions > JobMaxRetries || ExitCode =?= 0 || ExitCode =?= 9 || (A ? B : C)" },
    ],
    [
      "request_gpus = 1\nrequire_gpus = A || B\ngpus_minimum_memory = 2G",
      { RequireGPUs: "(A || B) && GlobalMemoryMb >= GPUsMinMemory", GPUsMinMemory: "2048" },
    ],
  ])("%j sets its attributes", (commands, attributes) => {
    expect(printedJob(commands, { files })).toMatchObject(attributes);
  });

  test.each([
    ["executable = absent", /does not exist/],
    ["executable = empty", /zero length/],
    ["executable = dos.sh", /CRLF/],
    ["initialdir = nowhere", /No such directory/],
    ["request_memory = 8GiB", /KB, MB, GB or TB/],
    ["request_cpus = 2 # two", /line of its own/],
    ["hold = yes", /true or false/],
    ["kill_sig = TERM", /SIGTERM/],
    ["universe = standard", /one of vanilla/],
    ["+Note = plain words", /double quotes/],
    ['arguments = say "hi"', /not escaped/],
    ['arguments = "it\'s"', /never closed/],
    ['environment = "A"', /NAME=VALUE/],
    ["requirements = Requirements && Big", /refers to itself/],
    ["transfer_output_remaps = a = b", /quoted string/],
    ["transfer_input_files = data\nshould_transfer_files = no", /should_transfer_files is NO/],
  ])("%j is refused at its line", (commands, message) => {
    const attempt = () => printedJob(commands, { files });
    expect(attempt).toThrow(message);
    expect(attempt).toThrow(/^job.sub:2: .*\n {2}To fix: /);
  });

  test("the site's defaults apply until the file overrides them", () => {
    const config =
      'JOB_DEFAULT_REQUESTMEMORY = 1G\nSUBMIT_ATTRS = Site, JobPrio\nSite = "north"\nJobPrio = 3\nAPPEND_RANK = Fast';
    expect(printedJob("", { config })).toMatchObject({
      RequestMemory: "1024",
      Site: '"north"',
      JobPrio: "3",
      Rank: "Fast",
    });
    expect(printedJob("priority = 1\nrank = Big", { config })).toMatchObject({ JobPrio: "1", Rank: "(Big) + (Fast)" });
  });

  test("an attribute may be named __proto__", () => {
    const { clusters, column } = submit("+__proto__ = $(Process) + x\n+x = 1\nqueue 2");
    expect(column("__proto__")).toEqual([1, 2]);
    expect(JSON.stringify(clusters[0].jobs[1])).toContain("__proto__");
  });
});

describe("arguments and environment", () => {
  test.each([
    [String.raw`a  \"b\" 'c d'`, ["a", '"b"', "'c", "d'"]],
    [`"a ""b"" 'c  d' '' 'it''s'"`, ["a", '"b"', "c  d", "", "it's"]],
  ])("arguments = %s reach the job as words", (text, words) => {
    expect(argumentsOf(submit(`arguments = ${text}\nqueue`).ads[0])).toEqual(words);
  });

  test.each([
    ["environment = A=1 2; B=;C='x'", { A: "1 2", B: "", C: "'x'" }],
    [`environment = "A='1 2' B=a=b"`, { A: "1 2", B: "a=b" }],
    ["getenv = true\nenvironment = PATH=/opt", { PATH: "/opt", LAB_ID: "x y", LAB_KEY: "k" }],
    ["getenv = lab_*, !*KEY", { LAB_ID: "x y" }],
  ])("%j gives the job its variables", (commands, variables) => {
    const { ads } = submit(`${commands}\nqueue`, { environment: { PATH: "/bin", LAB_ID: "x y", LAB_KEY: "k" } });
    expect(Object.fromEntries(environmentOf(ads[0]))).toEqual(variables);
  });
});

describe("generated requirements", () => {
  test("by default a job wants this platform, room for itself and a way to its files", () => {
    expect(printedJob("").Requirements).toBe(
      '(TARGET.Arch == "X86_64") && (TARGET.OpSys == "LINUX") && (TARGET.Disk >= RequestDisk) && ' +
        "(TARGET.Memory >= RequestMemory) && ((TARGET.FileSystemDomain == MY.FileSystemDomain) || (TARGET.HasFileTransfer))",
    );
  });

  test.each([
    ["request_cpus = 2", "(TARGET.Cpus >= RequestCpus)"],
    ["request_Seats = 1", "(TARGET.Seats >= RequestSeats)"],
    ["+RequestSeats = 1", "(TARGET.Seats >= RequestSeats)"],
    [
      "request_gpus = 1\ngpus_minimum_capability = 8",
      "countMatches(MY.RequireGPUs,TARGET.AvailableGPUs) >= RequestGPUs",
    ],
    ["transfer_input_files = https://data.test/a", 'stringListIMember("https",TARGET.HasFileTransferPluginMethods)'],
    ["universe = docker\ndocker_image = debian", "TARGET.HasDocker"],
    ["cron_hour = 3", "TARGET.HasJobDeferral"],
  ])("%j adds %s", (commands, clause) => {
    expect(printedJob(commands).Requirements).toContain(clause);
  });

  test.each([
    ['requirements = OpSysAndVer == "Debian13"', "TARGET.OpSys =="],
    ["requirements = Cpus > 8\nrequest_cpus = 2", "RequestCpus"],
    ["request_gpus = 0", "GPUs"],
    ["should_transfer_files = yes", "FileSystemDomain"],
    ["should_transfer_files = no", "HasFileTransfer"],
  ])("%j leaves out %s", (commands, clause) => {
    expect(printedJob(commands).Requirements).not.toContain(clause);
  });
});
