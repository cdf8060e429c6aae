// The files of past jobs that `condor_history` reads and writes: HTCondor's own, and those of `JOB_EPOCH_HISTORY_DIR`.
import { readdirSync, statSync, unlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { messageOf, UserError } from "../../base/errors.ts";
import { type ClassAd, encodeBytes, parseAds } from "../../languages/classad/index.ts";
import { BANNER, historyRecordOf, RUNS_FILE } from "../../languages/joblog/history-records.ts";
import { historyFilesOf } from "../../os/htcondor-spool.ts";
import { readText } from "../listing/ad-files.ts";
import type { AdPages } from "../listing/listing.ts";

/** Oldest first. With `types`, only the records whose banner names one of them. */
export function readHistoryFile(file: string, types: readonly string[] | undefined): ClassAd[] {
  const text = readText(file);
  if (!types || types.includes("ALL")) return parseAds(text.replace(BANNER, ""), "auto", file);
  const parts = text.split(BANNER);
  return parts.flatMap((part, index) => {
    // The parts are by turns a record and its banner's type, which a history of jobs leaves out.
    const isWanted = index % 2 === 0 && types.includes(parts[index + 1]?.toUpperCase() ?? "JOB");
    return isWanted ? parseAds(part, "auto", file) : [];
  });
}

/** A file and its rotations, oldest first. */
export function rotationsOf(path: string): string[] {
  const files = explained(`look for ${path}`, () => historyFilesOf(path));
  if (files.length > 0) return files;
  const problem = `there is no ${path}, and no rotated file of that name`;
  throw new UserError({ code: "no-such-file", problem, cure: "check its name" });
}

/** The files with one job's runs each, in order of job id. */
export function runFilesIn(folder: string): string[] {
  const files = explained(`list ${folder}`, () => readdirSync(folder)).flatMap((name) => {
    const [, cluster, proc] = RUNS_FILE.exec(name) ?? [];
    return cluster ? { path: join(folder, name), cluster: Number(cluster), proc: Number(proc) } : [];
  });
  return files.sort((a, b) => a.cluster - b.cluster || a.proc - b.proc).map(({ path }) => path);
}

/** Deletes a file only if all its records were listed, and none has been added since. */
export class ListedFiles {
  private readonly unlisted = new Map<string, { readonly size: number; readonly records: Set<ClassAd> }>();
  private readonly fileOf = new WeakMap<ClassAd, string>();

  read(file: string, types: readonly string[] | undefined): ClassAd[] {
    const { size } = explained(`read ${file}`, () => statSync(file));
    const records = readHistoryFile(file, types);
    if (records.length === readHistoryFile(file, undefined).length)
      this.unlisted.set(file, { size, records: new Set(records) });
    for (const record of records) this.fileOf.set(record, file);
    return records;
  }

  async *noting(pages: AdPages): AsyncGenerator<readonly ClassAd[]> {
    for await (const page of pages) {
      yield page;
      for (const record of page) this.unlisted.get(this.fileOf.get(record) ?? "")?.records.delete(record);
    }
  }

  delete(): void {
    for (const [file, { size, records }] of this.unlisted) {
      if (size > 0 && records.size === 0 && statSync(file, { throwIfNoEntry: false })?.size === size)
        explained(`delete ${file}`, () => unlinkSync(file));
    }
  }
}

/** The records may hold their owner's secrets, so others cannot read the file. */
export function writeHistoryFile(file: string, records: readonly ClassAd[]): void {
  const pieces = records.map((record) => Buffer.from(encodeBytes(historyRecordOf(record))));
  explained(`make ${file}`, () => writeFileSync(file, Buffer.concat(pieces), { flag: "wx", mode: 0o600 }));
}

function explained<Result>(act: string, attempt: () => Result): Result {
  try {
    return attempt();
  } catch (error) {
    const problem = `cannot ${act}: ${messageOf(error)}`;
    throw new UserError({ code: "unusable-file", problem, cure: "check the path, and your rights there" });
  }
}
