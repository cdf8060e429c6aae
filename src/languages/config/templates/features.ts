import { append, type Category, lines, required, rest, type Template, word } from "./template.ts";

function cronJob(daemon: string | undefined, name: string | undefined, knobs: Record<string, string>): string {
  const given = Object.fromEntries(Object.entries(knobs).filter(([, value]) => value !== ""));
  return `
    ${append(`${required(daemon)}_JOBLIST`, required(name))}
    ${lines(given, `${required(daemon)}_${required(name)}_`)}`;
}

const command = ([program, args]: string[]): Record<string, string> => ({
  EXECUTABLE: required(program),
  ARGS: word(args),
});

const oneShot: Template = (daemon, name, ...args) =>
  cronJob(daemon, name, { MODE: "OneShot", KILL: "true", RECONFIG_RERUN: "true", ...command(args) });
const periodic: Template = (daemon, name, period, ...args) =>
  cronJob(daemon, name, { MODE: "Periodic", PERIOD: word(period), ...command(args) });
const continuous: Template = (daemon, name, ...args) =>
  cronJob(daemon, name, { MODE: "WaitForExit", PERIOD: "0", ...command(args) });

const slots = (type: string, count: string, share: string, isPartitionable: boolean): string => `
  NUM_SLOTS_TYPE_${type} = ${count}
  SLOT_TYPE_${type} = ${share}
  SLOT_TYPE_${type}_PARTITIONABLE = ${isPartitionable}`;

const userMap: Template = (name, file) => `
  ${append("SCHEDD_CLASSAD_USER_MAP_NAMES", required(name))}
  CLASSAD_USER_MAPFILE_${required(name)} = ${required(file)}`;

/** A bare name in a submit requirement would be looked for in the access point's ad first. */
const requirement = (name: string, test: string, reason: string): string => `
  ${append("SUBMIT_REQUIREMENT_NAMES", name)}
  SUBMIT_REQUIREMENT_${name} = ${test}
  SUBMIT_REQUIREMENT_${name}_REASON = ${reason}`;

function fromUserMap(target: string, source: string, map: string, file: string): string {
  const reason = `strcat("The map ${map} gives no ${target} for ", TARGET.${source} ?: "a job without ${source}")`;
  return `
    ${file && userMap(map, file)}
    ${append("JOB_TRANSFORM_NAMES", `Set${target}`)}
    JOB_TRANSFORM_Set${target} = EVALSET ${target} userMap("${map}", ${source}, ${target})
    ${requirement(`Require${target}`, `TARGET.${target} isnt undefined`, reason)}`;
}

const OWN_GROUPS_ONLY = requirement(
  "CheckRequestedGroup",
  "TARGET.RequestedAcctGroup is undefined || TARGET.RequestedAcctGroup == TARGET.AcctGroup",
  'strcat(TARGET.Owner, " is not a member of the accounting group ", TARGET.RequestedAcctGroup)',
);
const SOME_GROUP = requirement(
  "AssignAccountingGroup",
  "TARGET.AcctGroup isnt undefined",
  'strcat(TARGET.Owner, " is not a member of any accounting group")',
);

const cloudAttributes = (provider: string, args: readonly string[]): string => `
  ${oneShot("STARTD_CRON", "cloud", `$(LIBEXEC)/common-cloud-attributes-${provider}.py`, rest(args))}
  STARTD_CRON_cloud_PREFIX = Cloud`;

/** No job starts in the last half hour before work, and jobs leave ten minutes before it. */
const workingHours: Template = (start, end, firstDay, lastDay) => {
  const days = word(firstDay) && ` && ClockDay >= ${word(firstDay)} && ClockDay <= ${word(lastDay, "5")}`;
  const atWork = (leadMinutes: number): string =>
    `(ClockMin >= 60 * (${word(start, "8")}) - ${leadMinutes} && ClockMin <= 60 * (${word(end, "17")})${days})`;
  return `
    RunJobsHours = (!${atWork(30)})
    NoJobsHours = ${atWork(9)}`;
};

/**
 * Names for the conditions that desktop policies are written in. Kuntur does not time how long the load has been high,
 * so it counts as high since the slot's activity began. The latch is named so that the linter reports the difference.
 */
