import { UserError } from "../../base/errors.ts";
import { defineCommand, usageError } from "../../client/command.ts";
import { ClassAd, parseAds } from "../../languages/classad/index.ts";
import { targetOptions } from "../daemons/options.ts";
import { Supervisors } from "../daemons/send.ts";
import { readText } from "../listing/ad-files.ts";

const { name, pool, version } = targetOptions;

export const command = defineCommand({
  summary: "Add attributes to a machine's slots until its agent restarts",
  operands: "[FILE]",
  details:
    "FILE, or else standard input, has lines of NAME = EXPRESSION. It takes ADMINISTRATOR access. A slot's name, state, " +
    "resources and Requirements cannot be changed. HasVM = false and the like also set OfflineUniverses.",
  options: { name, pool, version },
  async run(args) {
    const [file = "-", extra] = args.operands;
    if (extra !== undefined) throw usageError(`unexpected argument "${extra}"`, "name the machine with -name");
    if (args.has("pool") && !args.has("name")) throw usageError("with -pool, name a machine with -name");
    const source = file === "-" ? "stdin" : file;
    const update = new ClassAd();
    for (const ad of parseAds(readText(file), "auto", source)) update.assign(ad.toRecord());
    if (update.names().length === 0) {
      const problem = `Failed to parse '${source}', aborting. File was empty`;
      throw new UserError({ code: "empty-ad", problem, cure: "give lines of NAME = EXPRESSION" });
    }
    const request = { kind: "updateAd" as const, daemon: "STARTD", ad: update.toRecord() };
    await new Supervisors(args.value("pool")).send(args.value("name"), request);
    return 0;
  },
});
