import { DESKTOP_POLICY } from "./features.ts";
import { append, type Category, required, rest, type Template, word } from "./template.ts";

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

const desktop = (values: string, valueOf: (knob: string) => string | undefined): string => `
  use FEATURE : ${values}
  IS_OWNER = (START =?= False)
  ${Object.keys(DESKTOP_POLICY)
    .map((knob) => `${knob} = ${valueOf(knob)}`)
    .join("\n")}`;

/** A desktop that never suspends jobs, and that is free for all outside its working hours. */
function desktopAtWork([start, end, firstDay, lastDay]: string[], startAtWork: string, leaveAtWork: string): string {
  const days = word(firstDay) && ` && ClockDay >= ${word(firstDay)} && ClockDay <= ${word(lastDay, "5")}`;
  return `
    use POLICY : Desktop
    WorkHours = (ClockMin >= 60 * (${word(start, "8")}) && ClockMin < 60 * (${word(end, "17")})${days})
    START = !$(WorkHours) || ${startAtWork}
    PREEMPT = $(WorkHours) && ${leaveAtWork}
    SUSPEND = False
    WANT_SUSPEND = False`;
}

export const POLICIES: Category = {
  Always_Run_Jobs: () => `
    START = True
    SUSPEND = False
    CONTINUE = True
    PREEMPT = False
    KILL = False
    WANT_SUSPEND = False
    WANT_VACATE = True
    MaxJobRetirementTime = 2147483647
    CLAIM_WORKLIFE = 1200
    PREEMPTION_REQUIREMENTS = False
    NEGOTIATOR_CONSIDER_PREEMPTION = False`,
  Desktop: () => desktop("Policy_Expr_Fragments", (knob) => DESKTOP_POLICY[knob]),
  UWCS_Desktop: () => desktop("UWCS_Desktop_Policy_Values", (knob) => `$(UWCS_${knob})`),
  Desktop_Hours: (...hours) => desktopAtWork(hours, "false", "true"),
  Desktop_Idle: (...hours) => desktopAtWork(rest(hours) ? hours : ["0", "24"], "$(START)", "$(MachineBusy)"),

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
