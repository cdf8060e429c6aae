import {
  chmodSync,
  existsSync,
  lstatSync,
  mkdirSync,
  readFileSync,
  readlinkSync,
  realpathSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { basename, isAbsolute, join, resolve } from "node:path";
import { messageOf, UserError } from "../base/errors.ts";
import { type Command, defineCommand, printError, usageError } from "../client/command.ts";
import { NO_DEBUGGER_FLAG } from "../os/debugger-flag.ts";
import { distFile } from "../os/system.ts";
import { pageOf, programsOf } from "./dispatch.ts";
import { JSON_OPTION, printResult } from "./json.ts";

const MARK = "// Written by kuntur link.";
/** Kernels before 5.1 cut a longer `#!` line short. */
const MAX_INTERPRETER_BYTES = 125;

export function linkCommand(programs: readonly string[]): Command {
  const names = programsOf(programs);
  return defineCommand({
    summary: "Install kuntur and the HTCondor commands that it supports into a folder",
    operands: "DIR",
    details:
      "With the folder first on PATH, condor_q and the rest run Kuntur, for anyone who can read the installation. " +
      "They use this Node.js or, once an upgrade has removed it, the one on PATH. " +
      "The manual pages are linked where man looks for them: in ../share/man if the folder is named bin, and otherwise in its subfolder man.",
    options: {
      force: { help: "Replace commands and manual pages of the same names that are not Kuntur's" },
      ...JSON_OPTION,
    },
    run(args) {
      const [given, ...others] = args.operands;
      if (given === undefined || others.length > 0)
        throw usageError("name one folder", "for example: kuntur link ~/.local/bin");
      const folder = resolve(given);
      try {
        mkdirSync(folder, { recursive: true, mode: 0o755 });
        // npm's own link to the command is left as it is.
        const missing = names.filter((name) => !isSameFile(join(folder, name), distFile("../bin/kuntur")));
        if (!args.has("force")) for (const name of missing) refuseToReplace(join(folder, name));
        for (const name of missing) writeLauncher(join(folder, name), name);
      } catch (error) {
        if (error instanceof UserError) throw error;
        throw new UserError({
          code: "cannot-link",
          problem: messageOf(error),
          cure: "name a folder that you can write to",
        });
      }
      const status = printResult(
        args,
        { folder, commands: names },
        `Linked ${names.length} commands into ${folder}.\n`,
      );
      try {
        linkManual(folder, ["kuntur", ...programs], args.has("force"));
      } catch (error) {
        printError(`WARNING: the manual pages were not linked: ${messageOf(error)}\n`);
      }
      printError(pathAdvice(folder));
      return status;
    },
  });
}

function isSameFile(path: string, other: string): boolean {
  return existsSync(path) && realpathSync(path) === realpathSync(other);
}

/** `man` derives these places from PATH, so nobody has to set MANPATH. */
function linkManual(folder: string, programs: readonly string[], force: boolean): void {
  const section = join(folder, basename(folder) === "bin" ? "../share/man/man1" : "man/man1");
  mkdirSync(section, { recursive: true, mode: 0o755 });
  for (const program of programs) {
    const page = `man/${pageOf(program)}.1`;
    const path = join(section, basename(page));
    if (isSameFile(path, distFile(page))) continue;
    const found = lstatSync(path, { throwIfNoEntry: false });
    if (found && !force && !(found.isSymbolicLink() && readlinkSync(path).endsWith(`/dist/${page}`))) {
      printError(`WARNING: ${path} is not Kuntur's and was kept; --force replaces it\n`);
      continue;
    }
    rmSync(path, { force: true });
    symlinkSync(distFile(page), path);
  }
}

/** Empty if a shell finds the folder's commands first. */
function pathAdvice(folder: string): string {
  const entries = (process.env.PATH ?? "").split(":").filter(isAbsolute);
  const place = entries.findIndex((entry) => isSameFile(entry, folder));
  const rival = entries.slice(0, place).find((entry) => existsSync(join(entry, "condor_q")));
  if (place >= 0 && rival === undefined) return "";
  const problem =
    place < 0 ? `${folder} is not on your PATH` : `The commands in ${rival} come before these on your PATH`;
  const line = `export PATH='${folder.replaceAll("'", "'\\''")}':"$PATH"`;
  return `${problem}. Run this line, and add it to your shell's start-up file, such as ~/.bashrc:\n  ${line}\n`;
}

function refuseToReplace(path: string): void {
  const found = lstatSync(path, { throwIfNoEntry: false });
  if (!found || (found.isFile() && found.size < 4096 && readFileSync(path, "utf8").includes(MARK))) return;
  throw new UserError({
    code: "would-replace",
    problem: `${path} is not Kuntur's`,
    cure: "choose another folder, or add --force",
  });
}

/** JavaScript rather than shell, which would alter the environment that `getenv` copies. It runs as either module type. */
function writeLauncher(path: string, program: string): void {
  const bundle = JSON.stringify(distFile("cli.cjs"));
  const load = `typeof require === "function" ? require : process.getBuiltinModule("node:module").createRequire(${bundle})`;
  const call = `(${load})(${bundle}).main(${JSON.stringify(program)});`;
  const draft = `${path}.${process.pid}`;
  writeFileSync(draft, `${heading()}\n${MARK}\n${call}\n`);
  chmodSync(draft, 0o755);
  renameSync(draft, path);
}

/** native/shim/launcher.c starts this very Node.js, and the one on the PATH if this is gone or out of the user's reach. */
function heading(): string {
  const shim = distFile("kuntur-shim");
  const fits = !/\s/.test(shim) && Buffer.byteLength(`${shim} node`) <= MAX_INTERPRETER_BYTES;
  return fits ? `#!${shim} node\n// ${NO_DEBUGGER_FLAG} ${process.execPath}` : "#!/usr/bin/env node";
}
