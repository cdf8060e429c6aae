import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { UserError } from "../base/errors.ts";
import type { Facts } from "../languages/config/index.ts";
import { shortHashOf } from "../protocol/addresses.ts";
import { ownHome } from "./facts.ts";

const ACCESS_LEVELS =
  "READ WRITE DAEMON ADMINISTRATOR CONFIG NEGOTIATOR ADVERTISE_STARTD ADVERTISE_SCHEDD ADVERTISE_MASTER".split(" ");

/** What applies when there is no configuration file: the whole pool on this machine, for this user alone. */
export function personalPoolSettings(env: NodeJS.ProcessEnv): Facts {
  let isNaming = false;
  return {
    LOCAL_DIR: () => resolve(stateFolder(env)).replaceAll("$", "$(DOLLAR)"),
    DAEMON_LIST: () => "MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD",
    CONDOR_HOST: () => "127.0.0.1",
    // The pool's sockets are named after this, so each user and each folder has its own.
    COLLECTOR_HOST: (knob) =>
      `127.0.0.1:9618?sock=kuntur-${process.geteuid?.()}-${shortHashOf(knob("LOCAL_DIR") ?? "")}`,
    NETWORK_HOSTNAME(knob) {
      // The folder's own name may be made from the host's.
      if (isNaming) return undefined;
      isNaming = true;
      try {
        // A machine that the environment points to a manager goes by its real name.
        if (!knob("COLLECTOR_HOST")?.includes("?sock=kuntur-")) return undefined;
        return readFileSync(hostNameFileOf(knob("LOCAL_DIR") ?? ""), "utf8").trim() || undefined;
      } catch {
        return undefined;
      } finally {
        isNaming = false;
      }
    },
    QUEUE_SUPER_USERS: () => "$(USERNAME)",
    ...Object.fromEntries(ACCESS_LEVELS.map((level) => [`ALLOW_${level}`, () => "$(USERNAME)@*"])),
  };
}

/** Holds the host name that a personal pool began with, and keeps. */
export function hostNameFileOf(localDir: string): string {
  return `${localDir}/host-name`;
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
