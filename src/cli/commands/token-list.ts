import { isoTime } from "../../base/clock.ts";
import { defineCommand, print } from "../../client/command.ts";
import { Session } from "../../client/connection.ts";
import { describeHolder, standingOf, type TokenRecord } from "../../core/tokens.ts";
import { pagesOf } from "../../protocol/pages.ts";
import { asJson } from "../json.ts";
import { type Column, tableText } from "../listing/table.ts";
import { TOKEN_OPTIONS, tokenAsJson } from "../tokens/options.ts";

const COLUMNS: Column<TokenRecord>[] = [
  { heading: "ID", cell: ({ id }) => id },
  { heading: "FOR", cell: ({ holder }) => describeHolder(holder) },
  { heading: "STATE", cell: (token) => standingOf(token, Date.now()) },
  { heading: "SCOPES", cell: ({ scopes }) => scopes.join() },
  { heading: "ISSUED", cell: ({ issuedAtMs, issuedBy }) => `${isoTime(issuedAtMs)} by ${issuedBy}` },
  { heading: "EXPIRES", cell: ({ expiresAtMs }) => (expiresAtMs === undefined ? "-" : isoTime(expiresAtMs)) },
  { heading: "PARENT", cell: ({ parent }) => parent ?? "-" },
  { heading: "NOTE", cell: ({ note }) => note ?? "" },
];

export const command = defineCommand({
  summary: "List the pool's tokens and invitations",
  details: "The oldest come first. A token's parent is the token that was used to obtain it. Times are in UTC.",
  options: { all: { help: "Include those that have expired or been revoked in the last 30 days" }, ...TOKEN_OPTIONS },
  async run(args) {
    const manager = await new Session(args).pool();
    const request = { kind: "queryTokens", withEnded: args.has("all") } as const;
    const tokens: TokenRecord[] = [];
    for await (const { rows } of pagesOf(({ after }) => manager.call({ ...request, after }))) tokens.push(...rows);
    if (args.has("json")) print(asJson({ tokens: tokens.map(tokenAsJson) }));
    else print(tokens.length > 0 ? tableText(COLUMNS, tokens) : "No tokens.\n");
    return 0;
  },
});
