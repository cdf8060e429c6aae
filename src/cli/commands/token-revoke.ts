import { defineCommand, print, usageError } from "../../client/command.ts";
import { Session } from "../../client/connection.ts";
import { describeHolder, type TokenRecord } from "../../core/tokens.ts";
import { splitIdToken, tokenKeyOf } from "../../protocol/id-token.ts";
import { tokenIdOf } from "../../protocol/token.ts";
import { asJson } from "../json.ts";
import { TOKEN_OPTIONS, tokenAsJson } from "../tokens/options.ts";

export const command = defineCommand({
  summary: "Revoke tokens, and close the connections that use them",
  operands: "ID...",
  details:
    "Tokens that were obtained with a revoked token are revoked too, so revoking an invitation shuts out the machines that joined with it. " +
    "The jobs of a machine that is shut out run elsewhere when their leases end, or at once after " +
    "kuntur quarantine --requeue.",
  options: { alone: { help: "Do not revoke the tokens that were obtained with it" }, ...TOKEN_OPTIONS },
  async run(args) {
    if (args.operands.length === 0) throw usageError("no token is named", "take its id from `kuntur token list`");
    const manager = await new Session(args).pool();
    const all: TokenRecord[] = [];
    for (const operand of args.operands) {
      // A whole token begins with its id, and the rest of it is not for the pool's logs.
      const idToken = operand.startsWith("eyJ") ? splitIdToken(operand) : undefined;
      const id = idToken
        ? tokenIdOf(tokenKeyOf(idToken).publicKey)
        : (/^kuntur1\.(\w+)/.exec(operand)?.[1] ?? operand.slice(0, 64));
      const { revoked } = await manager.call({ kind: "revokeToken", id, alone: args.has("alone") });
      all.push(...revoked);
      if (args.has("json")) continue;
      if (revoked.length === 0) print(`Token ${id} had ended already.\n`);
      for (const token of revoked) print(`Revoked token ${token.id}, for ${describeHolder(token.holder)}.\n`);
    }
    if (args.has("json")) print(asJson({ revoked: all.map(tokenAsJson) }));
    return 0;
  },
});
