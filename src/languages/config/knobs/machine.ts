import { acted, missing, restriction, type Topic } from "./knob.ts";

const restart = true;

export const SLOTS: Topic = {
  title: "Slots and resources",
  role: "agent",
  knobs: [
    acted("STARTD_NAME", "text", "The agent's name, if not the machine's", { restart }),
    acted("NUM_CPUS", "integer", "Cores on offer", { default: "$(DETECTED_CPUS_LIMIT)", restart }),
    acted("MEMORY", "integer", "MiB on offer, in place of what is detected", { restart }),
    acted("RESERVED_MEMORY", "integer", "MiB kept back from jobs", { default: "0", restart }),
    acted("DISK", "integer", "KiB of disk on offer, in place of what is free", { restart }),
    acted("RESERVED_DISK", "integer", "MiB of disk kept back from jobs", { restart }),
    acted("NUM_SLOTS", "integer", "Divides the machine into this many equal static slots", { restart }),
    acted("SLOT_TYPE_<N>", "text", "A slot's share, such as cpus=2, memory=25%", { restart }),
    acted("NUM_SLOTS_TYPE_<N>", "integer", "How many slots there are of that type", { restart }),
    acted("SLOT_TYPE_<N>_PARTITIONABLE", "boolean", "Whether jobs carve their own slots from it", { restart }),
    acted("MACHINE_RESOURCE_NAMES", "list", "If set, the only custom resources that count", { restart }),
    missing("MACHINE_RESOURCE_INVENTORY_<Name>", "text", "A program that detects a resource", { restart }),
    acted("MACHINE_RESOURCE_<Name>", "text", "A custom resource: a count, or a list of ids", { restart }),
    acted("STARTD_ATTRS", "list", "Knobs copied into every slot ad, as expressions"),
    restriction("SLOT<N>_USER", "text", "Runs a slot's jobs under an account of their own"),
    missing("SLOT<N>_EXECUTE", "path", "A slot's own folder for sandboxes", { restart }),
    acted("SLOT_WEIGHT", "slot expression", "What a slot's use costs", { default: "Cpus" }),
    acted("MODIFY_REQUEST_EXPR_REQUESTCPUS", "expression", "Rounds a job's cores", {
      default: "quantize(RequestCpus,{1})",
    }),
    acted("MODIFY_REQUEST_EXPR_REQUESTMEMORY", "expression", "Rounds a job's memory", {
      default: "quantize(RequestMemory,{128})",
    }),
    acted("MODIFY_REQUEST_EXPR_REQUESTDISK", "expression", "Rounds a job's disk", {
      default: "quantize(RequestDisk,{1024})",
    }),
    acted("MODIFY_REQUEST_EXPR_REQUEST<Name>", "expression", "Rounds its request for a custom resource"),
    restriction("MAX_NUM_CPUS", "integer", "Caps the detected cores; use NUM_CPUS", {
      restrictsIf: (value) => Number(value) !== 0,
    }),
    restriction("OFFLINE_MACHINE_RESOURCE_<Name>", "list", "Withholds some devices; leave them out of the resource"),
  ],
};

export const POLICY: Topic = {
  title: "Machine policy",
  role: "agent",
  knobs: [
    acted("START", "slot expression", "Whether a slot takes a job", { default: "True" }),
    acted("WithinResourceLimits", "slot expression", "Whether a job fits a slot; generated unless set"),
    acted("RANK", "slot expression", "How much a slot likes a job"),
    acted("MachineMaxVacateTime", "slot expression", "Seconds from SIGTERM to SIGKILL", {
      default: "$(MaxVacateTime)",
    }),
    acted("PREEMPT", "slot expression", "When to evict a job", { default: "False" }),
    acted("SUSPEND", "slot expression", "When to pause a job", { default: "False" }),
    acted("CONTINUE", "slot expression", "When to resume it", { default: "True" }),
    acted("KILL", "slot expression", "When to cut an eviction short", { default: "False" }),
    acted("WANT_SUSPEND", "slot expression", "Whether SUSPEND applies rather than PREEMPT", { default: "False" }),
    acted("WANT_VACATE", "slot expression", "Whether an eviction starts with SIGTERM", { default: "True" }),
    acted("WANT_HOLD", "slot expression", "Whether an evicted job is held"),
    acted("WANT_HOLD_REASON", "slot expression", "The reason for that hold"),
    acted("WANT_HOLD_SUBCODE", "slot expression", "Its subcode"),
    acted("MAXJOBRETIREMENTTIME", "slot expression", "Seconds that a job is safe from eviction", { default: "0" }),
    acted("IS_OWNER", "slot expression", "When a slot is shown as its owner's", { default: "False" }),
    ...["PREEMPT", "SUSPEND", "CONTINUE", "KILL", "WANT_SUSPEND", "WANT_VACATE"].map((knob) =>
      acted(`${knob}_VANILLA`, "slot expression", `Takes the place of ${knob}`),
    ),
    acted("STARTD_JOB_ATTRS", "list", "Attributes of a running job that are copied into its slot's ad"),
    missing("CLAIM_WORKLIFE", "integer", "Seconds that a claim takes further jobs", { default: "1200" }),
    missing("DEFAULT_DRAINING_START_EXPR", "slot expression", "START during a drain"),
  ],
};

