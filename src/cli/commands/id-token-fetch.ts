import { defineCommand } from "../../client/command.ts";
import { QUEUE_OPTIONS, Session } from "../../client/connection.ts";
import { deliver, GRANT_OPTIONS, grantIn, isManagerType } from "../tokens/id-tokens.ts";

export const command = defineCommand({
  summary: "Get an IDTOKEN for yourself from a daemon that knows who you are",
  details:
    "The daemon signs it with a key of its own machine. If you authenticate with a token, the new one has no more rights, and ends with it.",
  options: {
    ...GRANT_OPTIONS,
    type: { help: "Ask the SCHEDD, which is the default, or the COLLECTOR", values: ["DAEMON"], shortest: 1 },
    remote: { help: "run condor_token_fetch on the access point", shortest: 1, unsupported: true },
    name: QUEUE_OPTIONS.name,
    pool: QUEUE_OPTIONS.pool,
    debug: QUEUE_OPTIONS.debug,
  },
  async run(args) {
    const request = { kind: "fetchToken", ...grantIn(args) } as const;
    const session = new Session(args);
    const { token } = isManagerType(args.value("type"))
      ? await (await session.pool()).call(request)
      : await (await session.queue()).call(request);
    return deliver(args, session.config, token);
  },
});
