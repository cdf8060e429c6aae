import { UserError } from "../../../base/errors.ts";
import { nearestName } from "../../../base/names.ts";
import { excerpt, type Source } from "../../macros/index.ts";

/**
 * Gives the configuration lines that `use CATEGORY : NAME(ARGUMENT, ...)` stands for. The arguments come untrimmed, so
 * that a last one which holds commas can be joined again as it was written.
 */
type Template = (...args: string[]) => string;

/** By each name's usual spelling. */
type Category = Readonly<Record<string, Template>>;

/** An argument, or `fallback` if it is blank or absent. */
function word(argument: string | undefined, fallback = ""): string {
  return argument?.trim() || fallback;
}

function required(argument: string | undefined): string {
  if (word(argument) !== "") return word(argument);
  throw new UserError({
    code: "template-argument",
    problem: "the template needs more arguments",
    cure: "give them in parentheses after its name",
  });
}

/** The remaining arguments as one. */
function rest(args: readonly string[], fallback = ""): string {
  return word(args.join(","), fallback);
}

/** A line that adds to a list. */
function append(knob: string, items: string): string {
  return `${knob} = $(${knob}) ${items}`;
}

/** A line for each knob. */
function lines(knobs: Readonly<Record<string, string>>, prefix = ""): string {
  return Object.entries(knobs)
    .map(([knob, value]) => `${prefix}${knob} = ${value}`)
    .join("\n");
}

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
const DESKTOP_POLICY: Readonly<Record<string, string>> = {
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
const DESKTOP_MATCHING: Readonly<Record<string, string>> = {
  PREEMPTION_REQUIREMENTS:
    "MY.NiceUser =?= True || (RemoteGroup =?= SubmitterGroup && $(StateTimer) > $(HOUR) && RemoteUserPrio > 1.2 * TARGET.SubmitterUserPrio)",
  PREEMPTION_RANK: "1000000 * RemoteUserPrio - (TotalJobRunTime ?: 0)",
  NEGOTIATOR_PRE_JOB_RANK: "10000000 * MY.Rank + 1000000 * isUndefined(RemoteOwner) - 100000 * Cpus - Memory",
  NEGOTIATOR_POST_JOB_RANK: "ifThenElse(isUndefined(RemoteOwner), (KFlops ?: 1000) - SlotID, 0)",
};

const ALWAYS_RUN: Readonly<Record<string, string>> = {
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

const FEATURES: Category = {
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

const useWorkingHours = (hours: readonly string[]): string => `use FEATURE : Policy_Hours_To_Start(${rest(hours)})`;

const IS_UNUSED = "(KeyboardIdle > $(StartIdleTime) && $(CpuIdle))";
const IS_IN_USE = "(KeyboardIdle < $(PreemptKeyboardIdleTime) || $(CpuBusyTimer) > $(PreemptCpuBusyTime))";

const POLICIES: Category = {
  Always_Run_Jobs: () =>
    lines({ ...ALWAYS_RUN, MaxJobRetirementTime: "2147483647", NEGOTIATOR_CONSIDER_PREEMPTION: "False" }),
  Desktop: () => desktop("Policy_Expr_Fragments", DESKTOP_POLICY),
  UWCS_Desktop: () => {
    const knobs = Object.keys({ ...DESKTOP_POLICY, ...DESKTOP_MATCHING });
    return desktop("UWCS_Desktop_Policy_Values", Object.fromEntries(knobs.map((knob) => [knob, `$(UWCS_${knob})`])));
  },
  Desktop_Hours: (...hours) => useWorkingHours(hours) + evictingDesktop("$(RunJobsHours)", "$(NoJobsHours)"),
  Desktop_Idle: (...hours) => `
    ${rest(hours) && useWorkingHours(hours)}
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

const joinPool = (role: string) => (host?: string) =>
  `
  ${word(host) && `CONDOR_HOST = ${host}`}
  use SECURITY : get_htcondor_idtokens
  use ROLE : ${role}`;

const ROLES: Category = {
  CentralManager: () => append("DAEMON_LIST", "COLLECTOR NEGOTIATOR"),
  Execute: () => append("DAEMON_LIST", "STARTD"),
  Submit: () => append("DAEMON_LIST", "SCHEDD"),
  Personal: () => `
    CONDOR_HOST = 127.0.0.1
    COLLECTOR_HOST = $(CONDOR_HOST):0
    DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR STARTD SCHEDD
    RunBenchmarks = 0`,
  get_htcondor_central_manager: joinPool("CentralManager"),
  get_htcondor_execute: joinPool("Execute"),
  get_htcondor_submit: (host) => `${joinPool("Submit")(host)}\n${append("ALLOW_WRITE", "*")}`,
};

const ADMIT_FLOCKING = `
  ALLOW_NEGOTIATOR_SCHEDD = $(ALLOW_NEGOTIATOR) $(FLOCK_NEGOTIATOR_HOSTS)
  ALLOW_READ_COLLECTOR = $(ALLOW_READ) $(FLOCK_FROM)
  ALLOW_READ_STARTD = $(ALLOW_READ) $(FLOCK_FROM)
  ALLOW_WRITE_COLLECTOR = $(ALLOW_WRITE) $(FLOCK_FROM)
  ALLOW_WRITE_STARTD = $(ALLOW_WRITE) $(FLOCK_FROM)`;

const trust = (manager: string, thisMachine: string): string => `
  ALLOW_READ = *
  ALLOW_WRITE = ${thisMachine}
  ALLOW_DAEMON = ${thisMachine}
  ALLOW_ADMINISTRATOR = ${manager}
  ALLOW_NEGOTIATOR = ${manager}
  ${ADMIT_FLOCKING}`;

/** `poolPassword` is the identity of whoever knows the pool's password. */
const recommended =
  (model: string, poolPassword: string, optional: readonly string[]): Template =>
  (service, firstAdministrator, ...administrators) => {
    const daemons = `${word(service, "condor")}@* ${poolPassword}`;
    return `
      use SECURITY : Strong
      ${optional.map((feature) => `SEC_${feature} = OPTIONAL`).join("\n")}
      ALLOW_READ = *
      ALLOW_WRITE = *
      ALLOW_DAEMON = ${daemons}
      ALLOW_NEGOTIATOR = ${daemons}
      ALLOW_ADMINISTRATOR = ${daemons} ${word(firstAdministrator, "root@*")} ${rest(administrators)}
      SECURITY_MODEL = ${model}`;
  };

const recommendedSince24 = recommended("24.0", "condor@password", ["READ_AUTHENTICATION", "CLIENT_AUTHENTICATION"]);

const SECURITY_MODELS: Category = {
  With_Authentication: () => `
    SEC_DEFAULT_AUTHENTICATION = required
    SEC_DEFAULT_INTEGRITY = required`,
  Strong: () => `
    use SECURITY : With_Authentication
    SEC_DEFAULT_ENCRYPTION = required`,
  Host_Based: () => `
    ${trust("$(CONDOR_HOST)", "$(FULL_HOSTNAME) $(IPV4_ADDRESS) $(IPV6_ADDRESS)")}
    LEGACY_ALLOW_SEMANTICS = true`,
  User_Based: () => `
    use SECURITY : With_Authentication
    if $(CondorIsAdmin:true)
      authuser = $(authuser:condor)
    else
      authuser = $(authuser:$(USERNAME))
    endif
    ${trust("$(authuser)@$(CONDOR_HOST)", "$(authuser)@$(FULL_HOSTNAME) $(authuser)@$(IP_ADDRESS)")}`,
  FIPS: () => `
    use SECURITY : Strong
    FIPS = True
    SEC_DEFAULT_CRYPTO_METHODS = AES`,
  Recommended: recommendedSince24,
  Recommended_v9_0: recommended("9.0", "condor_pool@*", ["READ_AUTHENTICATION", "READ_ENCRYPTION", "READ_INTEGRITY"]),
  Recommended_v24_0: recommendedSince24,
  get_htcondor_idtokens: () => `
    use SECURITY : Strong
    TRUST_DOMAIN = $(CONDOR_HOST)
    SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS, FS
    SEC_READ_AUTHENTICATION_METHODS = IDTOKENS, FS, ANONYMOUS
    SEC_CLIENT_AUTHENTICATION_METHODS = IDTOKENS, FS, ANONYMOUS
    ALLOW_READ = *
    ALLOW_WRITE = condor@$(TRUST_DOMAIN)
    ALLOW_DAEMON = condor@$(TRUST_DOMAIN)
    ALLOW_NEGOTIATOR = condor@$(TRUST_DOMAIN)
    ALLOW_ADMINISTRATOR = root@* condor@$(TRUST_DOMAIN)`,
};

const CATEGORIES: ReadonlyMap<string, Category> = new Map([
  ["ROLE", ROLES],
  ["FEATURE", FEATURES],
  ["POLICY", POLICIES],
  ["SECURITY", SECURITY_MODELS],
]);

export function templateNames(category: string): string[] {
  return Object.keys(CATEGORIES.get(category.toUpperCase()) ?? {});
}

export function hasTemplate(category: string, name: string | undefined): boolean {
  const names = templateNames(category);
  return name === undefined ? names.length > 0 : names.some((known) => known.toLowerCase() === name.toLowerCase());
}

/** The lines behind `use CATEGORY : LIST`, one source for each template in the list. */
export function templateSources(category: string, list: string): Source[] {
  const templates = CATEGORIES.get(category.toUpperCase());
  if (!templates)
    throw unknown(`there is no template category "${excerpt(category)}"`, category, [...CATEGORIES.keys()]);
  return parseCalls(list).map(({ name, args }) => {
    const found = Object.entries(templates).find(([known]) => known.toLowerCase() === name.toLowerCase());
    if (!found) throw unknown(`use ${category} has no template "${excerpt(name)}"`, name, Object.keys(templates));
    return { file: `${category.toUpperCase()}:${found[0]}`, text: found[1](...args) };
  });
}

function unknown(problem: string, name: string, known: readonly string[]): UserError {
  const nearest = nearestName(name, known);
  const cure = nearest ? `did you mean ${nearest}?` : `use one of ${known.join(", ")}`;
  return new UserError({ code: "unknown-template", problem, cure });
}

/** Cuts `A, B(1, f(2, 3)) C` into its names and their arguments. */
function parseCalls(list: string): { name: string; args: string[] }[] {
  const calls: { name: string; args: string[] }[] = [];
  let depth = 0;
  for (const [token] of list.matchAll(/[(),]|\s+|[^(),\s]+/g)) {
    const args = calls.at(-1)?.args ?? [];
    if (token === ")") depth--;
    if (depth < 0) break;
    if (depth === 0 && token === "(") args.push("");
    else if (depth === 0 && /^[^),\s]/.test(token)) calls.push({ name: token, args: [] });
    else if (depth === 1 && token === ",") args.push("");
    else if (depth > 0) args.push((args.pop() ?? "") + token);
    if (token === "(") depth++;
  }
  if (depth === 0) return calls;
  throw new UserError({
    code: "syntax",
    problem: "the parentheses of this use line do not pair up",
    cure: "close each (",
  });
}
