/** Knobs by which a site forbids, limits or hides something, and that belong to no feature of Kuntur's. */
import { acted, harmless, missing, restriction, type Topic } from "./knob.ts";

/** For a list of those who are shut out. Kuntur's daemons never deal with a peer that has not proved who it is. */
const IF_SOMEONE = {
  restrictsIf: (value: string): boolean =>
    value
      .split(/[\s,]+/)
      .some((entry) => entry && !/^(anonymous@|unauthenticated@|[^@/]*@unmapped(\/|$))/i.test(entry)),
};
const IF_LIMITING = {
  restrictsIf: (value: string): boolean => /Enabled|Max|Limit/i.test(value),
  isMissingOtherwise: true,
} as const;

export const RESTRICTIONS: readonly Topic[] = [
  {
    title: "Restrictions on the pool",
    role: "all",
    knobs: [
      acted("ENABLE_IPV4", "text", "If false, no port is opened for IPv4", { default: "auto", restart: true }),
      acted("ENABLE_IPV6", "text", "If false, no port is opened for IPv6", { default: "auto", restart: true }),
      acted("DAEMON_SHUTDOWN", "expression", "Stops a daemon gracefully once it is true in the daemon's ad"),
      acted("DAEMON_SHUTDOWN_FAST", "expression", "The same, but kills its jobs"),
      harmless(
        "ALLOW_CLIENT",
        "list",
        "A caller trusts only its own pool's daemons, which its token or the kernel names",
      ),
      restriction("DENY_CLIENT", "list", "Daemons that are not dialled", IF_SOMEONE),
      restriction("DENY_DEFAULT", "list", "Shuts callers out of every level; write DENY_ for each level instead"),
      missing("DENY_OWNER", "list", "HTCondor has dropped this level too; write DENY_ADMINISTRATOR instead"),
      acted("CLASSAD_ENABLE_USER_HOME", "boolean", "If false, hides home folders from userHome()", { default: "true" }),
    ],
  },
  {
    title: "Restrictions on daemons",
    role: "supervisor",
    knobs: [
      acted("START_MASTER", "boolean", "If false, condor_master ends at once", { default: "true", restart: true }),
      acted("START_DAEMONS", "boolean", "If false, daemons wait for condor_on", { default: "true", restart: true }),
      acted("ALLOW_ADMIN_COMMANDS", "boolean", "If false, refuses condor_on, condor_off and condor_restart", {
        default: "true",
      }),
      ...["COLLECTOR", "NEGOTIATOR", "SCHEDD", "STARTD"].map((daemon) =>
        restriction(`${daemon}_USERID`, "text", "The account that the daemon runs as; use CONDOR_IDS"),
      ),
    ],
  },
  {
    title: "Restrictions at the manager",
    role: "manager",
    knobs: ["DENY_READ", "DENY_WRITE", "DENY_ADMINISTRATOR", "ALLOW_ADMINISTRATOR"].map((list) =>
      restriction(`${list}_NEGOTIATOR`, "list", `A list for the negotiator alone; use ${list}_COLLECTOR`),
    ),
  },
  {
    title: "Restrictions at an access point",
    role: "access point",
    knobs: [
      harmless("QUEUE_SUPER_USER_MAY_IMPERSONATE", "text", "Nobody can submit a job under another owner"),
      restriction("SCHEDD_USER_DEFAULT_PROPERTIES", "text", "Disables or limits new users", IF_LIMITING),
      restriction("SCHEDD_PROJECTREC_DEFAULT_PROPERTIES", "text", "Disables or limits new projects", IF_LIMITING),
      acted("EXTENDED_SUBMIT_COMMANDS", "text", "Adds submit commands, or forbids those that it sets to error"),
      acted("EXTENDED_SUBMIT_HELPFILE", "path", "A file or URL about them, which condor_submit -capabilities shows"),
      restriction(
        "LOCAL_UNIVERSE_CGROUP_ENFORCEMENT",
        "boolean",
        "Makes local jobs name a memory limit and keep to it",
      ),
      restriction("PROTECTED_URL_TRANSFER_MAPFILE", "path", "Limits the transfers to some URLs"),
      acted("HISTORY_CONTAINS_JOB_ENVIRONMENT", "boolean", "If false, past jobs lose their environment", {
        default: "true",
      }),
    ],
  },
  {
    title: "Restrictions on a machine",
    role: "agent",
    knobs: [
      harmless("DENY_READ_STARTD", "list", "A machine answers no queries: it listens nowhere"),
      ...["DENY_WRITE", "DENY_DAEMON"].map((list) =>
        restriction(`${list}_STARTD`, "list", "Keeps callers from this machine, which has none; use START", IF_SOMEONE),
      ),
      missing(
        "CGROUP_MEMORY_LIMIT",
        "slot expression",
        "HTCondor does not read it either; use CGROUP_HARD_MEMORY_LIMIT_EXPR",
      ),
      restriction("SLOT_TYPE_<N>_BACKFILL", "boolean", "Confines slots to what the others leave idle"),
    ],
  },
];
