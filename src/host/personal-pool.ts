import { resolve } from "node:path";
import { UserError } from "../base/errors.ts";
import type { Facts } from "../languages/config/index.ts";
import { ownHome } from "./facts.ts";

const ACCESS_LEVELS =
  "READ WRITE DAEMON ADMINISTRATOR CONFIG NEGOTIATOR ADVERTISE_STARTD ADVERTISE_SCHEDD ADVERTISE_MASTER".split(" ");

/** What applies when there is no configuration file: the whole pool on this machine, for this user alone. */
export function personalPoolSettings(env: NodeJS.ProcessEnv): Facts {
  return {
    LOCAL_DIR: () => resolve(stateFolder(env)).replaceAll("$", "$(DOLLAR)"),
    DAEMON_LIST: () => "MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD",
    CONDOR_HOST: () => "127.0.0.1",
    // The pool's sockets are named after this, so each user and each folder has its own.
    COLLECTOR_HOST: (knob) => `127.0.0.1:9618?sock=kuntur-${process.geteuid?.()}-${hashOf(knob("LOCAL_DIR") ?? "")}`,
    QUEUE_SUPER_USERS: () => "$(USERNAME)",
    ...Object.fromEntries(ACCESS_LEVELS.map((level) => [`ALLOW_${level}`, () => "$(USERNAME)@*"])),
  };
}

function stateFolder(env: NodeJS.ProcessEnv): string {
  if (env.KUNTUR_HOME) return env.KUNTUR_HOME;
  if (env.XDG_STATE_HOME) return `${env.XDG_STATE_HOME}/kuntur`;
  const home = ownHome(env);
  if (home) return `${home}/.local/state/kuntur`;
  throw new UserError({
    code: "no-home",
    problem: "this account has no home folder in which to keep a personal pool",
    cure: "set KUNTUR_HOME to a folder that it may write",
  });
}

/** FNV-1a: node:crypto takes longer to load than a command has to spare. */
function hashOf(text: string): string {
  let hash = 0x811c9dc5;
  for (const byte of Buffer.from(text)) hash = Math.imul(hash ^ byte, 0x01000193);
  return (hash >>> 0).toString(16).padStart(8, "0");
}
