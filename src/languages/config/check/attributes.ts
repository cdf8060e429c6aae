import { findBuiltin } from "../../classad/functions/catalog.ts";
import { childrenOf, type Expr, type ExprOf, parseExpr, withoutParentheses } from "../../classad/index.ts";
import { parseTransform, transformTextOf } from "../../transform/index.ts";
import type { KnobType } from "../knobs/knob.ts";
import { error, type Finding, ifValid, type Setting, suggest, warning } from "./finding.ts";
import { isNeverSet } from "./never-set.ts";
import type { Site } from "./site.ts";

/** Names that are made up from other names, such as `Slot2_State` or `MachineAttrCpus0`. */
const DERIVED = /^(Slot\d+_|MachineAttr|MATCH_|GPUs_|CUDA|OCL|Child|Recent|has_|(my|target|self|other|parent)$)/i;

/** An attribute that no ad has is undefined, and then the expression silently matches nothing. */
export function checkAttributes(setting: Setting, expr: Expr, type: KnobType, site: Site): Finding[] {
  const nodes = nodesOf(expr);
  const calls = nodes.flatMap((node) => (node.kind === "call" && !findBuiltin(node.name) ? [node.name] : []));
  const unknownCalls = calls.map((name) =>
    error(
      setting,
      "unknown-function",
      `${setting.name} calls ${name}(), which is not a function`,
      "check its spelling",
    ),
  );
  const lacking = lackingIn(setting, nodes, type, site);
  if (type === "expression") return [...unknownCalls, ...lacking];
  const compared = new Set(nodes.flatMap((node) => (comparesText(node) ? [node.right] : [])));
  const references = new Map(
    nodes.flatMap((node) => (node.kind === "attribute" ? [[node.prefix + node.name, node]] : [])),
  );
  const unknown = [...references.values()].flatMap((reference) => {
    const cure = cureFor(reference, compared.has(reference), setting, type === "slot expression", site);
    const holder =
      reference.scope === "bare" ? "slot or job" : isOfSlot(reference, type === "slot expression") ? "slot" : "job";
    const problem = `${setting.name} refers to ${reference.prefix}${reference.name}, which no ${holder} has`;
    return cure === undefined ? [] : [warning(setting, "unknown-attribute", problem, cure)];
  });
  return [...unknownCalls, ...lacking, ...unknown];
}

/** The expressions of a transform that hold no macro. Its faults are left to the access point's own reading. */
export function checkTransform(setting: Setting, site: Site): Finding[] {
  const transform = ifValid(() =>
    parseTransform({ file: setting.name, text: transformTextOf(setting.config, setting.name) }),
  );
  const operands = transform?.statements.flatMap((statement) =>
    "operand" in statement && /SET|DEFAULT|MACRO/.test(statement.kind) ? statement.operand : [],
  );
  const expressions = [transform?.requirements?.text ?? [], operands ?? []]
    .flat()
    .flatMap((text) => ifValid(() => parseExpr(text)) ?? []);
  const idle = transform?.statements.flatMap((statement) => {
    if (statement.kind !== "macro" || !/^(requirements$|my\.)/i.test(statement.name)) return [];
    const problem = `in ${setting.name}, ${statement.name} = ... only defines a macro`;
    return warning(setting, "bad-transform", problem, "write REQUIREMENTS EXPRESSION, or SET NAME EXPRESSION");
  });
  return [...(idle ?? []), ...lackingIn(setting, expressions.flatMap(nodesOf), "expression", site)];
}

/** Attributes that the expression cannot do without, and that HTCondor's ads would have and Kuntur's will not. */
function lackingIn(setting: Setting, nodes: readonly Expr[], type: KnobType, site: Site): Finding[] {
  const optional = new Set(
    nodes.flatMap(optionalIn).map((node) => (node.kind === "attribute" ? node.name.toLowerCase() : "")),
  );
  return nodes.flatMap((node) => {
    if (node.kind !== "attribute" || optional.has(node.name.toLowerCase())) return [];
    const { name, scope } = node;
    const isSites = site.slotKnobs.has(name.toLowerCase()) || site.jobKnobs.has(name.toLowerCase());
    const cure = isSites ? undefined : switchFor(name, setting, site);
    if (cure) return warning(setting, "absent-attribute", `${setting.name} needs ${name}, which no ad will have`, cure);
    const isEither = scope === "bare" || type === "expression";
    const holders = isEither
      ? (["slot", "job"] as const)
      : ([isOfSlot(node, type === "slot expression") ? "slot" : "job"] as const);
    const isGiven = holders.some((holder) =>
      holder === "job" ? isAmong(site.jobAttributes, name) : isAmong(site.slotAttributes, name),
    );
    if (isGiven || !holders.some((holder) => isNeverSet(holder, name))) return [];
    const problem = `${setting.name} needs ${name}, which HTCondor sets and Kuntur does not`;
    return warning(setting, "absent-attribute", problem, `do without it, or give it a default, as in (${name} ?: 0)`);
  });
}

