import { UserError } from "../base/errors.ts";
import { fitsPattern } from "../base/wildcards.ts";
import type { Config } from "../languages/config/index.ts";
import type { Level } from "../protocol/authorization.ts";
import type { KnobEdit } from "../protocol/supervisor-messages.ts";

const LEVELS: readonly Level[] = ["CONFIG", "ADMINISTRATOR", "DAEMON", "WRITE"];
const SWITCHES = { runtime: "ENABLE_RUNTIME_CONFIG", persistent: "ENABLE_PERSISTENT_CONFIG" };

/** The name also becomes part of a file's, so it is short and has no slash. */
const KNOB_NAME = /^(?=.{1,128}$)[a-z_]\w*(\.\w+)*$/i;
const KEYWORD = /^(include|use|if|elif|else|endif|error|warning)$/i;
/** What could end the line, or join it to the next. */
const LINE_BREAKING = /[^\P{Cc}\t]|[\u2028\u2029]|\\\s*$/u;

/** An edit is one assignment to one knob, and can never be read as anything more. */
export function checkEdit({ knob, value = "" }: KnobEdit): void {
  if (!KNOB_NAME.test(knob) || KEYWORD.test(knob)) {
    const problem = `${JSON.stringify(knob)} is not the name of a knob`;
    throw new UserError({ code: "bad-knob", problem, cure: "use letters, digits, _ and . alone" });
  }
  if (LINE_BREAKING.test(value)) {
    const problem = `the value of ${knob} has a line break or a control character, or ends in a backslash`;
    throw new UserError({ code: "bad-knob", problem, cure: "give one line of plain text" });
  }
}

/** Passes if some level's `SETTABLE_ATTRS` lists the knob, and `authorize` does not throw for that level. */
export function requireSettable(config: Config, { knob, lasting }: KnobEdit, authorize: (level: Level) => void): void {
  const { subsystem } = config.settings;
  if (!config.boolean(SWITCHES[lasting])) {
    const cure = `set ${SWITCHES[lasting]} = true in its configuration, and run condor_reconfig`;
    throw new UserError({ code: "not-enabled", problem: `${subsystem} takes no ${lasting} settings`, cure });
  }
  let refusal: unknown = new UserError({
    code: "not-settable",
    problem: `no SETTABLE_ATTRS list of ${subsystem} has ${knob}`,
    cure: `add it to ${subsystem}.SETTABLE_ATTRS_ADMINISTRATOR, and run condor_reconfig`,
  });
  for (const level of LEVELS) {
    const own = config.list(`${subsystem}_SETTABLE_ATTRS_${level}`);
    const patterns = own.length > 0 ? own : config.list(`SETTABLE_ATTRS_${level}`);
    if (!patterns.some((pattern) => fitsPattern(pattern.toLowerCase(), knob.toLowerCase()))) continue;
    try {
      return authorize(level);
    } catch (error) {
      refusal = error;
    }
  }
  throw refusal;
}
