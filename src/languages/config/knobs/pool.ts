import { acted, harmless, missing, type Topic } from "./knob.ts";

const restart = true;

export const FILES: Topic = {
  title: "Files and folders",
  role: "all",
  knobs: [
    acted("LOCAL_CONFIG_DIR", "list", "Folders whose files are read next, in byte order"),
    acted("LOCAL_CONFIG_DIR_EXCLUDE_REGEXP", "text", "Names in those folders to skip", {
      default: String.raw`^((\..*)|(.*\.pl)|(.*\.py)|(.*\.sh)|(.*~)|(#.*)|(.*\.rpmsave)|(.*\.rpmnew)|(.*\.dpkg-old)|(.*\.dpkg-dist)|(.*\.cfsaved))$`,
    }),
    acted("LOCAL_CONFIG_FILE", "list", "Files read after those folders, or one command followed by a bar"),
    acted("REQUIRE_LOCAL_CONFIG_FILE", "boolean", "Whether an absent local file is an error", { default: "true" }),
    acted("USER_CONFIG_FILE", "path", "A user's own file, read last; relative to ~/.condor", {
      default: "user_config",
    }),
    acted("AUTO_USE_<Template>", "boolean", "Applies a template, such as ROLE_Submit, after all files"),
    acted("LOCAL_DIR", "path", "Parent of this machine's working folders", { default: "$(TILDE)", restart }),
    acted("LOG", "path", "Folder of the daemons' logs", { default: "$(LOCAL_DIR)/log", restart }),
    acted("SPOOL", "path", "Folder of the store, with queue and history", { default: "$(LOCAL_DIR)/spool", restart }),
    acted("EXECUTE", "path", "Folder of the jobs' sandboxes", { default: "$(LOCAL_DIR)/execute", restart }),
    acted("LOCK", "path", "Folder of lock files", { default: "$(LOG)", restart }),
    harmless("RUN", "path", "Nothing is kept there", { default: "$(LOCK)" }),
    acted("MASTER_LOG", "path", "The supervisor's log", { default: "$(LOG)/MasterLog", restart }),
    acted("COLLECTOR_LOG", "path", "The manager's log", { default: "$(LOG)/CollectorLog", restart }),
    acted("SCHEDD_LOG", "path", "The access point's log", { default: "$(LOG)/SchedLog", restart }),
    acted("STARTD_LOG", "path", "The agent's log", { default: "$(LOG)/StartLog", restart }),
    acted("MAX_DEFAULT_LOG", "size or time", "When a daemon's log is rotated; 0 is never", { default: "10 Mb" }),
    acted("MAX_<SUBSYS>_LOG", "size or time", "Takes its place for one of those four logs"),
    acted("MAX_NUM_<SUBSYS>_LOG", "integer", "How many rotated files of that log are kept; by default 1"),
    acted("TRUNC_<SUBSYS>_LOG_ON_OPEN", "boolean", "Empties that log whenever its daemon starts"),
    acted("ALL_DEBUG", "list", "A flag such as `D_FULLDEBUG` adds debugging lines to all four logs"),
    acted("MASTER_DEBUG", "list", "The same for the supervisor's log"),
    acted("COLLECTOR_DEBUG", "list", "The same for the manager's log"),
    acted("NEGOTIATOR_DEBUG", "list", "The same for the manager's log", { default: "D_MATCH" }),
    acted("SCHEDD_DEBUG", "list", "The same for the access point's log", { default: "D_PID" }),
    acted("SHADOW_DEBUG", "list", "The same for the access point's log"),
    acted("STARTD_DEBUG", "list", "The same for the agent's log"),
    acted("STARTER_DEBUG", "list", "The same for the agent's log", { default: "D_PID" }),
  ],
};

