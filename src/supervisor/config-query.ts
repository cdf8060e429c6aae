import { messageOf, UserError } from "../base/errors.ts";
import { re2 } from "../base/libraries.ts";
import type { Config } from "../languages/config/index.ts";
import { describeFiles, dump, knobText, summary, valueText } from "../languages/config/listing.ts";
import type { ConfigQuery, DaemonAnswer } from "../protocol/supervisor-messages.ts";

/** What `condor_config_val` prints of a running daemon's configuration. */
export function answerQuery(config: Config, query: ConfigQuery): DaemonAnswer {
  const { operands, view, verbose } = query;
  switch (query.form) {
    case "values":
      return {
        output: operands.map((name) => knobText(config, name, query)).join(""),
        failures: operands
          .filter((name) => valueText(config, name, view) === undefined)
          .map((name) => `Not defined: ${name.toUpperCase()}`),
      };
    case "dump":
      return { output: dump(config, operands, view, verbose, linearPattern) };
    case "summary":
      return { output: summary(config, {}) };
    case "files":
      return { output: describeFiles(config) };
  }
}

/** Anyone who may read can send a pattern, so it must not be able to keep the daemon busy. */
function linearPattern(pattern: string): { test(name: string): boolean } {
  // Loaded only now, since few daemons are ever asked.
  const { RE2JS } = re2();
  try {
    const compiled = RE2JS.compile(pattern);
    return { test: (name) => compiled.matcher(name).find() };
  } catch (error) {
    const cure = "check its brackets; a daemon takes no lookaround or backreference";
    throw new UserError({ code: "bad-pattern", problem: messageOf(error), cure });
  }
}
