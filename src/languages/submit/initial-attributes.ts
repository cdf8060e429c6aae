import { UserError } from "../../base/errors.ts";
import { CONDOR_PLATFORM_BANNER, CONDOR_VERSION_BANNER } from "../../base/version.ts";
import { type AdRecord, type Field, realField } from "../classad/index.ts";
import type { Config } from "../config/index.ts";
import type { Submitter } from "./job.ts";
import { expressionOf } from "./values.ts";
import type { Warnings } from "./warnings.ts";

const ZERO_COUNTERS = [
  "CommittedSlotTime",
  "CommittedSuspensionTime",
  "CommittedTime",
  "CumulativeSlotTime",
  "CumulativeSuspensionTime",
  "CurrentHosts",
  "ExitStatus",
  "LastSuspensionTime",
  "NumCkpts",
  "NumJobCompletions",
  "NumJobStarts",
  "NumRestarts",
  "NumSystemHolds",
  "TotalSuspensions",
];
const ZERO_TIMES = [
  "CumulativeRemoteSysCpu",
  "CumulativeRemoteUserCpu",
  "RemoteSysCpu",
  "RemoteUserCpu",
  "RemoteWallClockTime",
];
const SUBMITTED_BY_CONDOR_SUBMIT = 0;

/** What every job starts with, before its commands are read. The queue adds the owner, whom it alone can vouch for. */
export function initialAttributes(
  { nowSeconds, config }: Submitter,
  submitFile: string | undefined,
  warnings: Warnings,
): AdRecord {
  return {
    MyType: "Job",
    TargetType: "Machine",
    QDate: nowSeconds,
    EnteredCurrentStatus: nowSeconds,
    CondorVersion: CONDOR_VERSION_BANNER,
    CondorPlatform: CONDOR_PLATFORM_BANNER,
    JobSubmitMethod: SUBMITTED_BY_CONDOR_SUBMIT,
    ...(submitFile === undefined ? {} : { JobSubmitFile: submitFile }),
    JobPrio: 0,
    MinHosts: 1,
    MaxHosts: 1,
    LeaveJobInQueue: false,
    ExitBySignal: false,
    ...Object.fromEntries(ZERO_COUNTERS.map((name) => [name, 0])),
    ...Object.fromEntries(ZERO_TIMES.map((name) => [name, realField(0)])),
    ...Object.fromEntries(siteAttributes(config, warnings)),
  };
}

/** A user cannot mend the site's mistake, so it does not stop the submission. */
function siteAttributes(config: Config, warnings: Warnings): [string, Field][] {
  const names = ["SYSTEM_SUBMIT_ATTRS", "SUBMIT_ATTRS", "SUBMIT_EXPRS"].flatMap((knob) => config.list(knob));
  return names.flatMap((listed): [string, Field][] => {
    const name = listed.replace(/^(\+|my\.)/i, "");
    const text = config.get(name);
    if (text === undefined) return [];
    const at = config.originOf(name) ?? { file: "SUBMIT_ATTRS" };
    try {
      return [[name, expressionOf({ name, text, at }, "SUBMIT_ATTRS needs an expression; put quotes around text")]];
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      warnings.add(error.complaint);
      return [];
    }
  });
}