export const POOL: Topic = {
  title: "The pool and its names",
  role: "all",
  knobs: [
    acted("CONDOR_HOST", "text", "The manager's machine", { restart }),
    acted("COLLECTOR_HOST", "list", "The manager and its standbys, each as HOST[:PORT]", {
      default: "$(CONDOR_HOST)",
      restart,
    }),
    acted("COLLECTOR_ARGS", "text", "Only -p PORT counts: without PostgreSQL, which entry of COLLECTOR_HOST this is", {
      restart,
    }),
    acted("BIND_ALL_INTERFACES", "boolean", "Whether to listen on every address, or only IP_ADDRESS", {
      default: "true",
      restart,
    }),
    acted("KUNTUR_ACCESS_PORT", "integer", "An access point's port; by default 9619, or any if that is taken", {
      restart,
    }),
    acted("TCP_FORWARDING_HOST", "text", "Where others reach this access point, if not at IP_ADDRESS", { restart }),
    acted("NETWORK_HOSTNAME", "text", "This machine's name, in place of the system's", { restart }),
    acted("DEFAULT_DOMAIN_NAME", "text", "Added to a host name that has no dot", { restart }),
    acted("NO_DNS", "boolean", "Makes the host name from the IP address", { default: "false", restart }),
    acted("NETWORK_INTERFACE", "list", "The address or interface that gives IP_ADDRESS", { default: "*", restart }),
    acted("UID_DOMAIN", "text", "Machines that agree on it share accounts", { default: "$(FULL_HOSTNAME)" }),
    acted("FILESYSTEM_DOMAIN", "text", "Machines that agree on it share files", { default: "$(FULL_HOSTNAME)" }),
    acted("CONDOR_IDS", "text", "UID.GID of the pool's account, if that is not condor", { restart }),
    acted("ARCH", "text", "The Arch that slots advertise and jobs ask for; detected"),
    acted("OPSYS", "text", "The OpSys that slots advertise and jobs ask for; detected"),
    acted("DETECTED_MEMORY", "integer", "The machine's memory in MiB; detected"),
    acted("COUNT_HYPERTHREAD_CPUS", "boolean", "Whether DETECTED_CPUS counts threads", { default: "true" }),
    acted("<SUBSYS>_CLASSAD_USER_MAP_NAMES", "list", "The maps that userMap() knows in that subsystem"),
    acted("CLASSAD_USER_MAPFILE_<Name>", "path", "The file of one map"),
    acted("CLASSAD_USER_MAPDATA_<Name>", "text", "Its lines, in place of a file"),
    acted("ENABLE_RUNTIME_CONFIG", "boolean", "Allows condor_config_val -rset", { default: "false" }),
    acted("ENABLE_PERSISTENT_CONFIG", "boolean", "Allows condor_config_val -set", { default: "false" }),
    acted("PERSISTENT_CONFIG_DIR", "path", "Where -set keeps its values"),
    acted("SETTABLE_ATTRS_<Level>", "list", "The knobs that may be set remotely at that access level"),
    acted("<SUBSYS>_SETTABLE_ATTRS_<Level>", "list", "Takes the place of that list for one daemon"),
    harmless("NEGOTIATOR_LOG", "path", "Matching is logged in COLLECTOR_LOG", { default: "$(LOG)/NegotiatorLog" }),
    harmless("COLLECTOR_NAME", "text", "It only labels the pool", { default: "My Pool - $(CONDOR_HOST)" }),
  ],
};

export const SUPERVISOR: Topic = {
  title: "Daemons",
  role: "supervisor",
  knobs: [
    acted("DAEMON_LIST", "list", "The roles to run: COLLECTOR, NEGOTIATOR, SCHEDD, STARTD", { default: "MASTER" }),
    acted("NEGOTIATOR", "path", "An entry of DAEMON_LIST with this value is a further negotiator", {
      default: "$(SBIN)/condor_negotiator",
    }),
    missing("NOT_RESPONDING_TIMEOUT", "integer", "A role that hangs is not replaced", { default: "3600" }),
    acted("SHUTDOWN_GRACEFUL_TIMEOUT", "integer", "Seconds before a graceful stop turns fast", { default: "1800" }),
    acted("SHUTDOWN_FAST_TIMEOUT", "integer", "Seconds before a fast stop turns to SIGKILL", { default: "300" }),
  ],
};

