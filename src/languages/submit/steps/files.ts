import { type ErrorInfo, UserError } from "../../../base/errors.ts";
import {
  badValue,
  booleanOf,
  choiceOf,
  commaList,
  type Job,
  KIB,
  type Setting,
  type Step,
  textOf,
  unquoted,
  wordList,
} from "../job.ts";
import { baseName, folderOf, fullPath, isKnownNow, NULL_FILE, parseRemaps, schemeOf } from "../paths.ts";
import { imageToTransfer, initialFolderOf, isIn, runsOnSlot } from "./program.ts";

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
  // What was made in a shell returns whatever its last command gave.
  const isAtExit = moment === undefined || moment === "NEVER" || (moment === "ON_SUCCESS" && job.options.isInteractive);
  if (mode !== "NO") job.set("WhenToTransferOutput", isAtExit ? "ON_EXIT" : moment);
  if (job.get("ShouldTransferFiles") !== "YES") job.set("FileSystemDomain", config.string("FILESYSTEM_DOMAIN"));
}

export function setInputFiles(job: Job): void {
  const listed = fileList(job, job.command("transfer_input_files", "TransferInputFiles"));
  const image = imageToTransfer(job);
  if (image !== undefined && job.get("ShouldTransferFiles") === "NO") {
    throw needsTransfer({ name: "container_image", text: image, at: job.positionOf("container_image") });
  }
  const paths = image === undefined || listed.includes(image) ? listed : [...listed, image];
  const own = job.options.isInteractive && job.get("ShouldTransferFiles") !== "NO" && textOf(job, "OrigCmd");
  if (own && !paths.some((path) => fullPath(initialFolderOf(job), path) === own)) paths.push(own);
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
  job.set(
    "OutputDirectory",
    folder && (schemeOf(folder.text) ? folder.text : fullPath(initialFolderOf(job), folder.text)),
  );
}

export function setInputSize(job: Job): void {
  const stdin = job.get("TransferIn") === false ? NULL_FILE : (textOf(job, "In") ?? NULL_FILE);
  const executableKiB = job.get("ExecutableSize");
  let totalKiB = typeof executableKiB === "number" ? executableKiB : 0;
  for (const path of [stdin, ...inputFilesOf(job)]) {
    if (path === NULL_FILE || !isKnownNow(path)) continue;
    totalKiB += job.submitter.files.sizeKiB(fullPath(initialFolderOf(job), path));
  }
  job.set("DiskUsage", totalKiB);
  job.set("TransferInputSizeMB", Math.ceil(totalKiB / KIB));
}

/** Lists the URL schemes that the machine must handle, leaving out those that the job brings a plug-in for. */
/** The access point checks the file, since HTCondor's clients and the HTTP API come there too. */
export function setProxy(job: Job): void {
  const { environment, uid, folder } = job.submitter;
  const [named, wish] = [job.command("x509userproxy"), job.command("use_x509userproxy")];
  if (named) job.set("x509userproxy", fullPath(initialFolderOf(job), unquoted(named.text)));
  else if (wish && booleanOf(wish))
    job.set("x509userproxy", fullPath(folder, environment.X509_USER_PROXY || `/tmp/x509up_u${uid}`));
}

/** Finds the file as WLCG's bearer token discovery does. With `auto`, a token goes to the job only if the user has named it. */
export function setTokenFile(job: Job): void {
  const { environment, uid, folder, files } = job.submitter;
  const [named, wish] = [job.command("scitokens_file", "ScitokensFile"), job.command("use_scitokens", "use_scitoken")];
  const isRequired = wish !== undefined && !/^auto$/i.test(wish.text);
  if (isRequired && !booleanOf(wish)) return;
  if (named) return job.set("ScitokensFile", fullPath(initialFolderOf(job), unquoted(named.text)));
  if (wish && environment.BEARER_TOKEN_FILE)
    return job.set("ScitokensFile", fullPath(folder, environment.BEARER_TOKEN_FILE));
  if (!isRequired) return;
  const usual = [environment.XDG_RUNTIME_DIR || [], "/tmp"].flat().map((place) => `${place}/bt_u${uid}`);
  const found = usual.find((path) => files.kindOf(path) === "file");
  if (found) return job.set("ScitokensFile", found);
  // A factory has neither the user's environment nor a need to look: its client has found the file.
  if (job.options.purpose !== "run") return;
  const cure = `name its file with scitokens_file or BEARER_TOKEN_FILE, or write the token to ${usual[0]}`;
  throw badValue(wish, "No Scitokens filename specified", cure);
}

export const OAUTH_TERM = /^(.+?)_oauth_(permissions|resource)(?:_(.+))?$/i;

