import { ALWAYS_RUN, DESKTOP_MATCHING, DESKTOP_POLICY } from "./features.ts";
import { append, type Category, lines, required, rest, type Template, word } from "./template.ts";

const preemptIf: Template = (knob) => `
  PREEMPT = $(${required(knob)}) || $(PREEMPT:false)
  MAXJOBRETIREMENTTIME = ifthenelse($(${required(knob)}),-1,$(MAXJOBRETIREMENTTIME:0))
  WANT_SUSPEND = $(${required(knob)}) =!= true && $(WANT_SUSPEND:false)`;

const holdIf: Template = (knob, subcode, ...reason) => `
  ${preemptIf(required(knob))}
  if defined WANT_HOLD
    WANT_HOLD = (JobUniverse != 1 && $(${required(knob)})) || $(WANT_HOLD)
  else
    WANT_HOLD = (JobUniverse != 1 && $(${required(knob)}))
  endif
  WANT_HOLD_SUBCODE = ifThenElse($(${required(knob)}), ${word(subcode, "0")} , $(WANT_HOLD_SUBCODE:UNDEFINED))
  WANT_HOLD_REASON = ifThenElse($(${required(knob)}), "${rest(reason)}", $(WANT_HOLD_REASON:UNDEFINED))`;

/** Later lines may set `HOLD_REASON_<KIND>` and `HOLD_SUBCODE_<KIND>` to word the hold differently. */
const holdFor = (knob: string, kind: string, subcode: number, reason: string): string => `
  HOLD_REASON_${kind} = ${reason}
  ${holdIf(knob, `$(HOLD_SUBCODE_${kind}:${subcode})`, `$(HOLD_REASON_${kind})`)}`;

const PUBLISH_CPUS_USAGE = `
  CpusUsage = ifthenelse(TotalLoadAvg > 0.0 && Activity!="Idle", \\
    CondorLoadAvg/TotalLoadAvg*MIN({TotalLoadAvg, $(DETECTED_CORES)}), 0)
  ${append("STARTD_ATTRS", "CpusUsage")}`;

const CPU_EXCEEDED = `${PUBLISH_CPUS_USAGE}\nCPU_EXCEEDED = (CpusUsage > Cpus + 0.8)`;
const DISK_EXCEEDED = "DISK_EXCEEDED = (JobUniverse != 13 && DiskUsage =!= UNDEFINED && DiskUsage > Disk)";
const MEMORY_EXCEEDED = "MEMORY_EXCEEDED = (JobUniverse != 13 && MemoryUsage =!= UNDEFINED && MemoryUsage > Memory)";

const runtimeLimit = (seconds?: string): string => `MAX_JOB_RUNTIME = ${word(seconds, "24*3600")}`;
const runtimeExceeded = (knob: string, seconds?: string): string => `
  ${runtimeLimit(seconds)}
  ${knob} = (JobState == "Running") && ((time() - JobCurrentStartDate) > $(MAX_JOB_RUNTIME))`;

/** The slots' connection to the keyboard is named so that the linter reports what Kuntur cannot see of it. */
const desktop = (terms: string, policy: Readonly<Record<string, string>>): string => `
  use FEATURE : ${terms}
  IS_OWNER = (START =?= False)
  SLOTS_CONNECTED_TO_KEYBOARD = 1000000
  ${lines(policy)}`;

/** A desktop that evicts jobs and never suspends them. */
const evictingDesktop = (start: string, leave: string): string =>
  desktop("Policy_Expr_Fragments", {
    START: start,
    PREEMPT: leave,
    SUSPEND: "False",
    CONTINUE: "True",
    KILL: "False",
    WANT_SUSPEND: "False",
    WANT_VACATE: "True",
    MaxJobRetirementTime: "0",
  });

const workingHours = (hours: readonly string[]): string => `use FEATURE : Policy_Hours_To_Start(${rest(hours)})`;

const IS_UNUSED = "(KeyboardIdle > $(StartIdleTime) && $(CpuIdle))";
const IS_IN_USE = "(KeyboardIdle < $(PreemptKeyboardIdleTime) || $(CpuBusyTimer) > $(PreemptCpuBusyTime))";

export const POLICIES: Category = {
  Always_Run_Jobs: () =>
    lines({ ...ALWAYS_RUN, MaxJobRetirementTime: "2147483647", NEGOTIATOR_CONSIDER_PREEMPTION: "False" }),
  Desktop: () => desktop("Policy_Expr_Fragments", DESKTOP_POLICY),
  UWCS_Desktop: () => {
    const knobs = Object.keys({ ...DESKTOP_POLICY, ...DESKTOP_MATCHING });
    return desktop("UWCS_Desktop_Policy_Values", Object.fromEntries(knobs.map((knob) => [knob, `$(UWCS_${knob})`])));
  },
  Desktop_Hours: (...hours) => workingHours(hours) + evictingDesktop("$(RunJobsHours)", "$(NoJobsHours)"),
  Desktop_Idle: (...hours) => `
    ${rest(hours) && workingHours(hours)}
    PreemptKeyboardIdleTime = 60
    PreemptCpuBusyTime = 120
    ${evictingDesktop(`${IS_UNUSED} || $(RunJobsHours:false)`, `${IS_IN_USE} && $(NoJobsHours:true)`)}`,

  Preempt_If: preemptIf,
  Want_Hold_If: holdIf,
  Limit_Job_Runtimes: (seconds) => `
    ${runtimeLimit(seconds)}
    PREEMPT = (Activity == "Busy") && ((time() - EnteredCurrentActivity) > $(MAX_JOB_RUNTIME))
    MaxJobRetirementTime = $(MAX_JOB_RUNTIME)+120`,
  Preempt_If_Runtime_Exceeds: (seconds) =>
    runtimeExceeded("PREEMPT_RUNTIME_EXCEEDS", seconds) + preemptIf("PREEMPT_RUNTIME_EXCEEDS"),
  Hold_If_Runtime_Exceeds: (seconds) =>
    runtimeExceeded("HOLD_RUNTIME_EXCEEDS", seconds) +
    holdFor("HOLD_RUNTIME_EXCEEDS", "RUNTIME_EXCEEDS", 103, "runtime exceeded maximum ($(MAX_JOB_RUNTIME) seconds)"),
  Preempt_If_Cpus_Exceeded: () => CPU_EXCEEDED + preemptIf("CPU_EXCEEDED"),
  Hold_If_Cpus_Exceeded: () =>
    CPU_EXCEEDED + holdFor("CPU_EXCEEDED", "CPU_EXCEEDED", 101, "CPU usage exceeded request_cpus"),
  Preempt_If_Memory_Exceeded: () => MEMORY_EXCEEDED + preemptIf("MEMORY_EXCEEDED"),
  Hold_If_Memory_Exceeded: () =>
    MEMORY_EXCEEDED + holdFor("MEMORY_EXCEEDED", "MEMORY_EXCEEDED", 102, "memory usage exceeded request_memory"),
  Preempt_If_Disk_Exceeded: () => DISK_EXCEEDED + preemptIf("DISK_EXCEEDED"),
  Hold_If_Disk_Exceeded: () =>
    DISK_EXCEEDED + holdFor("DISK_EXCEEDED", "DISK_EXCEEDED", 104, "disk usage exceeded allocated disk"),
  Startd_Publish_CpusUsage: () => PUBLISH_CPUS_USAGE,
};
