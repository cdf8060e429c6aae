import { existsSync, readdirSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { messageOf, systemCodeOf, UserError } from "../base/errors.ts";
import { type Config, type ConfigHost, type ReadOptions, readConfig } from "../languages/config/index.ts";
import { condorHome, fixedFacts, overridableFacts, ownHome } from "./facts.ts";
import { includeHost } from "./includes.ts";
import { personalPoolSettings } from "./personal-pool.ts";

export const STANDARD_FILES = ["/etc/condor/condor_config", "/usr/local/etc/condor_config"];

/** This machine's configuration or, if it has none, that of the user's personal pool. */
export function loadConfig(options: Omit<ReadOptions, "files"> & { readonly env?: NodeJS.ProcessEnv } = {}): Config {
  const { env = process.env, ...rest } = options;
  const root = findRootFile(env);
  return readConfig(configHost(env, root), { ...rest, files: root === undefined ? [] : [root] });
}

export function findRootFile(env: NodeJS.ProcessEnv): string | undefined {
  const found = env.CONDOR_CONFIG || STANDARD_FILES.find((file) => existsSync(file));
  const home = found ? undefined : condorHome();
  return home && existsSync(`${home}/condor_config`) ? `${home}/condor_config` : found;
}

/** The real files, environment and facts, for a configuration that starts at the file `root`. */
export function configHost(env: NodeJS.ProcessEnv, root: string | undefined): ConfigHost {
  const whereabouts =
    root === undefined
      ? personalPoolSettings(env)
      : { CONFIG_ROOT: () => (root === "ONLY_ENV" ? undefined : dirname(root)) };
  return {
    ...includeHost,
    environment: env,
    facts: { ...overridableFacts(env), ...whereabouts },
    fixedFacts: fixedFacts(),
    filesIn,
    userFolder() {
      const home = process.geteuid?.() === 0 ? undefined : ownHome(env);
      // After `su`, HOME may be a folder that this account cannot enter.
      return home && existsSync(`${home}/.condor`) ? `${home}/.condor` : undefined;
    },
    random: Math.random,
  };
}

function filesIn(folder: string): string[] {
  try {
    return readdirSync(folder).filter((name) => statSync(`${folder}/${name}`, { throwIfNoEntry: false })?.isFile());
  } catch (error) {
    if (systemCodeOf(error) === "ENOENT" || systemCodeOf(error) === "ENOTDIR") return [];
    const problem = `cannot list ${folder}: ${messageOf(error)}`;
    throw new UserError({ code: "unreadable-file", problem, cure: "check its permissions" });
  }
}
