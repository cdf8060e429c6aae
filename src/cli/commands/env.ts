import { join, resolve } from "node:path";
import { messageOf, UserError } from "../../base/errors.ts";
import { defineCommand } from "../../client/command.ts";
import type { Config } from "../../languages/config/index.ts";
import { findRootFile, loadConfig, PERSONAL_CLIENT_FILE } from "../../os/config.ts";
import { replaceDurably } from "../../os/durable-file.ts";
import { ensureFolder } from "../../os/folders.ts";
import { isPersonalPool } from "../../os/pool-account.ts";
import { literally } from "../../pilots/settings.ts";
import { JSON_OPTION, printResult } from "../json.ts";

const SHARED_KNOBS = [
  "LOCAL_DIR",
  "LOG",
  "SPOOL",
  "COLLECTOR_ADDRESS_FILE",
  "SCHEDD_ADDRESS_FILE",
  "SCHEDD_DAEMON_AD_FILE",
  "UID_DOMAIN",
  "FILESYSTEM_DOMAIN",
];

export const command = defineCommand({
  summary: "Print the shell line with which HTCondor's Python bindings find your pool",
  details:
    'Run eval "$(kuntur env)" before a program that uses the bindings, such as Snakemake, or put that in ~/.bashrc. ' +
    "It sets CONDOR_CONFIG, for a personal pool to a file that it writes in the pool's folder. The pool need not be running yet.",
  options: JSON_OPTION,
  run(args) {
    const config = loadConfig();
    const file = isPersonalPool(config) ? writeClientFile(config) : (findRootFile(process.env) ?? "");
    const value = file === "ONLY_ENV" ? file : resolve(file);
    return printResult(args, { CONDOR_CONFIG: value }, `export CONDOR_CONFIG='${value.replaceAll("'", "'\\''")}'\n`);
  },
});

function writeClientFile(config: Config): string {
  const file = join(ensureFolder(config, "LOCAL_DIR", undefined, 0o700), PERSONAL_CLIENT_FILE);
  const lines = [
    "# Written by `kuntur env` for HTCondor's clients. Kuntur does not read it: put settings in ~/.condor/user_config.",
    ...SHARED_KNOBS.map((knob) => `${knob} = ${literally(config.string(knob))}`),
    `NETWORK_HOSTNAME = ${literally(config.string("FULL_HOSTNAME"))}`,
    "# The port 0 stands for the one in the address file.",
    "COLLECTOR_HOST = 127.0.0.1:0",
    "SEC_CLIENT_AUTHENTICATION = REQUIRED",
    "SEC_CLIENT_AUTHENTICATION_METHODS = FS",
  ];
  try {
    replaceDurably(file, `${lines.join("\n")}\n`, 0o600);
    return file;
  } catch (error) {
    const problem = `cannot write ${file}: ${messageOf(error)}`;
    throw new UserError({ code: "unwritable-file", problem, cure: "check its folder, and the disk's free space" });
  }
}
