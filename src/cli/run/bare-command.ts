import { randomUUID } from "node:crypto";
import { accessSync, closeSync, constants, mkdirSync, openSync, readSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, delimiter, join, resolve } from "node:path";
import { attempt, messageOf, UserError } from "../../base/errors.ts";
import { print, printError } from "../../client/command.ts";
import type { Connection } from "../../client/connection.ts";
import {
  type AdRecord,
  ClassAd,
  exprField,
  fromField,
  ListValue,
  printExpr,
  printValue,
  systemPath,
} from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { joinQuotedWords, withoutMatchMacros } from "../../languages/submit/index.ts";
import { isPersonalPool } from "../../os/pool-account.ts";
import { currentEnvironment, currentFolder } from "../../os/system.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { PoolRequest, QueueRequest, Selection } from "../../protocol/requests.ts";
import { queuedAndPastJobs } from "../jobs/search.ts";
import { jobIdOf } from "../listing/job-id.ts";
import { printable } from "../listing/text.ts";
import { type Input, StandardInput } from "./standard-input.ts";

const MAX_DEFAULT_MEMORY_MIB = 8192;

export interface Machines {
  /** Half of the largest slot, so that the command is unlikely to run short and yet need not wait for an empty machine. */
  readonly generousMemoryMiB: number;
  /** This machine's name, if the pool has no other and its jobs see these files. */
  readonly onlyHere?: string;
}

export async function surveyMachines(manager: Connection<PoolRequest>, config: Config): Promise<Machines> {
  const [host, domain] = [config.string("FULL_HOSTNAME"), config.string("FILESYSTEM_DOMAIN")];
  let most = 0;
  let areAllHere = true;
  const projection = ["TotalSlotMemory", "SlotType", "Machine", "FileSystemDomain"];
  const request = { kind: "queryAds" as const, type: "Machine" as const, projection };
  for await (const { rows } of pagesOf((paging) => manager.call({ ...request, ...paging }))) {
    for (const { TotalSlotMemory: memory, SlotType: type, Machine, FileSystemDomain } of rows) {
      if (typeof memory === "number") most = Math.max(most, type === "Partitionable" ? Math.ceil(memory / 2) : memory);
      areAllHere &&= Machine === host && FileSystemDomain === domain;
    }
  }
  return {
    generousMemoryMiB: Math.min(most || MAX_DEFAULT_MEMORY_MIB, MAX_DEFAULT_MEMORY_MIB),
    onlyHere: areAllHere && (most > 0 || isPersonalPool(config)) ? host : undefined,
  };
}

/** A command line as a job that runs in the current folder, with its output shown as it comes. */
export class BareCommand {
  readonly input: StandardInput;
  private readonly executable: string;
  private readonly folder: string;
  private readonly streams: readonly FollowedFile[];

  /** On a site's pool the output goes to the current folder, which other machines are likelier to share. */
  constructor(
    private readonly words: readonly string[],
    isPersonal: boolean,
  ) {
    this.executable = findProgram(words[0] ?? "");
    this.folder = resolve(currentFolder(), isPersonal ? tmpdir() : "", `.kuntur-run-${randomUUID().slice(0, 8)}`);
    try {
      mkdirSync(systemPath(this.folder), 0o700);
    } catch (error) {
      const problem = `cannot make a folder for the command's output: ${messageOf(error)}`;
      throw new UserError({ code: "no-output-folder", problem, cure: "run it from a folder that you can write to" });
    }
    this.input = new StandardInput(this.folder);
    this.streams = [
      new FollowedFile(join(this.folder, "out"), print),
      new FollowedFile(join(this.folder, "err"), printError),
    ];
  }

  description(memoryMiB: number): string {
    return [
      "executable = /bin/sh",
      "transfer_executable = false",
      "getenv = true",
      `request_memory = ${memoryMiB}`,
      "request_disk = 1 MB",
      "queue",
    ].join("\n");
  }

  /** These go straight into the job's ad, over the description's. In a description, a word could be taken for a macro or end the line. */
  adapt(template: AdRecord, input: Input, { onlyHere = "" }: Machines): AdRecord {
    const words = [this.executable, ...this.words.slice(1)];
    const [program = "", ...rest] = [...this.wrapperFor(input), ...words];
    const requirements = printExpr(fromField(template.Requirements ?? true));
    return {
      ...template,
      ...((input.kind === "file" || input.kind === "pipe") && { In: withoutMatchMacros(input.path), TransferIn: true }),
      ...((input.kind === "pipe" || input.kind === "shared") && {
        Requirements: exprField(`(${requirements}) && TARGET.Machine == ${printValue(onlyHere)}`),
      }),
      Cmd: program,
      Args: "",
      Arguments: withoutMatchMacros(joinQuotedWords(rest)),
      JobBatchName: basename(this.executable),
      Out: join(this.folder, "out"),
      Err: join(this.folder, "err"),
      TransferOut: true,
      TransferErr: true,
      StreamOut: true,
      StreamErr: true,
    };
  }

