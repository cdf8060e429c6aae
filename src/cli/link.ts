import {
  chmodSync,
  lstatSync,
  mkdirSync,
  readFileSync,
  realpathSync,
  renameSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { dirname, join, resolve } from "node:path";
import { messageOf, UserError } from "../base/errors.ts";
import { type Command, defineCommand, usageError } from "../client/command.ts";
import { NO_DEBUGGER_FLAG } from "../os/debugger-flag.ts";
import { distFile } from "../os/system.ts";
import { programsOf } from "./dispatch.ts";
import { JSON_OPTION, printResult } from "./json.ts";

const MARK = "// Written by kuntur link.";
/** Kernels before 5.1 cut a longer `#!` line short. */
const MAX_INTERPRETER_BYTES = 125;

export function linkCommand(programs: readonly string[]): Command {
  const names = programsOf(programs);
  return defineCommand({
    summary: "Write launchers for kuntur and every HTCondor command into a folder",
    operands: "DIR",
    details:
      "Put the folder first on PATH, and HTCondor's commands are Kuntur's, for anyone who can read the installation.",
    options: { force: { help: "Replace files of these names that are not Kuntur's launchers" }, ...JSON_OPTION },
    run(args) {
      const [given, ...others] = args.operands;
      if (given === undefined || others.length > 0)
        throw usageError("name one folder", "for example: kuntur link ~/.local/bin");
      const folder = resolve(given);
      try {
        mkdirSync(folder, { recursive: true, mode: 0o755 });
        const missing = names.filter((name) => !leadsToKuntur(join(folder, name)));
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
      return printResult(args, { folder, commands: names }, `Linked ${names.length} commands into ${folder}.\n`);
    },
  });
}

/** As npm's own link to the command does, which is best left as it is. */
function leadsToKuntur(path: string): boolean {
  return (
    statSync(path, { throwIfNoEntry: false }) !== undefined &&
    realpathSync(path) === realpathSync(distFile("../bin/kuntur"))
  );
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
  writeFileSync(draft, `#!${interpreter()}\n${MARK}\n${call}\n`);
  chmodSync(draft, 0o755);
  renameSync(draft, path);
}

/** This very Node.js, which the installation was built for, unless other users cannot reach it but can reach that. */
function interpreter(): string {
  const isUsable = !/\s/.test(process.execPath) && (isOpenToAll(process.execPath) || !isOpenToAll(distFile(".")));
  if (!isUsable) return "/usr/bin/env node";
  const withFlag = `${process.execPath} ${NO_DEBUGGER_FLAG}`;
  return Buffer.byteLength(withFlag) <= MAX_INTERPRETER_BYTES ? withFlag : process.execPath;
}

function isOpenToAll(path: string): boolean {
  return (statSync(path).mode & 0o001) !== 0 && (path === dirname(path) || isOpenToAll(dirname(path)));
}
