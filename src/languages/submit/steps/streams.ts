import type { Job, Step } from "../job.ts";
import { fullPath, NULL_FILE } from "../paths.ts";
import { booleanOf } from "../values.ts";
import { initialFolderOf } from "./program.ts";

export const STREAMS = [
  { command: "input", alias: "stdin", attribute: "In" },
  { command: "output", alias: "stdout", attribute: "Out" },
  { command: "error", alias: "stderr", attribute: "Err" },
] as const;

export const LOGS = [
  { command: "log", attribute: "UserLog" },
  { command: "dagman_log", attribute: "DAGManNodesLog" },
  { command: "starter_log", attribute: "JobStarterLog" },
] as const;

/** A stream's name often differs between jobs and its flags seldom do, so they are steps of their own. */
export const streamSteps: readonly Step[] = STREAMS.flatMap(({ command, alias, attribute }) => [
  (job: Job) => job.set(attribute, job.command(command, alias)?.text ?? NULL_FILE),
  flagsStep(command, attribute),
]);

export const logSteps: readonly Step[] = LOGS.map(({ command, attribute }) => (job) => {
  const setting = job.command(command, attribute);
  if (setting) job.set(attribute, fullPath(initialFolderOf(job), setting.text));
});

function flagsStep(command: string, attribute: string): Step {
  const transfer = [`transfer_${command}`, `Transfer${attribute}`] as const;
  const stream = [`stream_${command}`, `Stream${attribute}`] as const;
  return (job) => {
    const [transfers = true, streams = false] = [job.command(...transfer), job.command(...stream)].map(
      (setting) => setting && booleanOf(setting),
    );
    if (transfers && job.get(attribute) !== NULL_FILE) job.set(stream[1], streams);
    else job.set(transfer[1], false);
  };
}
