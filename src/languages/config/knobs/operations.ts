import { acted, harmless, type Topic } from "./knob.ts";

export const SELF_DEFENCE: Topic = {
  title: "A machine's self-defence",
  role: "agent",
  knobs: [
    acted("KUNTUR_MIN_AVAILABLE_MEMORY", "integer", "With fewer MiB available, no job starts", { default: "64" }),
    acted(
      "KUNTUR_MAX_MEMORY_STALL",
      "number",
      "No job starts while all work is stalled on memory for more than this percentage of the time",
      {
        default: "40",
      },
    ),
    acted("KUNTUR_MIN_FREE_DISK", "integer", "With fewer MiB free in EXECUTE, no job starts", { default: "64" }),
    acted("KUNTUR_FULL_DISK_PATIENCE", "number", "Seconds that output waits for disk space before its job is held", {
      default: "600",
    }),
    acted("KUNTUR_FREEZE_SECONDS", "number", "A machine that freezes this long while short of memory is quarantined", {
      default: "30",
    }),
  ],
};

export const BORROWED_MACHINES: Topic = {
  title: "Borrowed machines",
  role: "agent",
  knobs: [
    acted("STARTD_NOCLAIM_SHUTDOWN", "integer", "Seconds without a job before condor_master stops; 0 for never", {
      default: "0",
    }),
    acted("KUNTUR_NO_MANAGER_SHUTDOWN", "integer", "The same without a manager, once no job runs", { default: "0" }),
    acted("KUNTUR_TRANSIENT", "boolean", "Whether the manager forgets the machine as soon as it has gone"),
    acted("KUNTUR_SIGTERM_REACHES_JOBS", "boolean", "Whether jobs that end as the agent gets SIGTERM run again", {
      default: "false",
      restart: true,
    }),
  ],
};

export const AUTOMATIC_ORDERS: Topic = {
  title: "Automatic pauses, quarantines and drains",
  role: "manager",
  knobs: [
    acted(
      "KUNTUR_AUTO_QUARANTINE_FAILURES",
      "integer",
      "Start-up failures in a row that accuse a machine; 0 for none",
      { default: "10" },
    ),
    acted("KUNTUR_AUTO_QUARANTINE_SECONDS", "number", "How long a first automatic quarantine lasts", {
      default: "600",
    }),
    acted(
      "KUNTUR_AUTO_QUARANTINE_MAX_FRACTION",
      "number",
      "The share of machines that may be quarantined automatically; 0 for none",
      {
        default: "0.1",
      },
    ),
    acted(
      "KUNTUR_MAX_RETRY_PAUSE",
      "integer",
      "The longest pause, in seconds, of a job or node that keeps failing at once",
      {
        default: "300",
      },
    ),
    harmless("DEFRAG", "path", "The defragmenter is part of the manager; name it in DAEMON_LIST"),
    harmless("DEFRAG_INTERVAL", "integer", "The defragmenter acts when a drain is due", { default: "600" }),
    harmless("DEFRAG_UPDATE_INTERVAL", "integer", "The defragmenter sends no ad", { default: "300" }),
    acted("DEFRAG_DRAINING_MACHINES_PER_HOUR", "number", "How often it starts a drain", { default: "0" }),
    acted("DEFRAG_MAX_CONCURRENT_DRAINING", "integer", "The maximum number of drains of its own at a time", {
      default: "-1",
    }),
    acted("DEFRAG_MAX_WHOLE_MACHINES", "integer", "It starts no drain while this many machines are whole", {
      default: "-1",
    }),
    acted(
      "DEFRAG_REQUIREMENTS",
      "slot expression",
      "The partitionable slots whose machines it may drain; by default all",
    ),
    acted("DEFRAG_RANK", "slot expression", "Which of those machines it drains first", {
      default: "-ExpectedMachineGracefulDrainingBadput",
    }),
    acted("DEFRAG_WHOLE_MACHINE_EXPR", "slot expression", "When a machine is whole", {
      default: "Cpus == TotalSlotCpus",
    }),
    acted("DEFRAG_CANCEL_REQUIREMENTS", "slot expression", "When a drain has done enough", {
      default: "$(DEFRAG_WHOLE_MACHINE_EXPR)",
    }),
    acted("DEFRAG_SCHEDULE", "text", "The speed of its drains: graceful, quick or fast"),
    acted("DEFRAG_DRAINING_SCHEDULE", "text", "Another name for that"),
    acted("DEFRAG_DRAINING_START_EXPR", "slot expression", "START during its drains", { default: "FALSE" }),
  ],
};