  private wrapperFor(input: Input): string[] {
    // As under nohup, the input is open only for writing.
    const unreadable = 'exec "$@" 0>/dev/null';
    if (input.kind === "unreadable") return ["/bin/sh", "-c", unreadable, "sh"];
    if (input.kind !== "shared") return [];
    // A later run must not take the rest for the whole.
    const first = `[ ! -e "$0" ] && [ -r ${input.path} ] && true >"$0" && exec "$@" <${input.path}`;
    const note = "echo 'WARNING: this run cannot be given standard input; write cat | kuntur run if it needs it' >&2";
    return ["/bin/sh", "-c", `${first}; ${note}; ${unreadable}`, join(this.folder, "started")];
  }

  showNewOutput(): void {
    for (const stream of this.streams) stream.showMore();
  }

  cleanUp(): void {
    this.input.close();
    for (const stream of this.streams) stream.close();
    rmSync(systemPath(this.folder), { recursive: true, force: true });
  }
}

function findProgram(name: string): string {
  const folders = name.includes("/") ? ["."] : (currentEnvironment().PATH ?? "").split(delimiter);
  const found = folders.map((folder) => resolve(currentFolder(), folder, name)).find(isProgram);
  if (found) return found;
  const cure = name.includes("/") ? "check the path, and chmod +x the file" : "check the name, or give its path";
  throw new UserError({ code: "no-such-program", problem: `there is no program "${name}"`, cure });
}

function isProgram(path: string): boolean {
  const mayRun = attempt(() => accessSync(systemPath(path), constants.X_OK) ?? true) ?? false;
  return mayRun && statSync(systemPath(path)).isFile();
}

const REMEMBERED_BYTES = 256;

/** A file that a job writes, shown as it grows. A job that runs again writes it anew, and it is then shown anew. */
class FollowedFile {
  private readonly descriptor: number;
  private offset = 0;
  /** The last of what has been shown. */
  private ending = Buffer.alloc(0);

  constructor(
    path: string,
    private readonly show: (bytes: Uint8Array) => void,
  ) {
    this.descriptor = openSync(systemPath(path), "w+");
  }

  showMore(): void {
    if (!this.read(this.offset - this.ending.length, this.ending.length).equals(this.ending))
      [this.offset, this.ending] = [0, Buffer.alloc(0)];
    for (let piece = this.read(this.offset); piece.length > 0; piece = this.read(this.offset)) {
      this.show(piece);
      this.offset += piece.length;
      this.ending = piece.subarray(-REMEMBERED_BYTES);
    }
  }

  close(): void {
    closeSync(this.descriptor);
  }

  private read(position: number, length = 2 ** 16): Buffer<ArrayBuffer> {
    const buffer = Buffer.allocUnsafe(length);
    return buffer.subarray(0, readSync(this.descriptor, buffer, 0, length, position));
  }
}

const FOLDERS = "KunturLeftFolders";
const SKIPPED = "KunturSkippedFiles";
const KEPT_UNTIL = "KunturKeptUntil";
const MAX_NAMES_SHOWN = 5;

/** Describes what finished jobs made and did not return, if there is any. `since` ends the search of the history. */
export async function leftBehindNotes(
  queue: Connection<QueueRequest>,
  selection: Selection,
  since?: string,
): Promise<string> {
  const constraint = `(${FOLDERS} =!= undefined || ${SKIPPED} =!= undefined) && (${selection.constraint ?? "true"})`;
  const jobs = await queuedAndPastJobs(queue, { ...selection, constraint }, [FOLDERS, SKIPPED, KEPT_UNTIL], since);
  return foldersNote(jobs.filter((ad) => ad.has(FOLDERS))) + skippedNote(jobs.filter((ad) => ad.has(SKIPPED)));
}

function foldersNote(jobs: readonly ClassAd[]): string {
  if (jobs.length === 0) return "";
  const kept = jobs.find((ad) => ad.has(KEPT_UNTIL));
  const what = jobs.length === 1 ? "them" : "those of one job";
  const fetch = kept ? `For a limited time, \`kuntur fetch ${jobIdOf(kept)}\` brings ${what}.` : "They were not kept.";
  return (
    `Folders of ${whose(jobs)} did not return: ${namesIn(jobs, FOLDERS)}. ` +
    `${fetch} To get a folder back, list it in transfer_output_files.\n`
  );
}

function skippedNote(jobs: readonly ClassAd[]): string {
  return jobs.length === 0 ? "" : `WARNING: files of ${whose(jobs)} were not transferred: ${namesIn(jobs, SKIPPED)}\n`;
}

function whose(jobs: readonly ClassAd[]): string {
  return jobs.length === 1 && jobs[0] ? `job ${jobIdOf(jobs[0])}` : `${jobs.length} jobs`;
}

function namesIn(jobs: readonly ClassAd[], attribute: string): string {
  const lists = jobs.map((ad) => ad.evaluate(attribute)).filter((list) => list instanceof ListValue);
  const names = [...new Set(lists.flatMap((list) => list.values().filter((item) => typeof item === "string")))];
  const more = names.length > MAX_NAMES_SHOWN ? ` and ${names.length - MAX_NAMES_SHOWN} more` : "";
  return names.slice(0, MAX_NAMES_SHOWN).map(printable).join(", ") + more;
}