export const JOBS: Topic = {
  title: "Running jobs",
  role: "agent",
  knobs: [
    acted("STARTER_JOB_ENVIRONMENT", "text", "Variables given to every job"),
    acted("STARTER_NUM_THREADS_ENV_VARS", "list", "Variables set to the job's number of cores", {
      default:
        "CUBACORES GOMAXPROCS JULIA_NUM_THREADS MKL_NUM_THREADS NUMEXPR_NUM_THREADS OMP_NUM_THREADS OMP_THREAD_LIMIT " +
        "OPENBLAS_NUM_THREADS PYTHON_CPU_COUNT ROOT_MAX_THREADS TF_LOOP_PARALLEL_ITERATIONS TF_NUM_THREADS",
    }),
    acted("STARTER_SETS_HOME_ENV", "boolean", "Whether jobs are given HOME", { default: "true" }),
    acted("JOB_RENICE_INCREMENT", "expression", "The niceness of jobs", { default: "0" }),
    missing("CGROUP_MEMORY_LIMIT_POLICY", "text", "Whether a job over its memory is held", { default: "hard" }),
    missing("BASE_CGROUP", "text", "The cgroup that holds the jobs", { default: "htcondor", restart }),
    missing("MOUNT_UNDER_SCRATCH", "text", "Folders that each job has its own copy of", { default: '"/tmp,/var/tmp"' }),
    restriction("USER_JOB_WRAPPER", "path", "A program that every job must run under"),
    restriction("STARTER_JOB_HOOK_KEYWORD", "text", "Hooks that every job must pass"),
    restriction("STARTER_ALLOW_RUNAS_OWNER", "text", "If false, jobs never run under their owner's account", {
      restrictsIf: (value) => value.toLowerCase() !== "true",
    }),
    restriction("NOBODY_SLOT_USER", "text", "The account for jobs from other domains"),
    restriction("STARTD_ENFORCE_DISK_LIMITS", "boolean", "Confines each job to its disk request"),
    restriction("ENCRYPT_EXECUTE_DIRECTORY", "boolean", "Encrypts sandboxes", { default: "false" }),
    restriction("NO_JOB_NETWORKING", "boolean", "Cuts jobs off from the network"),
    restriction("USE_PID_NAMESPACES", "boolean", "Hides other processes from jobs"),
    restriction("DISABLE_SETUID", "boolean", "Keeps jobs from gaining privileges", { default: "false" }),
    restriction("ASSIGN_CPU_AFFINITY", "boolean", "Pins jobs to their cores"),
    restriction("ENFORCE_CPU_AFFINITY", "boolean", "Pins slots to listed cores"),
    restriction("NAMED_CHROOT", "list", "Roots that jobs may be confined to"),
    restriction("USE_DEFAULT_CONTAINER", "boolean", "Runs every job in a container"),
    restriction("SINGULARITY_JOB", "expression", "Which jobs must run in a container", {
      restrictsIf: (value) => value.toLowerCase() !== "false",
    }),
    restriction("STARTER_RLIMIT_AS", "expression", "Limits a job's address space", {
      default: "0",
      restrictsIf: (value) => !(Number(value) <= 0),
    }),
  ],
};
