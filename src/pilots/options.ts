import { secondsIn } from "../base/durations.ts";
import { type Arguments, type Option, usageError } from "../client/command.ts";

export const USUAL_IDLE_SECONDS = 600;

/** What `kuntur pilots` passes on to each `kuntur pilot`. */
export const PILOT_OPTIONS = {
  idle: { help: "A pilot leaves after this long without a job; by default 10m", values: ["TIME"] },
  drain: {
    help: "A pilot takes no job this close to its time limit; by default a tenth of its time, at most 30m",
    values: ["TIME"],
  },
  scratch: { help: "Where on the node it keeps sandboxes; by default $TMPDIR or /tmp", values: ["DIR"] },
  config: { help: "Further knobs for its agent, such as START; the nodes must see this file", values: ["FILE"] },
} as const satisfies Record<string, Option>;

export function secondsOption(args: Arguments, name: string): number | undefined {
  const text = args.value(name);
  if (text === undefined) return undefined;
  const seconds = secondsIn(text.toLowerCase()) ?? 0;
  if (seconds >= 1) return Math.round(seconds);
  throw usageError(`--${name} cannot be "${text}"`, "give a time with its unit, such as 90s, 20m, 1h30m or 2d");
}