/** A service whose commands have handles stands for one token for each handle. */
export function oauthStep(commands: readonly string[]): Step {
  const terms = commands.flatMap((command) => {
    const [, service, term = "", handle] = OAUTH_TERM.exec(command) ?? [];
    return service ? { command, service: service.toLowerCase(), term: term.toLowerCase(), handle } : [];
  });
  return (job) => {
    const setting = job.command("use_oauth_services", "UseOAuthServices", "OAuthServicesNeeded");
    if (!setting) return;
    const needed = new Set<string>();
    const grants = new URLSearchParams();
    for (const service of wordList(setting.text)) {
      const own = terms.filter((term) => term.service === service.toLowerCase());
      if (own.length === 0) needed.add(service);
      for (const { command, term, handle } of own) {
        needed.add(handle ? `${service}*${handle}` : service);
        const text = job.command(command)?.text;
        if (text) grants.set(`${handle ? `${service}_${handle}` : service}.${term}`, unquoted(text));
      }
    }
    job.set("OAuthServicesNeeded", [...needed].sort().join(","));
    // For the access point, which compares them with those of the stored token.
    if (job.options.purpose === "run") job.set("KunturOAuthGrants", grants.toString() || undefined);
  };
}

export function setPluginMethods(job: Job): void {
  const own = (textOf(job, "TransferPlugins") ?? "")
    .split(";")
    .flatMap((entry) => commaList(entry.split("=")[0] ?? ""));
  const inputs = ["Cmd", "In", "TransferInput", "CommonInputFiles"];
  const paths = [...inputs, "Out", "Err", "TransferOutputRemaps", "OutputDestination", "CheckpointDestination"]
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

function fileProblem(job: Job, command: string, problem: string, cure: string): ErrorInfo {
  return { code: "job-file", problem, cure, at: job.positionOf(command) };
}

/** For the findings that HTCondor also refuses, where a site has turned its checks on. */
function warnOrRefuse(job: Job, info: ErrorInfo): void {
  if (job.options.fileChecks !== "refuse") return job.warn(info);
  throw new UserError({ ...info, cure: `${info.cure}; to submit anyway, set skip_filechecks = true` });
}

function checkProgram(job: Job): void {
  const { files } = job.submitter;
  const path = textOf(job, "Cmd") ?? "";
  if (job.get("TransferExecutable") === false || files.kindOf(path) !== "file") return;
  if (job.get("ShouldTransferFiles") !== "YES" && !files.allows(path, "run")) {
    const problem = `${path} is not executable, so it cannot be run in place on a shared file system`;
    job.warn(fileProblem(job, "executable", problem, `run chmod +x ${path}`));
  }
  if (files.head(path).startsWith("\xEF\xBB\xBF#!")) {
    const problem = `${path} starts with a byte order mark, which hides its #! line from Linux`;
    const cure = "save it as UTF-8 without a byte order mark, or run dos2unix on it";
    job.warn({ ...fileProblem(job, "executable", problem, cure), code: "marked-script" });
  }
}

function checkStandardInput(job: Job): void {
  if (job.get("TransferIn") !== false) checkReadable(job, "input", textOf(job, "In") ?? NULL_FILE);
}

function checkInputFiles(job: Job): void {
  for (const name of inputFilesOf(job)) checkReadable(job, "transfer_input_files", name);
}

function inputFilesOf(job: Job): string[] {
  return ["TransferInput", "CommonInputFiles"].flatMap((attribute) => commaList(textOf(job, attribute) ?? ""));
}

function checkReadable(job: Job, command: string, name: string): void {
  const { files } = job.submitter;
  const path = fullPath(initialFolderOf(job), name);
  if (!isKnownNow(name) || files.allows(path, "read")) return;
  const cause = files.kindOf(path) ? "you may not read it" : "it does not exist";
  const cure = listAdvice(name) ?? "correct the name, or provide the file before the job starts";
  warnOrRefuse(job, fileProblem(job, command, `cannot use ${path} as input: ${cause}`, cure));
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
  // The folder is made when the job runs. Only a site that asks for HTCondor's file checks wants it to exist by now.
  if (job.options.fileChecks !== "refuse" || (runsOnSlot(job) && job.get("ShouldTransferFiles") === "YES")) return;
  if (job.submitter.files.kindOf(folderOf(path)) !== "folder")
    warnOrRefuse(job, fileProblem(job, command, `the folder ${folderOf(path)} does not exist`, "create it"));
}

function checkLog(job: Job): void {
  const path = textOf(job, "UserLog");
  if (path !== undefined && isKnownNow(path)) checkWritable(job, "log", path);
}

function checkWritable(job: Job, command: string, path: string): void {
  const obstacle = obstacleToWriting(job, path);
  if (obstacle === undefined) return;
  warnOrRefuse(job, fileProblem(job, command, `cannot write ${path}: ${obstacle}`, "choose another file"));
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
    job.warn({ ...fileProblem(job, "transfer_input_files", problem, cure), code: "same-name-inputs" });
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
