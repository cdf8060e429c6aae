import { accessSync, constants, mkdtempSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, delimiter, join, resolve } from "node:path";
import { messageOf, UserError } from "../../base/errors.ts";
import type { AdRecord } from "../../languages/classad/index.ts";
import { joinQuotedWords } from "../../languages/submit/index.ts";
import { pagesOf } from "../../protocol/pages.ts";
import type { PoolRequest } from "../../protocol/requests.ts";
import { print, printError } from "../output.ts";
import type { Connection } from "../pool.ts";
import { FollowedFile } from "./followed-file.ts";

const MOST_DEFAULT_MEMORY_MIB = 8192;

/** Half of the largest slot, so that the command is unlikely to run short and yet need not wait for an empty machine. */
export async function generousMemoryMiB(manager: Connection<PoolRequest>): Promise<number> {
  let most = 0;
  const request = { kind: "queryAds" as const, type: "Machine" as const, projection: ["TotalSlotMemory", "SlotType"] };
  for await (const { rows } of pagesOf((paging) => manager.call({ ...request, ...paging }))) {
    for (const { TotalSlotMemory: memory, SlotType: type } of rows) {
      if (typeof memory === "number") most = Math.max(most, type === "Partitionable" ? Math.ceil(memory / 2) : memory);
    }
  }
  return Math.min(most || MOST_DEFAULT_MEMORY_MIB, MOST_DEFAULT_MEMORY_MIB);
}

/** A command line as a job that runs in the current folder, with its output shown as it comes. */
export class BareCommand {
  private readonly executable: string;
  private readonly folder: string;
  private readonly streams: readonly FollowedFile[];

  /** On a site's pool the output goes to the current folder, which other machines are likelier to share. */
  constructor(
    private readonly words: readonly string[],
    isPersonal: boolean,
  ) {
    this.executable = findProgram(words[0] ?? "");
    try {
      this.folder = mkdtempSync(join(isPersonal ? tmpdir() : process.cwd(), ".kuntur-run-"));
    } catch (error) {
      const problem = `cannot make a folder for the command's output: ${messageOf(error)}`;
      throw new UserError({ code: "no-output-folder", problem, cure: "run it from a folder that you can write to" });
    }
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
  adapt(template: AdRecord): AdRecord {
    const verbatim = (text: string): string => text.replaceAll("$$(", () => "$$(DOLLARDOLLAR)(");
    return {
      ...template,
      ...(typeof template.Environment === "string" && { Environment: verbatim(template.Environment) }),
      Cmd: this.executable,
      Args: "",
      Arguments: verbatim(joinQuotedWords(this.words.slice(1))),
      JobBatchName: basename(this.executable),
      Out: join(this.folder, "out"),
      Err: join(this.folder, "err"),
      TransferOut: true,
      TransferErr: true,
      StreamOut: true,
      StreamErr: true,
    };
  }

  showNewOutput(): void {
    for (const stream of this.streams) stream.showMore();
  }

  cleanUp(): void {
    for (const stream of this.streams) stream.close();
    rmSync(this.folder, { recursive: true, force: true });
  }
}

function findProgram(name: string): string {
  const folders = name.includes("/") ? ["."] : (process.env.PATH ?? "").split(delimiter);
  const found = folders.map((folder) => resolve(folder, name)).find(isProgram);
  if (found) return found;
  const cure = name.includes("/") ? "check the path, and chmod +x the file" : "check the name, or give its path";
  throw new UserError({ code: "no-such-program", problem: `there is no program "${name}"`, cure });
}

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}
