// Node.js raises its soft limit on open files to the hard one before any of our code runs. Jobs are to get the limit
// that the pool was started with, so its first process reads that from its parent and hands it down in a variable.
import { readKernelFile } from "./system.ts";

/** A hard limit that is not the parent's was set for the pool, as by systemd's `LimitNOFILE`, and jobs get that. */
export function noteOpenFilesLimit(): void {
  const [own, parents] = [process.pid, process.ppid].map((pid) =>
    /^Max open files +(?<soft>\d+) +(?<hard>\d+)/m.exec(readKernelFile(`/proc/${pid}/limits`)),
  );
  const limits = process.ppid > 1 && parents?.groups?.hard === own?.groups?.hard ? parents : own;
  process.env.KUNTUR_JOB_OPEN_FILES ??= limits?.groups?.soft ?? "0";
}

/** 0 if it is not known. */
export function jobOpenFilesLimit(): number {
  return Number(process.env.KUNTUR_JOB_OPEN_FILES) || 0;
}
