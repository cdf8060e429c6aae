import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { messageOf, UserError } from "../base/errors.ts";
import type { Config } from "../languages/config/index.ts";
import type { Server } from "../store/postgres/session.ts";
import { parseDatabaseUrl } from "../store/postgres/url.ts";

const URL_KNOB = "KUNTUR_DATABASE_URL";
const PASSWORD_KNOB = "KUNTUR_DATABASE_PASSWORD_FILE";

export function sqlitePathOf(config: Config): string {
  return join(config.string("SPOOL"), "kuntur.sqlite");
}

/** For messages. */
export function storeNameOf(config: Config): string {
  return databaseServerOf(config)?.url ?? sqlitePathOf(config);
}

/** The PostgreSQL server, if the store is on one. Errors never quote the URL, in case it has a password. */
export function databaseServerOf(config: Config): Server | undefined {
  const url = config.get(URL_KNOB);
  if (!url) return undefined;
  try {
    parseDatabaseUrl(url);
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    const { complaint } = error;
    throw new UserError({ ...complaint, problem: `${URL_KNOB} ${complaint.problem}`, at: config.originOf(URL_KNOB) });
  }
  return { url, password: () => readPassword(config) };
}

function readPassword(config: Config): string {
  const path = config.get(PASSWORD_KNOB);
  try {
    if (!path) throw new Error("it is not set");
    if (statSync(path).mode & 0o007) throw new Error(`${path} is open to everyone`);
    return readFileSync(path, "utf8").replace(/^\uFEFF|[\r\n]+$/g, "");
  } catch (error) {
    throw new UserError({
      code: "bad-password-file",
      problem: `the database wants a password, and ${PASSWORD_KNOB} gives none: ${messageOf(error)}`,
      cure: "name a file of mode 600 that holds the password and belongs to the manager's account",
      at: config.originOf(PASSWORD_KNOB),
    });
  }
}
