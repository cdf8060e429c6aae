import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { messageOf, UserError } from "../base/errors.ts";
import type { Config } from "../languages/config/index.ts";
import type { Server } from "../store/postgres/session.ts";

const URL_KNOB = "KUNTUR_DATABASE_URL";
const PASSWORD_KNOB = "KUNTUR_DATABASE_PASSWORD_FILE";

export function sqlitePathOf(config: Config): string {
  return join(config.string("SPOOL"), "kuntur.sqlite");
}

/** The PostgreSQL server, if the store is on one. Errors never quote the URL, in case it has a password. */
export function databaseServerOf(config: Config): Server | undefined {
  const url = config.get(URL_KNOB);
  if (!url) return undefined;
  const refuse = (problem: string, cure: string): never => {
    throw new UserError({
      code: "bad-database-url",
      problem: `${URL_KNOB} ${problem}`,
      cure,
      at: config.originOf(URL_KNOB),
    });
  };
  // A URL for a Unix socket may have a user and no host.
  const parsed = URL.parse(url.replace("@/", "@localhost/"));
  if (!parsed || !/^postgres(ql)?:\/\//.test(url) || parsed.host.includes(","))
    return refuse("is not the URL of one PostgreSQL server", "write it as postgresql://USER@HOST:PORT/DATABASE");
  if (parsed.password || parsed.searchParams.has("password"))
    refuse(
      "holds a password, which anyone could read with condor_config_val",
      `move it to a file, and name that in ${PASSWORD_KNOB}`,
    );
  if (parsed.searchParams.has("application_name"))
    refuse("sets application_name, by which managers know each other's sessions", "leave it out");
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