/** What would make an attribute exist that follows from one of the site's knobs, if that knob leaves it out. */
function switchFor(name: string, { knob, config }: Setting, site: Site): string | undefined {
  const isBenchmarked = !/^(false|0)$/i.test(config.string("RUNBENCHMARKS"));
  if (/^(Mips|KFlops)$/i.test(name) && knob?.role === "agent" && !isBenchmarked)
    return "remove the line that switches RUNBENCHMARKS off";
  const [, shared] = /^Slot\d+_(\w+)$/i.exec(name) ?? [];
  if (shared && knob?.role === "agent" && !site.sharedBySlots.has(shared.toLowerCase()))
    return `add ${shared} to STARTD_SLOT_ATTRS`;
  const [, recorded] = /^MachineAttr(\w+?)\d+$/i.exec(name) ?? [];
  const isSetForJobs = site.settings.some(({ definition }) =>
    /JobMachineAttrs/i.test(definition.name + definition.value),
  );
  if (!recorded || knob?.role !== "access point" || isSetForJobs) return undefined;
  const listed = config.list("SYSTEM_JOB_MACHINE_ATTRS").map((each) => `machineattr${each.toLowerCase()}`);
  return listed.some((start) => name.toLowerCase().startsWith(start))
    ? undefined
    : `add ${recorded} to SYSTEM_JOB_MACHINE_ATTRS`;
}

/** The operands for which this node has an answer even if they are undefined. */
function optionalIn(node: Expr): Expr[] {
  if (node.kind === "call") return /^isUndefined$/i.test(node.name) ? childrenOf(node).map(withoutParentheses) : [];
  if (node.kind !== "binary") return [];
  const sides = [node.left, node.right].map(withoutParentheses);
  if (node.operator === "?:") return sides.slice(0, 1);
  const isUndefined = sides.some((side) => side.kind === "literal" && side.value === undefined);
  return node.operator === "=!=" || (node.operator === "=?=" && isUndefined) ? sides : [];
}

/** A bare word that is compared with one of these is more likely text without its quotes than a job's own attribute. */
function comparesText(node: Expr): node is ExprOf<"binary"> {
  const TEXTS = /^(Owner|User|RemoteUser|RemoteOwner|State|Activity|OpSys\w*|Arch|AcctGroup\w*|AccountingGroup)$/i;
  return (
    node.kind === "binary" &&
    /^[=!].?=$/.test(node.operator) &&
    node.left.kind === "attribute" &&
    TEXTS.test(node.left.name)
  );
}

function isAmong(names: readonly string[], name: string): boolean {
  return names.some((known) => known.toLowerCase() === name.toLowerCase());
}

/** Inside a nested ad, names may be that ad's own. */
function nodesOf(expr: Expr): Expr[] {
  return expr.kind === "record" ? [] : [expr, ...childrenOf(expr).flatMap(nodesOf)];
}

function isOfSlot({ scope }: ExprOf<"attribute">, isMySlot: boolean): boolean {
  return (scope !== "target") === isMySlot;
}

/**
 * Undefined if the name may well be right. Users give their jobs any attributes they like, and other machines have
 * their own, so only a machine's policy about itself is held to the full list.
 */
function cureFor(
  reference: ExprOf<"attribute">,
  isCompared: boolean,
  { knob, config }: Setting,
  isMySlot: boolean,
  site: Site,
): string | undefined {
  const { name, scope, prefix } = reference;
  const [own, other] = isOfSlot(reference, isMySlot)
    ? [site.slotAttributes, site.jobAttributes]
    : [site.jobAttributes, site.slotAttributes];
  const visible = scope === "bare" ? [...own, ...other] : own;
  if (isAmong(visible, name) || DERIVED.test(name) || isNeverSet("slot", name) || isNeverSet("job", name))
    return undefined;
  if (isAmong(other, name)) return `did you mean ${scope === "target" ? "MY" : "TARGET"}.${name}?`;
  const isOwnPolicy = isMySlot && scope !== "target" && (knob?.role ?? "agent") === "agent";
  if (isOwnPolicy && config.isSet(name)) return `add ${name} to STARTD_ATTRS, or write $(${name})`;
  const nearest = suggest(name, visible);
  if (nearest) return `did you mean ${prefix}${nearest}?`;
  if (site.mayBeProbed(name)) return undefined;
  if (isOwnPolicy && scope !== "bare") return "define it and add it to STARTD_ATTRS";
  return scope === "bare" && isCompared ? `if it is text, put it in quotes: "${name}"` : undefined;
}
