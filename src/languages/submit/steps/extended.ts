/** The submit commands that a site adds or forbids with `EXTENDED_SUBMIT_COMMANDS`. */
import { UserError } from "../../../base/errors.ts";
import { type AdRecord, ClassAd, ERROR, type Expr, evaluate, type Field, parseAds } from "../../classad/index.ts";
import type { Config } from "../../config/index.ts";
import {
  badValue,
  booleanOf,
  commaList,
  expressionOf,
  integerOf,
  type Job,
  type Setting,
  type Step,
  textOf,
  unquoted,
} from "../job.ts";
import { fullPath, isKnownNow } from "../paths.ts";

const KNOB = "EXTENDED_SUBMIT_COMMANDS";

/** Each command with an example of its type. A later line replaces an earlier one, and `undefined` takes it back. */
export function extendedCommandsIn(config: Config): AdRecord {
  const text = config.forSubsystem("SCHEDD").string(KNOB);
  const ad = new ClassAd();
  try {
    for (const part of parseAds(text, "long", KNOB)) ad.assign(part.toRecord());
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    const problem = `${KNOB} cannot be read: ${error.complaint.problem}`;
    const cure = "the pool's administrator must write one NAME = EXAMPLE on each line";
    throw new UserError({ code: "bad-knob", problem, cure, at: config.originOf(KNOB) });
  }
  const given = [...ad.entries()].filter(([, example]) => example.kind !== "literal" || example.value !== undefined);
  return ad.toRecord(given.map(([name]) => name));
}

export function extendedSteps(config: Config): Step[] {
  return Array.from(ClassAd.fromRecord(extendedCommandsIn(config)).entries(), ([name, example]) => (job) => {
    const setting = job.command(name);
    if (setting) job.set(name, fieldLike(example, setting, job));
  });
}

function fieldLike(example: Expr, setting: Setting, job: Job): Field {
  const isConstant = example.kind === "literal" || (example.kind === "unary" && example.operand.kind === "literal");
  const value = isConstant ? evaluate(example) : undefined;
  if (value === ERROR) throw badValue(setting, "the pool's administrator has disabled this command", "leave it out");
  if (typeof value === "boolean") return booleanOf(setting);
  if (typeof value === "number") {
    const integer = integerOf(setting);
    if (integer < 0 && value >= 0) throw badValue(setting, "this is negative", "write 0 or more");
    return integer;
  }
  if (typeof value !== "string") return expressionOf(setting);
  const text = unquoted(setting.text);
  if (value.includes(",")) return commaList(text).join(",");
  return /^file/i.test(value) && isKnownNow(text) ? fullPath(textOf(job, "Iwd") ?? job.submitter.folder, text) : text;
}
