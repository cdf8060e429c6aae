import { acted, type Topic } from "./knob.ts";

export const DAGS: Topic = {
  title: "DAGs",
  role: "commands",
  knobs: [
    acted("DAGMAN_MAX_JOBS_SUBMITTED", "integer", "The maximum number of nodes of a DAG in the queue; 0 is no limit", {
      default: "0",
    }),
    acted("DAGMAN_MAX_JOBS_IDLE", "integer", "A DAG submits nothing while this many of its jobs are idle or held", {
      default: "1000",
    }),
    acted("DAGMAN_MAX_PRE_SCRIPTS", "integer", "The maximum number of PRE scripts at a time", { default: "20" }),
    acted("DAGMAN_MAX_POST_SCRIPTS", "integer", "The maximum number of POST scripts at a time", { default: "20" }),
    acted("DAGMAN_MAX_HOLD_SCRIPTS", "integer", "The maximum number of HOLD scripts at a time", { default: "20" }),
    acted("DAGMAN_MAX_JOB_HOLDS", "integer", "A node fails when its jobs have been held this often; 0 is no limit", {
      default: "100",
    }),
    acted("DAGMAN_SUBMIT_DELAY", "integer", "Seconds between one node and the next", { default: "0" }),
    acted(
      "DAGMAN_MAX_SUBMIT_ATTEMPTS",
      "integer",
      "Tries of a node that a full queue refuses while no other is in it",
      { default: "6" },
    ),
    acted("DAGMAN_DEFAULT_PRIORITY", "integer", "Is added to every node's priority", { default: "0" }),
    acted("DAGMAN_SUBMIT_DEPTH_FIRST", "boolean", "The node that became ready last goes first", { default: "false" }),
    acted("DAGMAN_RETRY_NODE_FIRST", "boolean", "A retry goes ahead of the other ready nodes", { default: "false" }),
    acted("DAGMAN_ALWAYS_RUN_POST", "boolean", "Runs the POST script even if the PRE script has failed", {
      default: "false",
    }),
    acted("DAGMAN_DEFAULT_APPEND_VARS", "boolean", "VARS override the submit description", { default: "false" }),
    acted("DAGMAN_PROHIBIT_MULTI_JOBS", "boolean", "Fails a node that queues more than one job", { default: "false" }),
    acted("DAGMAN_SUPPRESS_NOTIFICATION", "boolean", "Keeps nodes from sending mail", { default: "false" }),
    acted("DAGMAN_SUPPRESS_JOB_LOGS", "boolean", "Leaves out nodes' own job logs", { default: "false" }),
    acted("DAGMAN_AUTO_RESCUE", "boolean", "Resumes from the newest rescue file", { default: "true" }),
    acted("DAGMAN_MAX_RESCUE_NUM", "integer", "The highest number of a rescue file; 0 writes none", { default: "100" }),
    acted("DAGMAN_RESET_RETRIES_UPON_RESCUE", "boolean", "A rescued node has all its retries again", {
      default: "true",
    }),
    acted("DAGMAN_GENERATE_SUBDAG_SUBMITS", "boolean", "Writes each sub-DAG's .condor.sub file", { default: "true" }),
    acted("DAGMAN_CONFIG_FILE", "path", "Knobs for a DAG that names no file of its own"),
    acted("DAGMAN_INSERT_SUB_FILE", "path", "Lines for every .condor.sub file"),
    acted("DAGMAN_MANAGER_JOB_APPEND_GETENV", "list", "Further variables to copy to a DAG's job"),
    acted("DAGMAN_ON_EXIT_REMOVE", "job expression", "When a DAG's job leaves the queue"),
  ],
};
