import { UserError } from "../../../base/errors.ts";
import type { Expr } from "../../classad/index.ts";
import { excerpt, namesIn, parseTemplate } from "../../macros/index.ts";
import { hasCurlyQuotes, plainSpaces } from "../../text.ts";
import { type Config, type Definition, MOVE_COMMENT } from "../config.ts";
import type { KnobType } from "../knobs/knob.ts";
import { SUBSYSTEMS } from "../knobs/lookup.ts";
import { logLimitOf } from "../log-rules.ts";
import { checkAttributes } from "./attributes.ts";
import { checkClauses } from "./clauses.ts";
import { error, type Finding, type Setting, suggest, warning } from "./finding.ts";
import { isAdvertised, itemsOf, type Site } from "./site.ts";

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
  const { name, config } = setting;
  const text = config.string(name);
  if (text.trim() === "" || isDefaultSize(name, text)) return [];
  const type = typeOf(setting, site);
  if (type === "integer" || type === "number") config.number(name);
  else if (type === "boolean") config.boolean(name);
  else if (type === "size or time") logLimitOf(config, name);
  else if (type?.endsWith("expression")) return checkExpression(setting, type, site);
  else if (type) return [...checkText(setting, text), ...checkItems(setting, site)];
  return [];
}

/** These stand in for submit commands, so they may have a unit. */
function isDefaultSize(name: string, text: string): boolean {
  return /^JOB_DEFAULT_REQUEST(MEMORY|DISK)$/i.test(name) && /^\d+(\.\d*)?\s*[KMGT]B?$/i.test(text);
}

function checkText(setting: Setting, text: string): Finding[] {
  const { name, knob } = setting;
  if (/\s#/.test(text) && !text.includes("\n")) {
    const problem = `the # in ${name} starts no comment: what follows is part of the value`;
    return [warning(setting, "comment-in-value", problem, MOVE_COMMENT)];
  }
  if (knob?.support !== "acted" || !/^".*"$/.test(text) || /ENVIRONMENT$|_REASON$|MOUNT_UNDER_SCRATCH$/i.test(name))
    return [];
  return [warning(setting, "quoted-value", `the quotes in ${name} are part of the value`, "remove them")];
}

function checkItems(setting: Setting, site: Site): Finding[] {
  if (/(^|_)STARTD_ATTRS$|^SUBMIT_ATTRS$/i.test(setting.name)) return checkListedKnobs(setting, site);
  return setting.knob?.name === "DAEMON_LIST" ? checkDaemons(setting) : [];
}

/** A value that is read only at the start, or that sizes the slots, yet can be set while the daemon runs. */
export function checkRestart(setting: Setting, site: Site): Finding[] {
  const { name, knob, config } = setting;
  if (!knob?.restart && !knob?.layout) return [];
  const sources = new Set([name.toLowerCase()]);
  for (const source of sources) {
    for (const further of namesIn(parseTemplate(config.settings.lookup(source) ?? ""))) sources.add(further);
  }
  const settable = [...sources].find((source) => site.isSettable(source));
  if (settable === undefined) return [];
  const cause = config.settings.find(settable)?.name ?? settable;
  const subject =
    settable === name.toLowerCase() ? `${name} is settable` : `${name} follows the settable knob ${cause}`;
  if (knob.restart) {
    const problem = `${subject}, but a change takes effect only at a restart`;
    return [warning(setting, "needs-restart", problem, "restart the daemon after each change")];
  }
  const problem =
    `${subject}. Kuntur resizes the slots at a reconfig, without the restart that HTCondor needs, ` +
    "but a machine whose running jobs no longer fit takes no job until they end";
  const cure = "to hold resources back, use kuntur cap, START or WithinResourceLimits";
  return [warning(setting, "settable-layout", problem, cure)];
}

function typeOf(setting: Setting, site: Site): KnobType | undefined {
  if (setting.knob && setting.knob.type !== "text") return setting.knob.type;
  if (isAdvertised(setting, site)) return "slot expression";
  return site.jobKnobs.has(setting.name.toLowerCase()) ? "job expression" : setting.knob?.type;
}

function checkExpression(setting: Setting, type: KnobType, site: Site): Finding[] {
  let expr: Expr | undefined;
  try {
    expr = setting.config.expr(setting.name);
  } catch (caught) {
    if (!(caught instanceof UserError)) throw caught;
    const { problem, cure = "correct the expression" } = caught.complaint;
    return [error(setting, "bad-expression", problem, likelyCure(setting.config.string(setting.name)) ?? cure)];
  }
  if (!expr) return [];
  return [
    ...checkTypography(setting),
    ...checkAttributes(setting, expr, type, site),
    ...checkClauses(setting, expr, site),
  ];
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
