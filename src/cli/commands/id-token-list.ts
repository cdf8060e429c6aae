import { join } from "node:path";
import { UserError } from "../../base/errors.ts";
import { defineCommand, print, printError } from "../../client/command.ts";
import { filesIn, readIdTokens } from "../../net/id-token-files.ts";
import { idTokenFolderOf } from "../../net/token-files.ts";
import { loadConfig } from "../../os/config.ts";
import { decodeParts } from "../../protocol/id-token.ts";

export const command = defineCommand({
  summary: "List the claims of your IDTOKENS",
  details:
    "They are in SEC_TOKEN_DIRECTORY or ~/.condor/tokens.d, and root's are in SEC_TOKEN_SYSTEM_DIRECTORY. Their secrets are not shown.",
  options: {
    dir: { help: "List the tokens in this folder", values: ["FOLDER"], shortest: 1 },
    file: { help: "List the tokens in this file", values: ["FILE"], shortest: 1 },
  },
  run(args) {
    const config = loadConfig({ subsystem: "TOOL" });
    const folder = args.value("dir") ?? idTokenFolderOf(config, process.env);
    const file = args.value("file");
    for (const path of file === undefined ? filesIn(config, folder).map((name) => join(folder, name)) : [file]) {
      try {
        for (const [header, payload] of readIdTokens(path, true).map(({ claims }) => decodeParts(claims)))
          if (header?.startsWith("{")) print(`Header: ${header} Payload: ${payload} File: ${path}\n`);
      } catch (error) {
        if (!(error instanceof UserError)) throw error;
        printError(`WARNING: ${error.message}\n`);
      }
    }
    return 0;
  },
});
