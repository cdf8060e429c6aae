// The options of `kuntur run` that become lines of the jobs' description. Where srun has one too, its spelling is accepted.
import { secondsIn } from "../../base/durations.ts";
import { type Arguments, type GivenOption, type Option, usageError } from "../../client/command.ts";
import { parseSize } from "../../languages/submit/job.ts";

export const JOB_OPTIONS = {
  cpus: { help: "Request this many cores for each job", values: ["COUNT"], aliases: { "cpus-per-task": 13, c: 1 } },
  memory: { help: "Request this much memory for each job, such as 2GB", values: ["SIZE"], aliases: { mem: 3 } },
  gpus: { help: "Request this many GPUs for each job", values: ["COUNT"] },
  disk: { help: "Request this much scratch disk for each job, such as 20GB", values: ["SIZE"] },
  time: {
    help: "Stop a job that runs longer: 90s, 1h30m, or Slurm's MINUTES, MM:SS, HH:MM:SS and DAYS-HH[:MM[:SS]]",
    values: ["TIME"],
    aliases: { t: 1 },
  },
  image: { help: "Run each job in this container image: a .sif file, a folder, or docker://NAME", values: ["IMAGE"] },
  append: { help: "Add this line to the description, before each queue statement", values: ["LINE"] },
} as const satisfies Record<string, Option>;

/** Between the signal at the time limit and SIGKILL, as Slurm's KillWait. */
const KILL_WAIT_SECONDS = 30;
const MIB = 2 ** 20;

/** In the order given, so that the later of two wins. */
export function appendedLines(args: Arguments): string[] {
  return args.given.flatMap(linesOf);
}

function linesOf({ name, values: [value = ""] }: GivenOption): string[] {
  switch (name) {
    case "append":
      return [value];
    case "cpus":
      if (/^0*[1-9]\d*$/.test(value)) return [`request_cpus = ${value}`];
      throw usageError(`--cpus cannot be "${value}"`, "give a whole number of 1 or more");
    case "gpus":
      if (/^\d+$/.test(value)) return [`request_gpus = ${value}`];
      throw usageError(
        `--gpus cannot be "${value}"`,
        "give a number; to choose a kind, add --append 'require_gpus = ...'",
      );
    case "memory":
    case "disk": {
      const mebibytes = parseSize(value, MIB);
      if (mebibytes && mebibytes > 0) return [`request_${name} = ${mebibytes} MB`];
      throw usageError(`--${name} cannot be "${value}"`, "give a size, such as 500MB or 20GB");
    }
    case "time": {
      const seconds = timeLimitOf(value);
      if (seconds === 0) return ["allowed_execute_duration ="];
      return [`allowed_execute_duration = ${seconds}`, `job_max_vacate_time = ${KILL_WAIT_SECONDS}`];
    }
    case "image":
      if (/^\S.*$/.test(value)) return [`container_image = ${imageNamed(value)}`];
      throw usageError(`--image cannot be "${value}"`, "name a .sif file, a folder, or docker://NAME");
    default:
      return [];
  }
}

/** A shell completes a folder's name with a slash, which would transfer its contents instead. */
function imageNamed(name: string): string {
  return name.replace(/(?<=.)\/+$/, "").replaceAll("$", "$(DOLLAR)");
}

const CLOCK_UNITS = [[60], [60, 1], [3600, 60, 1]];
const MAX_SECONDS = 2 ** 31 - 1;

/** In seconds, and 0 for no limit. As in Slurm, a bare number is minutes. */
export function timeLimitOf(given: string): number {
  const text = given.trim().toLowerCase();
  if (/^(infinite|unlimited)$/.test(text)) return 0;
  const [, days, clock] = /^(?:(\d+)-)?(\d+(?::\d+){0,2})$/.exec(text) ?? [];
  const parts = clock?.split(":").map(Number);
  const units = CLOCK_UNITS[days === undefined && parts ? parts.length - 1 : 2];
  const seconds =
    parts?.reduce((sum, part, index) => sum + part * (units?.[index] ?? 0), 86_400 * Number(days ?? 0)) ??
    secondsIn(text);
  if (seconds !== undefined && seconds <= MAX_SECONDS) return Math.ceil(seconds);
  const cure = "write it as 90s, 20m, 1h30m or 2d, or as Slurm does: MINUTES, MM:SS, HH:MM:SS or DAYS-HH:MM:SS";
  throw usageError(`--time cannot be "${given}"`, cure);
}
