import type { Arguments } from "../client/command.ts";
import type { Config } from "../languages/config/index.ts";
import { type Dag, readDag } from "../languages/dag/index.ts";
import { recordsSuccess } from "./journal.ts";
import type { RunFiles } from "./run-files.ts";
import { type DagSettings, settingsOf } from "./settings.ts";

/** DAG files, with the options that they are to run under. */
export interface DagRequest {
  readonly dagFiles: readonly string[];
  readonly args: Arguments;
  readonly config: Config;
}

export interface LoadedDag {
  readonly dag: Dag;
  readonly settings: DagSettings;
  /** The number of the rescue file that was read, or 0. */
  readonly rescue: number;
}

/** By default, the options and the files that are there decide which rescue file counts. */
export function loadDag({ dagFiles, args, config }: DagRequest, files: RunFiles, rescue?: number): LoadedDag {
  const reading = readDag({ files: dagFiles, usesDagFolder: args.has("usedagdir") }, files.host.includes);
  const { dag } = reading;
  const settings = settingsOf(args, dag, config);
  const newest = (): number => {
    const last = settings.usesRescue ? files.lastRescue(settings.maxRescues) : 0;
    // A success has used the rescue files up. To read one again would pass old results off as new.
    return last > 0 && !recordsSuccess(files) ? last : 0;
  };
  const number = rescue ?? (args.integer("dorescuefrom", 0) || newest());
  if (number > 0) reading.rescue(files.rescue(number));
  return { dag, settings, rescue: number };
}
