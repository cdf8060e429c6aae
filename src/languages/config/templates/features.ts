import { append, type Category, required, rest, type Template, word } from "./template.ts";

function cronJob(daemon: string | undefined, name: string | undefined, knobs: Record<string, string>): string {
  const lines = Object.entries(knobs)
    .filter(([, value]) => value !== "")
    .map(([knob, value]) => `${required(daemon)}_${required(name)}_${knob} = ${value}`);
  return [append(`${required(daemon)}_JOBLIST`, required(name)), ...lines].join("\n");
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

/** Names for the conditions that desktop policies are written in. */
const POLICY_TERMS = `
  ActivationTimer = ifThenElse(JobStart =!= UNDEFINED, (time() - JobStart), 0)
  NonCondorLoadAvg = (LoadAvg - CondorLoadAvg)
  CpuIdle = ($(NonCondorLoadAvg) <= $(BackgroundLoad))
  CpuBusy = ($(NonCondorLoadAvg) >= $(HighLoad))
  CpuBusyTimer = IfThenElse(CpuBusyValue is 1, time() - CpuBusyTime, 0)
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

  Remote_Runtime_Config: () => `
    ENABLE_RUNTIME_CONFIG = True
    ALLOW_CONFIG = $(ALLOW_ADMINISTRATOR)`,
  Remote_Config: () => `
    use FEATURE : Remote_Runtime_Config
    ENABLE_PERSISTENT_CONFIG = True
    PERSISTENT_CONFIG_DIR = $(SPOOL)`,

  ScheddUserMapFile: userMap,
  SetJobAttrFromUserMap: (target, source, map, file) => `
    ${word(file) && userMap(word(map), word(file))}
    ${append("JOB_TRANSFORM_NAMES", `Set${required(target)}`)}
    JOB_TRANSFORM_Set${required(target)} = EVALSET ${required(target)} userMap("${word(map)}", ${word(source)}, ${required(target)})`,
  AssignAccountingGroup: (file) => `
    ${userMap("AssignAccountingGroup", word(file))}
    ${append("IMMUTABLE_JOB_ATTRS", "AcctGroup AcctGroupUser AccountingGroup")}
    ${append("JOB_TRANSFORM_NAMES", "AssignAccountingGroup")}
    JOB_TRANSFORM_AssignAccountingGroup @=end
      EVALSET AcctGroup userMap("AssignAccountingGroup", Owner, AcctGroup)
      EVALSET AcctGroupUser Owner
      EVALSET AccountingGroup strcat(AcctGroup, ".", Owner)
    @end`,
  OAuth: () => `
    DAEMON_LIST = $(DAEMON_LIST),CREDMON_OAUTH
    SEC_CREDENTIAL_DIRECTORY_OAUTH = /var/lib/condor/oauth_credentials`,

  KRB: () => append("DAEMON_LIST", "CREDD CREDMON_KRB"),
  Adstash: () => append("DAEMON_LIST", "ADSTASH"),
  Ganglia: () => append("DAEMON_LIST", "GANGLIAD"),
  Librarian: () => "USING_LIBRARIAN = true",
  HPC_Annex: () => "HPC_ANNEX_ENABLED = true",
  ChildCollector: (number) => `
    COLLECTOR${required(number)} = $(COLLECTOR)
    ${append("DAEMON_LIST", `COLLECTOR${required(number)}`)}`,
  CommonCloudAttributesAWS: () =>
    oneShot("STARTD_CRON", "CloudAttributes", "$(LIBEXEC)/common-cloud-attributes-aws.py"),
  CommonCloudAttributesGoogle: () =>
    oneShot("STARTD_CRON", "CloudAttributes", "$(LIBEXEC)/common-cloud-attributes-google.py"),
  JobsHaveInstanceIDs: () => append("SYSTEM_JOB_MACHINE_ATTRS", "InstanceID"),

  Policy_Expr_Fragments: () => POLICY_TERMS,
  UWCS_Desktop_Policy_Values: () =>
    [POLICY_TERMS, ...Object.entries(DESKTOP_POLICY).map(([knob, value]) => `UWCS_${knob} = ${value}`)].join("\n"),
};
