import { defineCommand, print, printError } from "../../client/command.ts";
import { POOL_OPTIONS, Session } from "../../client/connection.ts";
import { asJson } from "../json.ts";

export const command = defineCommand({
  summary: "Print a link that signs you in to the pool's web console",
  details:
    "The link works once, within five minutes, and the session has your rights. On the manager's own machine the link " +
    "is plain HTTP, for a browser there or at the end of an SSH tunnel. A personal pool listens only on loopback.",
  options: {
    https: { help: "Make a link for a browser on another machine" },
    json: { help: "Print the link as JSON" },
    pool: POOL_OPTIONS.pool,
  },
  async run(args) {
    const manager = await new Session(args).pool();
    const secure = args.has("https") || undefined;
    const { origin, code, expiresAtMs, name, isReadOnly } = await manager.call({ kind: "signIn", secure });
    const url = `${origin}/#code=${code}`;
    if (args.has("json")) {
      const expiresAt = new Date(expiresAtMs).toISOString();
      print(asJson({ url, origin, code, expiresAt, name, isReadOnly }));
      return 0;
    }
    print(`${url}\n`);
    printError(`This link signs in as ${name}. It works once, within five minutes.\n`);
    if (isReadOnly)
      printError("That session is read-only. To make changes, put a token of your own in KUNTUR_TOKEN.\n");
    return 0;
  },
});