const POLICY_TERMS = `
  ActivationTimer = ifThenElse(JobStart =!= UNDEFINED, (time() - JobStart), 0)
  NonCondorLoadAvg = (LoadAvg - CondorLoadAvg)
  CpuIdle = ($(NonCondorLoadAvg) <= $(BackgroundLoad))
  CpuBusy = ($(NonCondorLoadAvg) >= $(HighLoad))
  CpuBusyTimer = ifThenElse($(CpuBusy), $(ActivityTimer), 0)
  ${append("STARTD_LATCH_EXPRS", "CpuBusy")}
  KeyboardBusy = (KeyboardIdle < $(MINUTE))
  KeyboardNotBusy = ($(KeyboardBusy) == False)
  ConsoleBusy = (ConsoleIdle < $(MINUTE))
  JustCPU = ($(CpuBusy) && $(KeyboardNotBusy))
  MachineBusy = ($(CpuBusy) || $(KeyboardBusy))`;

/** When a desktop takes jobs, and when it gives way to its owner. */
export const DESKTOP_POLICY: Readonly<Record<string, string>> = {
  START: '((KeyboardIdle > $(StartIdleTime)) && ( $(CpuIdle) || (State != "Unclaimed" && State != "Owner")) )',
  SUSPEND: "($(KeyboardBusy) || ( ($(CpuBusyTimer) > 120) && $(ActivationTimer) > 90))",
  CONTINUE: "($(CpuIdle) && ($(ActivityTimer) > 10) && (KeyboardIdle > $(ContinueIdleTime)))",
  PREEMPT:
    '(((Activity == "Suspended") && ($(ActivityTimer) > $(MaxSuspendTime))) || (SUSPEND && (WANT_SUSPEND == False)))',
  KILL: "False",
  WANT_SUSPEND: "($(SmallJob) || $(KeyboardNotBusy) || $(IsVanilla) ) && ( $(SUSPEND))",
  WANT_VACATE: "$(ActivationTimer) > 600 || $(IsVanilla)",
  MaxJobRetirementTime: "0",
};

/** What `UWCS_Desktop` also asks of the negotiator: idle slots first, and preemption only after an hour. */
export const DESKTOP_MATCHING: Readonly<Record<string, string>> = {
  PREEMPTION_REQUIREMENTS:
    "MY.NiceUser =?= True || (RemoteGroup =?= SubmitterGroup && $(StateTimer) > $(HOUR) && RemoteUserPrio > 1.2 * TARGET.SubmitterUserPrio)",
  PREEMPTION_RANK: "1000000 * RemoteUserPrio - (TotalJobRunTime ?: 0)",
  NEGOTIATOR_PRE_JOB_RANK: "10000000 * MY.Rank + 1000000 * isUndefined(RemoteOwner) - 100000 * Cpus - Memory",
  NEGOTIATOR_POST_JOB_RANK: "ifThenElse(isUndefined(RemoteOwner), (KFlops ?: 1000) - SlotID, 0)",
};

export const ALWAYS_RUN: Readonly<Record<string, string>> = {
  START: "True",
  SUSPEND: "False",
  CONTINUE: "True",
  PREEMPT: "False",
  KILL: "False",
  WANT_SUSPEND: "False",
  WANT_VACATE: "True",
  CLAIM_WORKLIFE: "1200",
  PREEMPTION_REQUIREMENTS: "False",
};

