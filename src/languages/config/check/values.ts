import { excerpt } from "../../macros/index.ts";
import { hasCurlyQuotes, plainSpaces } from "../../text.ts";
import { type Config, type Definition, MOVE_COMMENT } from "../config.ts";
import { SUBSYSTEMS } from "../knobs/lookup.ts";
import { asPassedOver, faultIn, restrictsNothing, typeRead } from "../restrictions.ts";
import { checkAttributes, checkTransform } from "./attributes.ts";
import { checkClauses } from "./clauses.ts";
import { type Finding, ifValid, type Setting, suggest, warning } from "./finding.ts";
import { isAdvertised, itemsOf, macrosBehind, type Site } from "./site.ts";

/** HTCondor reads `MY.Disk >= 1` as setting `MY.Disk`, and says nothing. */
export function checkOperator({ name, stray, at }: Definition): Finding[] {
  if (stray === undefined) return [];
  const cure = "write NAME = VALUE; if the line continues the one above, end that one with \\";
  const problem = `this line sets ${excerpt(name)}, and "${excerpt(stray)}" before the = is dropped`;
  return [{ severity: "error", code: "syntax", problem, cure, at }];
}

export function checkFixed({ name, at }: Definition, config: Config): Finding[] {
  if (!config.settings.isFixed(name)) return [];
  const cure = /HOSTNAME$/i.test(name) ? "set NETWORK_HOSTNAME instead" : "remove the line";
  return [{ severity: "warning", code: "fixed-knob", problem: `${name} is detected, so this has no effect`, cure, at }];
}

export function checkValue(setting: Setting, site: Site): Finding[] {
  const { name, knob, config } = setting;
  const isJobAttribute = knob?.support !== "acted" && site.jobKnobs.has(name.toLowerCase());
  const read =
    typeRead(config, name) ??
    (knob?.support !== "acted" && isAdvertised(setting, site) ? "slot expression" : undefined);
  const type = isJobAttribute ? "job expression" : read;
  if (!type) return [];
  const text = ifValid(() => config.string(name));
  if (/^JOB_TRANSFORM_(?!NAMES$)/i.test(name)) return checkTransform(setting, site);
  if (text !== undefined && (text.trim() === "" || isDefaultSize(name, text))) return [];
  const isPassedOver = (): boolean => isJobAttribute || restrictsNothing(config, name);
  const fault = faultIn(config, name, type);
  if (fault) {
    const isExpression = text !== undefined && type.endsWith("expression");
    const cure = (isExpression ? likelyCure(text) : undefined) ?? fault.cure ?? "correct the value";
    const info = { ...fault, code: isExpression ? "bad-expression" : fault.code, cure, at: setting.definition.at };
    return [isPassedOver() ? { ...asPassedOver(info), severity: "warning" } : { ...info, severity: "error" }];
  }
  const expr = type.endsWith("expression") ? config.expr(name) : undefined;
  if (!expr)
    return /^(text|path|list)$/.test(type)
      ? [...checkText(setting, config.string(name)), ...checkItems(setting, site)]
      : [];
  const findings = [
    ...checkTypography(setting),
    ...checkAttributes(setting, expr, type, site),
    ...checkClauses(setting, expr, site),
  ];
  return findings.map((finding) =>
    finding.severity === "error" && isPassedOver() ? { ...finding, severity: "warning" } : finding,
  );
}

/** These stand in for submit commands, so they may have a unit. */
function isDefaultSize(name: string, text: string): boolean {
  return /^JOB_DEFAULT_REQUEST(MEMORY|DISK)$/i.test(name) && /^\d+(\.\d*)?\s*[KMGT]B?$/i.test(text);
}

/** Expressions, and the quoted forms of arguments and environments. */
const TAKES_QUOTES =
  /_(ENV|ENVIRONMENT|ARGS|ARGUMENTS|EXPR|PREFIX|IMAGE|TARGET_DIR)$|^(MOUNT_UNDER_SCRATCH|MACHINE_RESOURCE_\w+|SUBMIT_TEMPLATE_\w+)$/i;

