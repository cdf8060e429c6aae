import { UserError } from "../../../base/errors.ts";
import { type Job, type Setting, textOf } from "../job.ts";
import { splitPlainArguments } from "../job-arguments.ts";
import { fullPath, isKnownNow, schemeOf } from "../paths.ts";
import { joinQuotedWords, splitQuotedWords, withoutOuterQuotes } from "../quoted-words.ts";
import { badValue, commentAdvice, KIB, parseSize } from "../values.ts";
import { hasImage, isIn } from "./universe.ts";

export function setInitialFolder(job: Job): void {
  const { folder, files } = job.submitter;
  const setting = job.command("initialdir", "Iwd", "initial_dir", "job_iwd");
  const path = setting ? fullPath(folder, setting.text) : folder;
  if (setting && files.kindOf(path) !== "folder") {
    throw badValue(setting, `No such directory: ${path}`, commentAdvice(setting) ?? "create it, or correct the name");
  }
  job.set("Iwd", path);
}

export function initialFolderOf(job: Job): string {
  return textOf(job, "Iwd") ?? job.submitter.folder;
}

export function setExecutable(job: Job): void {
  const executable = job.command("executable", "Cmd");
  if (job.command("shell")) {
    if (executable) throw badValue(executable, "shell is set too", "keep one of the two");
    setProgram(job, "/bin/sh", false, 0);
  } else if (executable) {
    setNamedExecutable(job, executable);
  } else if (hasImage(job)) {
    setProgram(job, "", false, 0);
  } else {
    throw new UserError({
      code: "no-executable",
      problem: "No 'executable' parameter was provided",
      cure: "add a line such as executable = run.sh before the queue statement",
      at: job.positionOf(),
    });
  }
}

function setNamedExecutable(job: Job, executable: Setting): void {
  const { folder, files } = job.submitter;
  const choice = job.command("transfer_executable", "TransferExecutable");
  const isElsewhere = isIn(job, "vm") || (hasImage(job) && executable.text.startsWith("/"));
  const transfers = choice ? wantsTransfer(job, choice) : !isElsewhere;
  const path = schemeOf(executable.text) ? executable.text : fullPath(folder, executable.text);
  if (transfers && isKnownNow(path)) checkExecutable(job, executable, path);
  const sizeKiB = files.kindOf(path) === "file" ? files.sizeKiB(path) : 0;
  if (isIn(job, "java")) setProgram(job, "java", false, sizeKiB);
  else setProgram(job, transfers ? path : executable.text, transfers, sizeKiB);
}

/** Unlike other booleans, this one takes any word, and only its first letter counts. */
function wantsTransfer(job: Job, choice: Setting): boolean {
  if (/^(no?|0)$/i.test(choice.text)) job.warn(badValue(choice, "this counts as true", "write false").complaint);
  return !/^f/i.test(choice.text);
}

function setProgram(job: Job, path: string, transfers: boolean, sizeKiB: number): void {
  job.set("Cmd", path);
  if (!transfers) job.set("TransferExecutable", false);
  job.set("ExecutableSize", sizeKiB);
  const advised = job.command("image_size", "ImageSize");
  const imageKiB = advised ? (parseSize(advised.text, KIB) ?? 0) : sizeKiB;
  if (advised && imageKiB < 1) throw badValue(advised, "this must be a positive size", "write, for example, 500 MB");
  job.set("ImageSize", imageKiB);
}

function checkExecutable(job: Job, executable: Setting, path: string): void {
  const { files } = job.submitter;
  const kind = files.kindOf(path);
  if (kind === undefined) {
    const cure =
      "give its path, since PATH is not searched; if only the workers have it, set transfer_executable = false";
    throw badValue(executable, `Executable file ${path} does not exist`, commentAdvice(executable) ?? cure);
  }
  if (kind === "folder") {
    job.warn(badValue(executable, `${path} is a folder`, "name the program within it").complaint);
  } else if (files.sizeKiB(path) === 0) {
    throw badValue(executable, `Executable file ${path} has zero length`, "write or copy the program again");
  } else if (/^#![^\n]*\r\n/.test(files.head(path))) {
    const problem = "this script has CRLF (Windows) line endings, so Linux will not find its interpreter";
    const error = badValue(executable, problem, `convert it, for example with dos2unix ${executable.text}`);
    if (!job.options.allowCrlfScript) throw error;
    job.warn(error.complaint);
  }
}

export function setArguments(job: Job): void {
  const shell = job.command("shell");
  const setting = job.command("arguments", "Args", "arguments2");
  if (shell && setting) throw badValue(setting, "shell is set too", "put the arguments in the shell command");
  if (shell) job.set("Arguments", joinQuotedWords(["-c", shell.text]));
  else if (setting) setWords(job, setting, "Args", "Arguments");
  else if (job.get("Args") === undefined) job.set("Arguments", "");
}

export function setJavaArguments(job: Job): void {
  if (!isIn(job, "java")) return;
  if (!job.get("Args") && !job.get("Arguments")) {
    const problem = "a java job needs the name of the class to run";
    throw new UserError({ code: "no-class", problem, cure: "add arguments = CLASS", at: job.positionOf("universe") });
  }
  const setting = job.command("java_vm_args", "java_vm_arguments", "JavaVMArgs");
  if (setting) setWords(job, setting, "JavaVMArgs", "JavaVMArguments");
}

function setWords(job: Job, setting: Setting, plainAttribute: string, quotedAttribute: string): void {
  const { text } = setting;
  if (text.startsWith('"')) {
    job.set(quotedAttribute, joinQuotedWords(splitQuotedWords(withoutOuterQuotes(text))));
  } else if (!/["\t\r\n]| {2}/.test(text)) {
    job.set(plainAttribute, text);
  } else if (/(?<!\\)"/.test(text)) {
    const cure = `to group words write ${setting.name} = "one 'two words'"; for a literal double quote write \\"`;
    throw badValue(setting, "a double quote is not escaped", cure);
  } else {
    job.set(plainAttribute, splitPlainArguments(text.replaceAll('\\"', '"')).join(" "));
  }
}
