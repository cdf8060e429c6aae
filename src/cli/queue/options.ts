import type { Arguments, Option } from "../../client/command.ts";
import { QUEUE_OPTIONS } from "../../client/connection.ts";
import { LISTING_OPTIONS, PRINT_FORMAT_OPTION } from "../listing/options.ts";

export const OPTIONS = {
  ...QUEUE_OPTIONS,
  global: { help: "List the queue of every access point", shortest: 1 },
  "schedd-constraint": { help: "List the queues of the access points that match", values: ["EXPR"], shortest: 8 },
  submitter: { help: "List this submitter's jobs at every access point", values: ["NAME"], shortest: 1 },
  jobads: { help: "Read the jobs from a file of ads", values: ["FILE"], modifiers: "FORM", shortest: 1 },
  userlog: { help: "Read the jobs from a job log, which needs no pool", values: ["FILE"], shortest: 1 },
  constraint: { help: "Only jobs for which EXPR is true; may be repeated", values: ["EXPR"], shortest: 1 },
  allusers: { help: "Everyone's jobs, not only your own", shortest: 2 },
  limit: { help: "At most N jobs from each queue", values: ["N"], shortest: 3 },

  batch: { help: "One line per batch of jobs, which is the default", shortest: 2 },
  nobatch: { help: "One line per job", shortest: 3 },
  totals: { help: "Only the totals", shortest: 3 },
  idle: { help: "Idle jobs and what they ask for", shortest: 3 },
  run: { help: "Running jobs and where they run", shortest: 1 },
  hold: { help: "Held jobs and why they are held", shortest: 2, aliases: { held: 4 } },
  "hold-codes": { help: "One line per owner and reason for a hold", shortest: 6 },
  io: { help: "Jobs that have transferred files, and how much" },
  dag: { help: "List a named DAG's nodes too; with -nobatch, show a node's name in place of its owner", shortest: 2 },
  cputime: { help: "With -nobatch, show processor time in place of run time", shortest: 2 },
  currentrun: { help: "Run time is that of the current or last run, which is the default", shortest: 3 },
  "cumulative-time": { help: "Run time is the sum over all runs", shortest: 3 },
  factory: { help: "Clusters whose jobs materialize late, and how far each has come", shortest: 4 },
  jobset: { help: "Job sets, with counts of their jobs", shortest: 4 },
  autocluster: { help: "One line for everyone's jobs that match alike", shortest: 5 },
  "group-by": {
    help: "One line for everyone's jobs that agree on the attributes of -af or -print-format",
    shortest: 3,
  },
  ...LISTING_OPTIONS,
  ...PRINT_FORMAT_OPTION,

  analyze: {
    help: "Explain each job as kuntur why does; HOW may hold summary and reverse",
    modifiers: "HOW,...",
    shortest: 2,
    aliases: { analyse: 6 },
  },
  "better-analyze": {
    help: "As -analyze; where slots are tested one by one, also for running and held jobs",
    modifiers: "HOW,...",
    shortest: 2,
    aliases: { "better-analyse": 13 },
  },
  "reverse-analyze": { help: "Analyze the slots' requirements against the jobs", shortest: 3 },
  unmatchable: { help: "Only jobs that no slot would match, even if drained", shortest: 3 },
  machine: { help: "Analyze only this machine or slot", values: ["NAME"], shortest: 2 },
  mconstraint: { help: "Analyze only slots for which EXPR is true", values: ["EXPR"], shortest: 2 },
  slotads: { help: "Read the slots to analyze from a file of ads", values: ["FILE"], modifiers: "FORM", shortest: 2 },
  verbose: { help: "Add to an analysis the slots that meet each clause, and name some", shortest: 4 },
  nouserprios: { help: "Analyze only requirements, and ignore user priorities", shortest: 3 },

  "stream-results": { help: "Changes nothing: jobs are always printed as they arrive", shortest: 2 },
  expert: { help: "Changes nothing: error messages are always short", shortest: 1 },

  userprios: {
    help: "the analysis uses the pool's own priorities; leave the option out",
    shortest: 5,
    unsupported: true,
  },
  grid: { help: "there is no grid universe; leave the option out", modifiers: "FORM", shortest: 2, unsupported: true },
  goodput: { help: "use -af:jh CommittedTime RemoteWallClockTime", shortest: 2, unsupported: true },
} as const satisfies Record<string, Option>;

export type QueueArguments = Arguments<keyof typeof OPTIONS>;