function checkText(setting: Setting, text: string): Finding[] {
  const { name } = setting;
  if (/\s#/.test(text) && !text.includes("\n")) {
    const problem = `the # in ${name} starts no comment: what follows is part of the value`;
    return [warning(setting, "comment-in-value", problem, MOVE_COMMENT)];
  }
  if (!/^".*"$/.test(text) || TAKES_QUOTES.test(name)) return [];
  return [warning(setting, "quoted-value", `the quotes in ${name} are part of the value`, "remove them")];
}

function checkItems(setting: Setting, site: Site): Finding[] {
  if (/(^|_)STARTD_ATTRS$|^SUBMIT_ATTRS$/i.test(setting.name)) return checkListedKnobs(setting, site);
  return setting.knob?.name === "DAEMON_LIST" ? checkDaemons(setting) : [];
}

/** A value that is read only at the start, yet can be set while the daemon runs. */
export function checkRestart(setting: Setting, site: Site): Finding[] {
  const { name, knob, config } = setting;
  const settable = knob?.restart ? macrosBehind(setting).find((source) => site.isSettable(source)) : undefined;
  if (settable === undefined) return [];
  const cause = config.settings.find(settable)?.name ?? settable;
  const subject =
    settable === name.toLowerCase() ? `${name} is settable` : `${name} follows the settable knob ${cause}`;
  const problem = `${subject}, but a change takes effect only at a restart`;
  return [warning(setting, "needs-restart", problem, "restart the daemon after each change")];
}

function likelyCure(text: string): string | undefined {
  const code = text.replace(/"[^"]*"/g, '""').trim();
  const unclosed = code.split("(").length - code.split(")").length;
  if (code.includes("#")) return MOVE_COMMENT;
  if (/[&|+*/,<>=?:(-]$/.test(code)) return "if the expression goes on in the next line, end this one with \\";
  if (unclosed !== 0)
    return `${unclosed > 0 ? "close" : "open"} ${Math.abs(unclosed)} more parenthes${Math.abs(unclosed) > 1 ? "es" : "is"}`;
  return /^[\w\s/.-]+$/.test(code) ? "put text in double quotes" : undefined;
}

/** Outside quotes such characters are corrected on reading. Inside, they may be meant. */
function checkTypography(setting: Setting): Finding[] {
  const { value } = setting.definition;
  if (plainSpaces(value) === value && !hasCurlyQuotes(value)) return [];
  const problem = `a string in ${setting.name} holds a non-breaking space or a curly quote, which matches only itself`;
  return [warning(setting, "odd-character", problem, "type it again as a plain one, unless it is meant")];
}

function checkListedKnobs(setting: Setting, site: Site): Finding[] {
  const defined = site.settings.map(({ name }) => name);
  return itemsOf(setting).flatMap((item) => {
    const name = item.replace(/^(\+|MY\.)/i, "");
    const isSet = (other: string): boolean => `_${other}`.toLowerCase().endsWith(`_${name.toLowerCase()}`);
    if (setting.config.settings.find(name) || defined.some(isSet) || site.isSettable(name)) return [];
    const nearest = suggest(name, defined);
    const problem = `${setting.name} lists ${excerpt(name)}, which is not defined`;
    return [warning(setting, "undefined-macro", problem, nearest ? `did you mean ${nearest}?` : "give it a value")];
  });
}

function checkDaemons(setting: Setting): Finding[] {
  return itemsOf(setting).flatMap((daemon) => {
    if (SUBSYSTEMS.includes(daemon.toUpperCase()) || setting.config.settings.find(daemon)) return [];
    const nearest = suggest(daemon, SUBSYSTEMS);
    const problem = `DAEMON_LIST names ${excerpt(daemon)}, which is not a daemon`;
    return [warning(setting, "unknown-daemon", problem, nearest ? `did you mean ${nearest}?` : "remove it")];
  });
}
