import { defineCommand, print, printError } from "../../client/command.ts";
import { Session } from "../../client/connection.ts";
import { issueToken } from "../../client/issue-token.ts";
import { MACHINE_SCOPES } from "../../core/tokens.ts";
import { formatAddress, networkAddressOf } from "../../protocol/addresses.ts";
import { asJson } from "../json.ts";
import { describeLifetime, GRANT_OPTIONS, lifetimeMsOf, machinesOf, tokenAsJson } from "../tokens/options.ts";

export const command = defineCommand({
  summary: "Print the command that joins another machine to this pool",
  details:
    "The first invitation creates the pool's certificate authority, which the manager and the access points use to " +
    "prove who they are. One invitation serves any number of machines, each of which gets a token of its own.",
  options: {
    machine: { help: "Invite only machines with this name; * is a wildcard", values: ["NAME"] },
    lifetime: { help: "How long the invitation is valid; by default 24h", values: ["TIME"] },
    ...GRANT_OPTIONS,
  },
  async run(args) {
    const grant = {
      holder: { kind: "invitation", ...machinesOf(args) } as const,
      scopes: args.has("access") ? [...MACHINE_SCOPES, "ADVERTISE_SCHEDD" as const] : MACHINE_SCOPES,
      lifetimeMs: lifetimeMsOf(args, "24h"),
      note: args.value("note"),
    };
    const { token, record, managers } = await issueToken(await new Session(args).pool(), grant);
    const addresses = managers.map((manager) => formatAddress(networkAddressOf(manager))).join(",");
    const line = `kuntur join ${addresses.includes("[") ? `'${addresses}'` : addresses} ${token}`;
    if (args.has("json")) {
      print(asJson({ ...tokenAsJson(record), managers: addresses, token, command: line }));
      return 0;
    }
    printError(
      `Run this on each new machine, and keep it secret. It is invitation ${record.id}, good ${describeLifetime(record)}.\n` +
        "Where other users could see a command line, give the line to `kuntur join -` on standard input.\n",
    );
    if (addresses.startsWith("127."))
      printError("WARNING: COLLECTOR_HOST is a loopback address, which no other machine can reach.\n");
    print(`${line}\n`);
    return 0;
  },
});
