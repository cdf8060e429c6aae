import { findBuiltin } from "../../classad/functions/catalog.ts";
import { childrenOf, type Expr, type ExprOf } from "../../classad/index.ts";
import type { KnobType } from "../knobs/knob.ts";
import { error, type Finding, type Setting, suggest, warning } from "./finding.ts";
import type { Site } from "./site.ts";

/** Names that are made up from other names, such as `Slot2_State` and `MachineAttrCpus0`. */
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
  if (type === "expression") return unknownCalls;
  const compared = new Set(
    nodes.flatMap((node) => (node.kind === "binary" && /^[=!].?=$/.test(node.operator) ? [node.right] : [])),
  );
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
  return [...unknownCalls, ...unknown];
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
  const isAmong = (names: readonly string[]): boolean =>
    names.some((known) => known.toLowerCase() === name.toLowerCase());
  if (isAmong(visible) || DERIVED.test(name)) return undefined;
  if (isAmong(other)) return `did you mean ${scope === "target" ? "MY" : "TARGET"}.${name}?`;
  const isOwnPolicy = isMySlot && scope !== "target" && (knob?.role ?? "agent") === "agent";
  if (isOwnPolicy && config.isSet(name)) return `add ${name} to STARTD_ATTRS, or write $(${name})`;
  const nearest = suggest(name, visible);
  if (nearest) return `did you mean ${prefix}${nearest}?`;
  if (isOwnPolicy && scope !== "bare") return "define it and add it to STARTD_ATTRS";
  return scope === "bare" && isCompared ? `if it is text, put it in quotes: "${name}"` : undefined;
}
