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

/** In the words of HTCondor's `condor_submit -capabilities`. */
type CommandType =
  | "forbidden"
  | "boolean true/false"
  | "signed integer"
  | "unsigned integer"
  | "expression"
  | "string"
  | "stringlist"
  | "filename"
  | "filename list";

export function typeShownBy(example: Expr): CommandType {
  const isConstant = example.kind === "literal" || (example.kind === "unary" && example.operand.kind === "literal");
  const value = isConstant ? evaluate(example) : undefined;
  if (value === ERROR) return "forbidden";
  if (typeof value === "boolean") return "boolean true/false";
  if (typeof value === "number") return value < 0 ? "signed integer" : "unsigned integer";
  if (typeof value !== "string") return "expression";
  if (/^file/i.test(value)) return value.includes(",") ? "filename list" : "filename";
  return value.includes(",") ? "stringlist" : "string";
}

function fieldLike(example: Expr, setting: Setting, job: Job): Field {
  const text = unquoted(setting.text);
  const pathOf = (name: string): string =>
    isKnownNow(name) ? fullPath(textOf(job, "Iwd") ?? job.submitter.folder, name) : name;
  switch (typeShownBy(example)) {
    case "forbidden":
      throw badValue(setting, "the pool's administrator has disabled this command", "leave it out");
    case "boolean true/false":
      return booleanOf(setting);
    case "signed integer":
      return integerOf(setting);
    case "unsigned integer":
      if (integerOf(setting) < 0) throw badValue(setting, "this is negative", "write 0 or more");
      return integerOf(setting);
    case "expression":
      return expressionOf(setting);
    case "string":
      return text;
    case "stringlist":
      return text.match(/[^\s,]+/g)?.join(",") ?? "";
    case "filename":
      return pathOf(text);
    case "filename list":
      return commaList(text).map(pathOf).join(",");
  }
}
