import { randomBytes } from "node:crypto";
import { join } from "node:path";
import type { Fleet } from "./fleet.ts";

const TAIL = /-[0-9a-f]{10}\.pilot$/;

/** One name stands for the Slurm job, the machine and its token's holder, so nothing else needs to be remembered. */
export function newPilotName(fleet: Fleet): string {
  return `${fleet.name}-${randomBytes(5).toString("hex")}.pilot`;
}

export function belongsTo(fleet: Fleet, name: string): boolean {
  return TAIL.test(name) && name.replace(TAIL, "") === fleet.name;
}

export function logFileOf(fleet: Fleet, name: string): string {
  return join(fleet.logFolder, `${name}.log`);
}

/** Of two options sbatch takes the later, so the site's can override the first few and none of the last. */
export function sbatchOptionsFor(fleet: Fleet, name: string): string[] {
  return [
    ...optionsOf({ nodes: 1, ntasks: 1, chdir: "/", partition: fleet.partition }),
    ...optionsOf({ gres: fleet.gpus > 0 ? `gpu:${fleet.gpus}` : undefined }),
    ...fleet.sbatch.words,
    ...optionsOf({
      "job-name": name,
      "cpus-per-task": fleet.cpus,
      mem: fleet.sbatch.memory ? undefined : `${fleet.memoryMiB}M`,
      clusters: fleet.sbatch.clusters.join() || undefined,
      time: Math.ceil(fleet.seconds / 60),
      output: logFileOf(fleet, name).replaceAll("%", "%%"),
    }),
    // Its token ends with it.
    "--no-requeue",
  ];
}

/** The token is a here-document, which no other user sees: it is on no command line, and in no environment. */
export function scriptFor(fleet: Fleet, name: string, token: string): string {
  const options = optionsOf({
    name,
    time: `${fleet.seconds}s`,
    idle: `${fleet.idleSeconds}s`,
    drain: fleet.drainSeconds && `${fleet.drainSeconds}s`,
    scratch: fleet.scratch,
    config: fleet.configFile,
  });
  const words = [...fleet.program, "pilot", ...options, fleet.managers];
  return `#!/bin/sh\nexec ${words.map(quoted).join(" ")} <<'TOKEN'\n${token}\nTOKEN\n`;
}

function optionsOf(values: Readonly<Record<string, string | number | undefined>>): string[] {
  return Object.entries(values).flatMap(([option, value]) => (value === undefined ? [] : `--${option}=${value}`));
}

function quoted(word: string): string {
  return `'${word.replaceAll("'", String.raw`'\''`)}'`;
}