export const COMMANDS: Topic = {
  title: "Commands and submit files",
  role: "commands",
  knobs: [
    acted("KUNTUR_COMMAND_PATIENCE", "number", "Seconds that a command waits for a restarting daemon", {
      default: "20",
    }),
    acted("SCHEDD_HOST", "text", "The access point that commands use, if not this machine's"),
    acted("CONDOR_Q_ONLY_MY_JOBS", "boolean", "Whether condor_q lists only the caller's jobs", { default: "true" }),
    acted("CONDOR_Q_DASH_BATCH_IS_DEFAULT", "boolean", "Whether condor_q lists batches", { default: "true" }),
    acted("Q_DEFAULT_PRINT_FORMAT_FILE", "path", "The print format of condor_q -nobatch"),
    acted("Q_DEFAULT_<Name>_PRINT_FORMAT_FILE", "path", "The print format of another table of condor_q, such as HOLD"),
    acted(
      "STATUS_<Name>_PRINT_FORMAT_FILE",
      "path",
      "The print format of a table of condor_status, such as DEFAULT_SLOTS",
    ),
    acted("DEFAULT_UNIVERSE", "text", "The universe of a job that names none; vanilla if unset"),
    acted("JOB_DEFAULT_REQUESTCPUS", "job expression", "Cores for a job that asks for none", { default: "1" }),
    acted("JOB_DEFAULT_REQUESTMEMORY", "job expression", "MiB for a job that asks for none", { default: "128" }),
    acted("JOB_DEFAULT_REQUESTDISK", "job expression", "KiB of disk for a job that asks for none", {
      default: "MAX({1024, (TransferInputSizeMB+1) * 1.25}) * 1024",
    }),
    acted("JOB_DEFAULT_REQUEST<Name>", "job expression", "The same for another resource"),
    acted(
      "JOB_DEFAULT_LEASE_DURATION",
      "integer",
      "Seconds that a job keeps running while its machine is out of contact",
      { default: "2400" },
    ),
    acted("JOB_DEFAULT_NOTIFICATION", "text", "The notification of a job that sets none"),
    acted("DEFAULT_JOB_MAX_RETRIES", "integer", "max_retries when only retry_until is given", { default: "2" }),
    acted("SUBMIT_ATTRS", "list", "Knobs copied into every job as attributes"),
    acted("SUBMIT_EXPRS", "list", "An older name of SUBMIT_ATTRS"),
    acted("SYSTEM_SUBMIT_ATTRS", "list", "A further such list"),
    acted("SUBMIT_TEMPLATE_NAMES", "list", "The templates that a submit file may name in use TEMPLATE"),
    acted("SUBMIT_TEMPLATE_<Name>", "text", "The lines of one of them"),
    acted("SSH_TO_JOB_<Name>_CMD", "text", "The command line of that client for condor_ssh_to_job -ssh"),
    acted("SSH_TO_JOB_SSH_KEYGEN", "path", "The program that makes its key, on the user's machine", {
      default: "ssh-keygen",
    }),
    acted("SSH_TO_JOB_SSH_KEYGEN_ARGS", "text", "The arguments of that, with %f for the key's file"),
    acted("INTERACTIVE_SUBMIT_FILE", "path", "The submit file of condor_submit -interactive, if the user names none"),
    acted("INTERACTIVE_SUBMIT_CMD_OVERRIDE", "text", "What an interactive job runs until its shell comes", {
      default: "/bin/sh",
    }),
    acted("INTERACTIVE_SUBMIT_ARGS_OVERRIDE", "text", "The arguments of that; by default it waits for 3 minutes"),
    acted(
      "SUBMIT_SKIP_FILECHECKS",
      "boolean",
      "Of a job's missing files: unset warns, false refuses, true says nothing",
      {
        default: "true",
      },
    ),
    acted("WARN_ON_UNUSED_SUBMIT_FILE_MACROS", "boolean", "Warns of lines that have no effect", { default: "true" }),
    acted("SCHEDD_INTERVAL", "integer", "Only copied into deferred jobs, as ScheddInterval; nothing waits for it"),
    acted("ON_EVICT_CHECK_<Name>_REQUIREMENTS", "text", "When retry_request_* raises RequestMemory or RequestDisk"),
    acted("APPEND_REQUIREMENTS", "job expression", "Joined to every job's requirements"),
    acted("APPEND_REQ_VANILLA", "job expression", "Takes its place in the vanilla universe"),
    acted("DEFAULT_RANK", "job expression", "The rank of a job that sets none"),
    acted("DEFAULT_RANK_VANILLA", "job expression", "Takes its place in the vanilla universe"),
    acted("APPEND_RANK", "job expression", "Added to every job's rank"),
    acted("APPEND_RANK_VANILLA", "job expression", "Takes its place in the vanilla universe"),
    acted("SUBMIT_ALLOW_GETENV", "boolean", "Whether getenv = true is allowed", { default: "true" }),
    acted("SUBMIT_DEFAULT_SHOULD_TRANSFER_FILES", "text", "should_transfer_files for a job that sets none"),
    acted("SUBMIT_REQUEST_MISSING_UNITS", "text", "warn or error, for a memory or disk request with no unit"),
    acted("CONTAINER_SHARED_FS", "list", "Folders whose images are not transferred", { default: "/cvmfs" }),
    acted("NICE_USER_ACCOUNTING_GROUP_NAME", "text", "The group of nice_user jobs", { default: "nice-user" }),
  ],
};
