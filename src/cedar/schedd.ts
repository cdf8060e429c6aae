import type { Config } from "../languages/config/index.ts";
import type { Principal } from "../protocol/principal.ts";
import type { QueueRequest } from "../protocol/requests.ts";
import type { DaemonAnswer, DaemonRequest } from "../protocol/supervisor-messages.ts";
import { CREDD } from "./credd.ts";
import { daemonCommands } from "./daemon-commands.ts";
import type { RunFactory } from "./factory.ts";
import { actOnJobs, reassignSlot } from "./job-actions.ts";
import { queryHistory, queryJobs } from "./job-queries.ts";
import { OWN_ADS } from "./own-ads.ts";
import { PROXIES } from "./proxies.ts";
import { QueueCalls } from "./queue-calls.ts";
import { RECORDS } from "./records.ts";
import { type Handler, NO_OPS, SECURITY_COMMANDS, type Service } from "./service.ts";
import { spoolJobFiles, transferData } from "./spooling.ts";

/** What an access point answers, as HTCondor's schedd. */
export function schedd(
  runFactory: RunFactory,
  config: () => Config,
  askSupervisor: (caller: Principal, request: DaemonRequest) => Promise<DaemonAnswer>,
): Service<QueueRequest> {
  const callsAt = (level: "READ" | "WRITE"): Handler<QueueRequest> => ({
    level,
    serve: (context) => new QueueCalls(context, runFactory, config).serve(level),
  });
  return {
    ...NO_OPS,
    ...SECURITY_COMMANDS,
    ...CREDD,
    ...PROXIES,
    ...RECORDS,
    ...OWN_ADS,
    ...daemonCommands<QueueRequest>(({ caller }, requestFor) => askSupervisor(caller, requestFor("SCHEDD"))),
    QUERY_JOB_ADS: { level: "READ", serve: queryJobs },
    QUERY_JOB_ADS_WITH_AUTH: { level: "READ", serve: queryJobs },
    QUERY_SCHEDD_HISTORY: { level: "READ", serve: queryHistory },
    QMGMT_READ_CMD: callsAt("READ"),
    QMGMT_WRITE_CMD: callsAt("WRITE"),
    ACT_ON_JOBS: { level: "WRITE", serve: actOnJobs },
    REASSIGN_SLOT: { level: "WRITE", serve: reassignSlot },
    SPOOL_JOB_FILES_WITH_PERMS: { level: "WRITE", serve: spoolJobFiles },
    TRANSFER_DATA_WITH_PERMS: { level: "WRITE", serve: transferData },
    // Whatever it would ask to be looked at has been already.
    RESCHEDULE: NO_OPS.DC_NOP_WRITE,
  };
}
