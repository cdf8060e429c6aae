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
    acted("DAGMAN_NODE_JOB_FAILURE_TOLERANCE", "integer", "How many of a node's jobs may fail", { default: "0" }),
    acted("DAGMAN_REMOVE_JOB_LIST_ON_FAILURE", "boolean", "One more failure removes the node's other jobs", {
      default: "true",
    }),
    acted("DAGMAN_PUT_FAILED_JOBS_ON_HOLD", "boolean", "Failed jobs with no retry left are submitted again, on hold", {
      default: "false",
    }),
    acted("DAGMAN_INHERIT_ATTRS", "list", "Attributes of a DAG's job that its nodes and sub-DAGs get"),
    acted("DAGMAN_INHERIT_ATTRS_PREFIX", "text", "Is put before the names of those attributes"),
    acted("DAGMAN_RECORD_MACHINE_ATTRS", "list", "The default job_machine_attrs of nodes"),
    acted("DAGMAN_MUNGE_NODE_NAMES", "boolean", "Puts 0., 1. and so on before the nodes of several DAG files", {
      default: "true",
    }),
    acted("DAGMAN_ALLOW_ANY_NODE_NAME_CHARACTERS", "boolean", "Allows + in the names of nodes", { default: "false" }),
    acted("DAGMAN_DEFAULT_NODE_LOG", "text", "The log of all nodes' events; it must differ for each DAG", {
      default: "@(DAG_DIR)/@(DAG_FILE).nodes.log",
    }),
    acted("DAGMAN_USE_STRICT", "integer", "Which warnings about a DAG are errors, from 0 to 3", { default: "1" }),
    acted("DAGMAN_METRICS_FILE_VERSION", "integer", "The format of the .metrics file, 1 or 2", { default: "2" }),
    acted("DAGMAN_REPORT_GRAPH_METRICS", "boolean", "Adds the graph's size to the .metrics file", { default: "false" }),
    acted("DAGMAN_CONFIG_FILE", "path", "Knobs for a DAG that names no file of its own"),
    acted("DAGMAN_INSERT_SUB_FILE", "path", "Lines for every .condor.sub file"),
    acted("DAGMAN_MANAGER_JOB_APPEND_GETENV", "list", "Further variables to copy to a DAG's job"),
    acted("DAGMAN_ON_EXIT_REMOVE", "job expression", "When a DAG's job leaves the queue"),
  ],
};
