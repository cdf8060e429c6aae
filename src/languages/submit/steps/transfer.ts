import { UserError } from "../../../base/errors.ts";
import { type Job, type Setting, textOf } from "../job.ts";
import { fullPath, isKnownNow, NULL_FILE, schemeOf } from "../paths.ts";
import { parseRemaps } from "../remaps.ts";
import { badValue, choiceOf, commaList, KIB, unquoted } from "../values.ts";
import { imageToTransfer } from "./container.ts";
import { initialFolderOf } from "./program.ts";
import { isIn } from "./universe.ts";

const MODES = { YES: "YES", NO: "NO", IF_NEEDED: "IF_NEEDED", TRUE: "YES", FALSE: "NO", ALWAYS: "YES", NEVER: "NO" };
const MOMENTS = { ON_EXIT: "ON_EXIT", ON_EXIT_OR_EVICT: "ON_EXIT_OR_EVICT", ON_SUCCESS: "ON_SUCCESS", NEVER: "NEVER" };

export function setTransferMode(job: Job): void {
  const { config } = job.submitter;
  const modeSetting = job.command("should_transfer_files", "ShouldTransferFiles");
  const momentSetting = job.command("when_to_transfer_output", "WhenToTransferOutput");
  const moment = momentSetting && choiceOf(momentSetting, MOMENTS);
  const siteWord = config.string("SUBMIT_DEFAULT_SHOULD_TRANSFER_FILES").toUpperCase();
  const siteMode = Object.entries(MODES).find(([word]) => word === siteWord)?.[1];
  const impliedMode = moment === "ON_EXIT_OR_EVICT" || isIn(job, "vm") ? "YES" : (siteMode ?? "IF_NEEDED");
  const mode = modeSetting ? choiceOf(modeSetting, MODES) : impliedMode;
  if (momentSetting && mode === "NO") throw needsTransfer(momentSetting);
  if (momentSetting && moment === "ON_EXIT_OR_EVICT" && mode === "IF_NEEDED") {
    throw badValue(momentSetting, "this cannot go with IF_NEEDED", "set should_transfer_files = YES");
  }
  const executable = job.command("transfer_executable", "TransferExecutable");
  if (executable && mode === "NO" && /^true$/i.test(executable.text)) throw needsTransfer(executable);
  job.set("ShouldTransferFiles", mode);
  if (mode !== "NO") job.set("WhenToTransferOutput", moment === undefined || moment === "NEVER" ? "ON_EXIT" : moment);
  if (job.get("ShouldTransferFiles") !== "YES") job.set("FileSystemDomain", config.string("FILESYSTEM_DOMAIN"));
}

export function setInputFiles(job: Job): void {
  const listed = fileList(job, job.command("transfer_input_files", "TransferInputFiles"));
  const image = imageToTransfer(job);
  if (image !== undefined && job.get("ShouldTransferFiles") === "NO") {
    throw needsTransfer({ name: "container_image", text: image, at: job.positionOf("container_image") });
  }
  const paths = image === undefined || listed.includes(image) ? listed : [...listed, image];
  if (paths.length > 0) job.set("TransferInput", paths.join(","));
}

export function setOutputFiles(job: Job): void {
  const setting = job.command("transfer_output_files", "TransferOutputFiles");
  if (setting) job.set("TransferOutput", fileList(job, setting).join(","));
}

export function setRemaps(job: Job): void {
  const setting = job.command("transfer_output_remaps", "TransferOutputRemaps");
  if (!setting) return;
  const remaps = unquoted(setting.text);
  if (remaps === setting.text) throw badValue(setting, "this must be a quoted string", "put double quotes around it");
  if (job.options.purpose === "run") parseRemaps(remaps);
  job.set("TransferOutputRemaps", remaps || undefined);
}

export function setOutputDestination(job: Job): void {
  const url = job.command("output_destination", "OutputDestination");
  const folder = job.command("output_directory", "OutputDirectory");
  if (url && folder) throw badValue(url, "output_directory is set too", "keep one of the two");
  if (url && !schemeOf(url.text)) throw badValue(url, "this must be a URL", "use output_directory for a folder");
  job.set("OutputDestination", url?.text);
  job.set("OutputDirectory", folder?.text);
}

export function setInputSize(job: Job): void {
  const stdin = job.get("TransferIn") === false ? NULL_FILE : (textOf(job, "In") ?? NULL_FILE);
  const executableKiB = job.get("ExecutableSize");
  let totalKiB = typeof executableKiB === "number" ? executableKiB : 0;
  for (const path of [stdin, ...commaList(textOf(job, "TransferInput") ?? "")]) {
    if (path === NULL_FILE || !isKnownNow(path)) continue;
    totalKiB += job.submitter.files.sizeKiB(fullPath(initialFolderOf(job), path));
  }
  job.set("DiskUsage", totalKiB);
  job.set("TransferInputSizeMB", Math.ceil(totalKiB / KIB));
}

/** Lists the URL schemes that the machine must handle, leaving out those that the job brings a plug-in for. */
export function setPluginMethods(job: Job): void {
  const own = (textOf(job, "TransferPlugins") ?? "")
    .split(";")
    .flatMap((entry) => commaList(entry.split("=")[0] ?? ""));
  const paths = ["Cmd", "In", "Out", "Err", "TransferInput", "TransferOutputRemaps", "OutputDestination"]
    .map((attribute) => textOf(job, attribute) ?? "")
    .filter((text) => text.includes("://"))
    .flatMap((text) => text.split(/[,;=]/));
  const schemes = new Set(paths.flatMap((path) => schemeOf(path.trim()) ?? []));
  if (schemes.size > 0 && job.options.purpose === "run") requireSandbox(job);
  const wanted = [...schemes].filter((scheme) => !own.includes(scheme)).sort();
  if (wanted.length > 0) job.set("WantTransferPluginMethods", wanted.join(","));
}

function requireSandbox(job: Job): void {
  const isLocal = isIn(job, "local") || isIn(job, "scheduler");
  if (!isLocal && job.get("ShouldTransferFiles") !== "NO") return;
  throw new UserError({
    code: "url-without-transfer",
    problem: `the job names a URL, but ${isLocal ? "its universe transfers no files" : "should_transfer_files is NO"}`,
    cure: "use the vanilla universe with should_transfer_files = YES, or let the job itself fetch or send the file",
    at: job.positionOf(isLocal ? "universe" : "should_transfer_files"),
  });
}

function fileList(job: Job, setting: Setting | undefined): string[] {
  if (setting && job.get("ShouldTransferFiles") === "NO") throw needsTransfer(setting);
  return !setting || setting.text === '""' ? [] : commaList(setting.text);
}

function needsTransfer(setting: Setting): Error {
  return badValue(setting, "should_transfer_files is NO", "set it to YES or IF_NEEDED, or remove this line");
}
