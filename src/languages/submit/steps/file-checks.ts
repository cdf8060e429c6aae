import { type Complaint, UserError } from "../../../base/errors.ts";
import { type Job, type Step, textOf } from "../job.ts";
import { baseName, folderOf, fullPath, isKnownNow, NULL_FILE } from "../paths.ts";
import { booleanOf, commaList } from "../values.ts";
import { initialFolderOf } from "./program.ts";
import { runsOnSlot } from "./universe.ts";

/**
 * Finds now what would otherwise put the job on hold after its wait in the queue. The job is still queued, as in
 * HTCondor: a workflow may make the files before it starts.
 */
export const fileCheckSteps: readonly Step[] = [
  checkProgram,
  checkStandardInput,
  checkInputFiles,
  (job: Job) => checkStream(job, "output", "Out", "TransferOut"),
  (job: Job) => checkStream(job, "error", "Err", "TransferErr"),
  checkLog,
  checkInputNames,
].map((check) => (job) => {
  if (wantsChecks(job)) check(job);
});

function wantsChecks(job: Job): boolean {
  const skip = job.command("skip_filechecks");
  return !(skip && booleanOf(skip)) && job.options.purpose === "run" && job.options.fileChecks !== "skip";
}

function fileComplaint(job: Job, command: string, problem: string, cure: string): Complaint {
  return { code: "job-file", problem, cure, at: job.positionOf(command) };
}

/** For the findings that HTCondor also refuses, where a site has turned its checks on. */
function warnOrRefuse(job: Job, complaint: Complaint): void {
  if (job.options.fileChecks !== "refuse") return job.warn(complaint);
  throw new UserError({ ...complaint, cure: `${complaint.cure}; to submit anyway, set skip_filechecks = true` });
}

function checkProgram(job: Job): void {
  const { files } = job.submitter;
  const path = textOf(job, "Cmd") ?? "";
  if (job.get("TransferExecutable") === false || files.kindOf(path) !== "file") return;
  if (job.get("ShouldTransferFiles") !== "YES" && !files.allows(path, "run")) {
    const problem = `${path} is not executable, so it cannot be run in place on a shared file system`;
    job.warn(fileComplaint(job, "executable", problem, `run chmod +x ${path}`));
  }
  if (files.head(path).startsWith("\xEF\xBB\xBF#!")) {
    const problem = `${path} starts with a byte order mark, which hides its #! line from Linux`;
    const cure = "save it as UTF-8 without a byte order mark, or run dos2unix on it";
    job.warn({ ...fileComplaint(job, "executable", problem, cure), code: "marked-script" });
  }
}

function checkStandardInput(job: Job): void {
  if (job.get("TransferIn") !== false) checkReadable(job, "input", textOf(job, "In") ?? NULL_FILE);
}

function checkInputFiles(job: Job): void {
  for (const name of inputFilesOf(job)) checkReadable(job, "transfer_input_files", name);
}

function inputFilesOf(job: Job): string[] {
  return commaList(textOf(job, "TransferInput") ?? "");
}

function checkReadable(job: Job, command: string, name: string): void {
  const { files } = job.submitter;
  const path = fullPath(initialFolderOf(job), name);
  if (!isKnownNow(name) || files.allows(path, "read")) return;
  const cause = files.kindOf(path) ? "you may not read it" : "it does not exist";
  const cure = listAdvice(name) ?? "correct the name, or provide the file before the job starts";
  warnOrRefuse(job, fileComplaint(job, command, `cannot use ${path} as input: ${cause}`, cure));
}

function listAdvice(name: string): string | undefined {
  if (/[*?]/.test(name)) return "list the files or their folder: wildcards work only in queue ... matching";
  if (/^"|"$/.test(name)) return "leave out the quotes, which count as part of the name";
  if (name.startsWith("~")) return "write $ENV(HOME) in place of ~";
  return /\s/.test(name) ? "separate names with commas, and put comments on lines of their own" : undefined;
}

function checkStream(job: Job, command: string, attribute: string, transferAttribute: string): void {
  if (job.get(transferAttribute) === false) return;
  const name = textOf(job, attribute) ?? NULL_FILE;
  if (!isKnownNow(name)) return;
  const path = fullPath(initialFolderOf(job), name);
  checkWritable(job, command, path);
  const canTransfer = runsOnSlot(job);
  const isTransferred = canTransfer && job.get("ShouldTransferFiles") === "YES";
  // File transfer makes the folders that it needs, but a job that writes in place cannot start without them.
  if (isTransferred || job.submitter.files.kindOf(folderOf(path)) === "folder") return;
  const problem = `the folder ${folderOf(path)} does not exist, so the job cannot start${canTransfer ? " on a shared file system" : ""}`;
  const cure = canTransfer ? "create it, or set should_transfer_files = YES" : "create it";
  warnOrRefuse(job, fileComplaint(job, command, problem, cure));
}

function checkLog(job: Job): void {
  const path = textOf(job, "UserLog");
  if (path !== undefined && isKnownNow(path)) checkWritable(job, "log", path);
}

function checkWritable(job: Job, command: string, path: string): void {
  const obstacle = obstacleToWriting(job, path);
  if (obstacle === undefined) return;
  warnOrRefuse(job, fileComplaint(job, command, `cannot write ${path}: ${obstacle}`, "choose another file"));
}

function obstacleToWriting(job: Job, path: string): string | undefined {
  const { files } = job.submitter;
  const kind = files.kindOf(path);
  if (kind === "folder" || path.endsWith("/")) return "it names a folder";
  if (kind === "file") return files.allows(path, "write") ? undefined : "you may not change it";
  let folder = folderOf(path);
  while (folder !== folderOf(folder) && folder.startsWith("/") && files.kindOf(folder) === undefined)
    folder = folderOf(folder);
  if (files.kindOf(folder) === "file") return `${folder} is not a folder`;
  return files.allows(folder, "write") ? undefined : `you may not create files in ${folder}`;
}

/** Inputs lose their folders on the way to the sandbox, where one would replace another of the same name. */
function checkInputNames(job: Job): void {
  if (job.get("PreserveRelativePaths") === true) return;
  const inputs = inputFilesOf(job).flatMap((name) => filesBehind(job, name));
  if (inputs.length < 2) return;
  const sources = new Map<string, string>();
  for (const path of inputs) {
    const rival = sources.get(baseName(path));
    sources.set(baseName(path), path);
    if (rival === undefined || withoutDots(rival) === withoutDots(path)) continue;
    if ([rival, path].every((source) => job.submitter.files.kindOf(source) === "folder")) continue;
    const problem = `${rival} and ${path} would both arrive as ${baseName(path)}, so a transfer will hold the job`;
    const cure = "rename one, or set preserve_relative_paths = true";
    job.warn({ ...fileComplaint(job, "transfer_input_files", problem, cure), code: "same-name-inputs" });
  }
}

/** `data/` stands for what the folder holds. */
function filesBehind(job: Job, name: string): string[] {
  if (!isKnownNow(name)) return [];
  const path = fullPath(initialFolderOf(job), name);
  return path.endsWith("/") ? job.submitter.files.list(path).map((entry) => path + entry) : [path];
}

function withoutDots(path: string): string {
  return path.replace(/\/\.(?=\/)/g, "");
}
