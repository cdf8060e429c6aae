import { defineCommand } from "../../client/command.ts";
import { loadConfig } from "../../os/config.ts";
import { requirePersonalPool, startPersonalPool } from "../background-pool.ts";
import { JSON_OPTION, printResult } from "../json.ts";

export const command = defineCommand({
  summary: "Start a personal pool on this machine",
  details:
    "It needs no config file, and accepts no other user or machine. Its queue, history and logs are kept in " +
    "$KUNTUR_HOME, by default ~/.local/state/kuntur.",
  options: JSON_OPTION,
  async run(args) {
    const config = loadConfig();
    requirePersonalPool(config, "start that pool with condor_master, or unset CONDOR_CONFIG");
    const started = await startPersonalPool(config);
    const folder = config.string("LOCAL_DIR");
    return printResult(
      args,
      { started, folder },
      `Your pool is ${started ? "up" : "up already"}, with its files in ${folder}.\n` +
        "Submit to it with `kuntur submit` or `kuntur run`, and stop it with `kuntur down`.\n",
    );
  },
});
