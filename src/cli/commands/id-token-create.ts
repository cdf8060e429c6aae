import { UserError } from "../../base/errors.ts";
import { defineCommand, printError, usageError } from "../../client/command.ts";
import { POOL_KEY, readSigningKey, trustDomainOf } from "../../net/id-token-files.ts";
import { loadConfig } from "../../os/config.ts";
import { isIdentity, makeIdToken } from "../../protocol/id-token.ts";
import { deliver, GRANT_OPTIONS, grantIn } from "../tokens/id-tokens.ts";

export const command = defineCommand({
  summary: "Make an IDTOKEN with a signing key of this machine",
  details: "It needs no daemon, only the right to read the key. The exit status is 2 if the key cannot be read.",
  options: { identity: { help: "Whom it stands for", values: ["USER@DOMAIN"], shortest: 2 }, ...GRANT_OPTIONS },
  run(args) {
    const subject = args.value("identity") ?? "";
    if (!isIdentity(subject))
      throw usageError(`${JSON.stringify(subject)} is not an identity`, "give one with -identity USER@DOMAIN");
    const { keyName = POOL_KEY, ...grant } = grantIn(args);
    const config = loadConfig({ subsystem: "TOOL" });
    let key: Buffer;
    try {
      key = readSigningKey(config, keyName || POOL_KEY);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      printError(`Failed to generate a token.\n${error.message}\n`);
      return 2;
    }
    const issuer = trustDomainOf(config);
    return deliver(
      args,
      config,
      makeIdToken({ ...grant, keyName: keyName || POOL_KEY, issuer, subject }, key, Date.now()),
    );
  },
});