export const FEATURES: Category = {
  PartitionableSlot: (type, ...share) => slots(word(type, "1"), "1", rest(share, "100%"), true),
  StaticSlots: (type, count, ...share) => slots(word(type, "1"), word(count, "$(NUM_CPUS)"), rest(share), false),

  GPUs: (...options) => `
    MACHINE_RESOURCE_INVENTORY_GPUs = $(LIBEXEC)/condor_gpu_discovery ${rest(options)} -properties $(GPU_DISCOVERY_EXTRA)
    use FEATURE : GPUsMonitor`,
  GPUsMonitor: () => `
    use FEATURE : Monitor(GPUs, WaitForExit, 300, $(GPU_MONITOR), SUM:GPUs, PEAK:GPUsMemory)
    ${append("STARTD_JOB_ATTRS", "GPUsUsage GPUsMemoryUsage")}`,
  Monitor: (resource, mode, period, program, ...metrics) =>
    cronJob("STARTD_CRON", `${word(resource)}_MONITOR`, {
      MODE: word(mode),
      PERIOD: word(period),
      EXECUTABLE: word(program),
      METRICS: rest(metrics),
    }),

  OneShotCronHook: oneShot,
  PeriodicCronHook: periodic,
  ContinuousCronHook: continuous,
  StartdCronOneShot: (...args) => oneShot("STARTD_CRON", ...args),
  StartdCronPeriodic: (...args) => periodic("STARTD_CRON", ...args),
  StartdCronContinuous: (...args) => continuous("STARTD_CRON", ...args),
  ScheddCronOneShot: (...args) => oneShot("SCHEDD_CRON", ...args),
  ScheddCronPeriodic: (...args) => periodic("SCHEDD_CRON", ...args),
  ScheddCronContinuous: (...args) => continuous("SCHEDD_CRON", ...args),

  Remote_Runtime_Config: (...knobs) => `
    ENABLE_RUNTIME_CONFIG = True
    ${rest(knobs) && append("SETTABLE_ATTRS_CONFIG", rest(knobs))}
    ALLOW_CONFIG = $(ALLOW_ADMINISTRATOR)`,
  Remote_Config: (...knobs) => `
    use FEATURE : Remote_Runtime_Config(${rest(knobs)})
    ENABLE_PERSISTENT_CONFIG = True
    PERSISTENT_CONFIG_DIR = $(SPOOL)`,

  ScheddUserMapFile: userMap,
  SetJobAttrFromUserMap: (target, source, map, file) =>
    fromUserMap(required(target), required(source), required(map), word(file)),
  AssignProjectName: (map, file) => fromUserMap("ProjectName", "Owner", required(map), word(file)),
  AssignAccountingGroup: (file, checksRequest) => `
    ${userMap("AssignAccountingGroup", word(file))}
    ${append("IMMUTABLE_JOB_ATTRS", "AcctGroup AcctGroupUser AccountingGroup")}
    ${append("JOB_TRANSFORM_NAMES", "AssignAccountingGroup")}
    JOB_TRANSFORM_AssignAccountingGroup @=end
      COPY AcctGroup RequestedAcctGroup
      EVALSET AcctGroup userMap("AssignAccountingGroup", Owner, AcctGroup)
      EVALSET AcctGroupUser Owner
      EVALSET AccountingGroup strcat(AcctGroup, ".", Owner)
    @end
    if ${word(checksRequest, "true")}
      ${OWN_GROUPS_ONLY}
    endif
    ${SOME_GROUP}`,
  OAuth: () => `
    DAEMON_LIST = $(DAEMON_LIST),CREDMON_OAUTH
    SEC_CREDENTIAL_DIRECTORY_OAUTH = /var/lib/condor/oauth_credentials`,

  KRB: () => append("DAEMON_LIST", "CREDD CREDMON_KRB"),
  Adstash: () => append("DAEMON_LIST", "ADSTASH"),
  Ganglia: () => append("DAEMON_LIST", "GANGLIAD"),
  Librarian: () => `USING_LIBRARIAN = true\n${append("DAEMON_LIST", "LIBRARIAN")}`,
  HPC_Annex: () => `
    HPC_ANNEX_ENABLED = true
    ${requirement("NoAnnex", "TARGET.TargetAnnexName is undefined", '"Kuntur has no annexes"')}`,
  ChildCollector: (number) => `
    COLLECTOR${required(number)} = $(COLLECTOR)
    ${append("DAEMON_LIST", `COLLECTOR${required(number)}`)}`,
  CommonCloudAttributesAWS: (...args) => cloudAttributes("aws", args),
  CommonCloudAttributesGoogle: (...args) => cloudAttributes("google", args),
  JobsHaveInstanceIDs: () => append("SYSTEM_JOB_MACHINE_ATTRS", "CloudInstanceID"),

  Policy_Expr_Fragments: () => POLICY_TERMS,
  Policy_Hours_To_Start: workingHours,
  UWCS_Desktop_Policy_Values: () => `${POLICY_TERMS}\n${lines({ ...DESKTOP_POLICY, ...DESKTOP_MATCHING }, "UWCS_")}`,
  TestingMode_Policy_Values: () => lines({ ...ALWAYS_RUN, PREEMPTION_RANK: "0" }, "TESTINGMODE_"),
};
