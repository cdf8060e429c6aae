import { excerpt, parseTemplate } from "../../macros/index.ts";
import { findKnob, likelyNames, SUBSYSTEMS } from "../knobs/lookup.ts";
import { type Finding, type Setting, suggest, warning } from "./finding.ts";
import { isAdvertised, type Site } from "./site.ts";

/** A name that is no knob and that nothing uses is a slip, or is left over. */
export function checkName(setting: Setting, site: Site): Finding[] {
  const { name, knob, definition } = setting;
  if (definition.template || definition.source === "environment") return [];
  if (knob) return checkOpenPattern(setting);
  const key = name.toLowerCase();
  const isOfOwnDaemon = [...site.localNames].some((local) => key === local || key.startsWith(`${local}_`));
  if (site.builtIn.has(key) || isOfOwnDaemon || site.mentioned.has(key) || isAdvertised(setting, site)) return [];
  if (SUBSYSTEMS.includes(name.toUpperCase())) return [];
  if (name.includes(".")) return checkPrefix(setting, site);
  const nearest = suggest(name, likelyNames(name)) ?? suggest(name, site.mentioned)?.toUpperCase();
  const cure = nearest ? `did you mean ${nearest}?` : "remove it or, to advertise it, add it to STARTD_ATTRS";
  return [warning(setting, "unknown-knob", `${excerpt(name)} is not a knob, and nothing here uses it`, cure)];
}

/** Macros that expand to nothing because they are not defined, and what looks like a macro but is not taken as one. */
export function checkMacros(setting: Setting, site: Site): Finding[] {
  const { name, definition, config } = setting;
  // A transform's macros are expanded later, with names of its own. A value of many lines is usually one.
  if (definition.template || /^JOB_TRANSFORM_(?!NAMES$)/i.test(name) || definition.value.includes("\n")) return [];
  const parts = new Map(parseTemplate(definition.value).map((part) => [JSON.stringify(part), part]));
  return [...parts.values()].flatMap((part) => {
    if (typeof part === "string") {
      const [unexpanded] = /(?<!\$)\$\([^)]{0,80}\)?|\$\{\w+\}/.exec(part) ?? [];
      if (unexpanded === undefined) return [];
      const cure = "write $(NAME) or $(NAME:DEFAULT), with no punctuation in the default but . / , and _";
      return [warning(setting, "not-a-macro", `in ${name}, ${unexpanded} is left as it is`, cure)];
    }
    if (part.kind !== "reference" || part.fallback || part.key === "dollar") return [];
    const isDefined = config.settings.find(part.key) || site.settings.some((other) => isNamed(other, part.key));
    if (isDefined || site.builtIn.has(part.key) || findKnob(part.name) || site.isSettable(part.name)) return [];
    const nearest = suggest(part.name, [...config.names(), ...config.settings.builtInNames()]);
    const cure = nearest ? `did you mean $(${nearest})?` : `define it, or write $(${part.name}:) if it may be absent`;
    return [warning(setting, "undefined-macro", `${name} uses $(${part.name}), which is not defined`, cure)];
  });
}

function isNamed({ name }: Setting, key: string): boolean {
  return name.toLowerCase() === key;
}

/** A pattern such as `JOB_DEFAULT_REQUEST<Name>` also takes in misspellings of its neighbours. */
function checkOpenPattern(setting: Setting): Finding[] {
  const { name, knob, config } = setting;
  if (knob?.support !== "acted" || !knob.name.endsWith("<Name>") || /gpus$/i.test(name)) return [];
  const stem = knob.name.slice(0, -"<Name>".length);
  const ownPart = `${name.slice(stem.length)}_`.toLowerCase();
  if (config.list(`${stem}NAMES`).some((listed) => ownPart.startsWith(`${listed.toLowerCase()}_`))) return [];
  const neighbours = likelyNames("").filter((other) => other.startsWith(stem) && other !== stem);
  const ending = suggest(
    name.slice(stem.length),
    neighbours.map((other) => other.slice(stem.length)),
  );
  if (ending === undefined) return [];
  return [warning(setting, "unknown-knob", `${name} looks misspelled`, `did you mean ${stem}${ending}?`)];
}

function checkPrefix(setting: Setting, site: Site): Finding[] {
  const [prefix = "", ...rest] = setting.name.split(".");
  if (site.localNames.has(prefix.toLowerCase())) return [];
  const nearest = suggest(prefix, SUBSYSTEMS);
  const cure = nearest ? `did you mean ${nearest}.${rest.join(".")}?` : "use a subsystem, or a daemon's -local-name";
  return [
    warning(
      setting,
      "unknown-prefix",
      `no daemon reads ${excerpt(setting.name)}: none is called ${excerpt(prefix)}`,
      cure,
    ),
  ];
}
