import { type Command, defineCommand, print, usageError } from "../../client/command.ts";
import { SCRIPTS, suggest } from "../completion.ts";
import { type Catalog, programsOf } from "../dispatch.ts";

export function completionCommand(catalog: Catalog): Command {
  return defineCommand({
    summary: "Print a shell completion script for kuntur and the condor_* commands",
    operands: [...SCRIPTS.keys()].join(" | "),
    details:
      "Put `source <(kuntur completion bash)` in ~/.bashrc, `source <(kuntur completion zsh)` after compinit in ~/.zshrc, " +
      "or `kuntur completion fish | source` in ~/.config/fish/config.fish. It completes commands, options, files and knobs, " +
      "and also job ids and machines if the pool answers within a second.",
    options: { suggest: { help: "Used by those scripts: list completions for the command line after --" } },
    async run(args) {
      if (args.has("suggest")) {
        print(await suggest(catalog, args.operands));
        // A pool that has not answered would otherwise keep the shell waiting.
        return process.exit(0);
      }
      const script = args.operands.length === 1 ? SCRIPTS.get(args.operands.join()) : undefined;
      if (!script) throw usageError("name one shell: bash, zsh or fish", "for example: kuntur completion bash");
      print(script(programsOf(Object.keys(catalog))));
      return 0;
    },
  });
}
