/** The texts that `condor_config_val` prints, in HTCondor's layouts, which scripts parse. */
import { UserError, unlessMistaken } from "../../base/errors.ts";
import { toBytes } from "../classad/bytes.ts";
import { evaluate, printValue } from "../classad/index.ts";
import { compilePattern } from "../classad/patterns/pattern.ts";
import { stepsSpent, withBudget } from "../classad/runtime.ts";
import { excerpt } from "../macros/index.ts";
import type { Config, Definition } from "./config.ts";
import { defaultOf } from "./knobs/table.ts";
import { templateNames, templateSources } from "./templates/table.ts";

const MAX_MATCHING_STEPS = 5_000_000;

export type View = "expanded" | "raw" | "default" | "evaluate";

export function valueText(config: Config, name: string, view: View): string | undefined {
  switch (view) {
    case "expanded":
      return config.get(name);
    case "raw":
      return config.settings.find(name)?.value;
    case "default":
      return defaultOf(name.toLowerCase())?.value;
    case "evaluate":
      return evaluated(config, name);
  }
}

/** All that is printed for one knob that was asked for by name. */
export function knobText(config: Config, name: string, how: { view: View; verbose: boolean; trace: boolean }): string {
  const history = how.trace ? trace(config, name) : "";
  if (how.verbose) return history + describeKnob(config, name, how.view);
  return history + linesOf([valueText(config, name, how.view) ?? false]);
}

function describeKnob(config: Config, name: string, view: View): string {
  const definition = config.settings.find(name);
  if (!definition) return "";
  const value = valueText(config, name, view);
  return linesOf([
    value !== undefined && assignment(definition.name, value),
    ` # at: ${placeOf(definition)}`,
    view !== "raw" && note("raw", `${definition.name} = ${definition.value}`),
    definition.source !== "default" && note("default", valueText(config, name, "default")),
    "",
  ]);
}

function trace(config: Config, name: string): string {
  const keys = [name, config.settings.find(name)?.name].map((spelling) => spelling?.toLowerCase());
  const history = config.settings.history.filter((definition) => keys.includes(definition.name.toLowerCase()));
  return linesOf(history.map((definition) => note(placeOf(definition), `${definition.name} = ${definition.value}`)));
}

export function dump(config: Config, patterns: readonly string[], view: View, isVerbose: boolean): string {
  const definitions = inForce(config);
  const compile = namePatterns();
  const entry = (definition: Definition): (string | false)[] => [
    assignment(definition.name, valueOrMistake(config, definition.name, view)),
    isVerbose && ` # at: ${placeOf(definition)}`,
    isVerbose && view === "raw" && note("expanded", valueOrMistake(config, definition.name, "expanded") || undefined),
    isVerbose && view !== "raw" && note("raw", definition.value),
    isVerbose && note("default", valueText(config, definition.name, "default")),
  ];
  const section = (pattern: string): (string | false)[] => {
    const matcher = compile(pattern);
    const matching = definitions.filter(({ name }) => matcher.test(name) || matcher.test(name.replace(/.*\./, "")));
    return ["", pattern !== "" && `# Parameters with names that match ${pattern}:`, ...matching.flatMap(entry)];
  };
  const files = ["# Contributing configuration file(s):", ...config.files.map((file) => `#\t${file}`)];
  return linesOf([
    `# Configuration from machine: ${config.string("FULL_HOSTNAME")}`,
    ...(patterns.length > 0 ? patterns : [""]).flatMap(section),
    ...(isVerbose ? [] : files),
  ]);
}

/** The site's settings by file, in the order read. The result is itself a configuration file. */
export function summary(config: Config, include: { withDetected?: boolean; withDefaults?: boolean }): string {
  const current = new Set(config.settings.definitions());
  const detected = include.withDetected ? inForce(config).filter(({ source }) => source === "detected") : [];
  const byPlace = new Map<string, string[]>();
  for (const definition of [...detected, ...config.settings.history.filter((entry) => current.has(entry))]) {
    const { name, value, source, at } = definition;
    const isDefault = value === defaultOf(name.toLowerCase())?.value;
    if (isDefault && !include.withDefaults) continue;
    const place = source === "file" && at ? at.file : placeOf(definition);
    const lines = byPlace.get(place) ?? ["", "#", `# from ${place}`, "#"];
    lines.push((isDefault ? "#" : "") + assignment(name, value));
    byPlace.set(place, lines);
  }
  return linesOf([...byPlace.values()].flat());
}

export function describeFiles({ files: [root, ...local] }: Config): string {
  if (root === undefined) return "No configuration file was found, so the settings of a personal pool apply.\n";
  return linesOf([
    "Configuration source:",
    `\t${root}`,
    local.length > 0 && `Local configuration source${local.length > 1 ? "s" : ""}:`,
    ...local.map((file) => `\t${file}`),
  ]);
}

/** `choice` is `CATEGORY`, to list its templates, or `CATEGORY:TEMPLATE`, to show one. */
export function describeTemplate(config: Config, choice: string, isExpanded: boolean): string {
  const [category = "", ...template] = choice.split(":");
  const sources = templateSources(
    category,
    template.join(":").replace(/^\w+$/, (name) => withPlaceholders(category, name)),
  );
  if (sources.length === 0) {
    return linesOf([`use ${category.toUpperCase()} accepts`, ...templateNames(category).map((name) => `  ${name}`)]);
  }
  return linesOf(
    sources.flatMap(({ file, text }) => {
      const lines = (isExpanded ? config.settings.macros.expand(text) : text).split("\n");
      return [`use ${file} is`, ...lines.map((line) => line.trim() !== "" && `\t${line.trim()}`)];
    }),
  );
}

/** A template that cannot do without arguments is shown with `$(1)`, `$(2)`... for them. */
function withPlaceholders(category: string, name: string): string {
  try {
    templateSources(category, name);
    return name;
  } catch (error) {
    if (error instanceof UserError && error.code === "template-argument")
      return `${name}($(1), $(2), $(3), $(4), $(5))`;
    throw error;
  }
}

function evaluated(config: Config, name: string): string | undefined {
  // Many knobs, such as paths, are no expressions.
  const expr = unlessMistaken(() => config.expr(name));
  const value = expr && evaluate(expr);
  if (value === undefined) return config.get(name);
  return typeof value === "string" ? value : printValue(value);
}

/** One bad value must not hide the rest of a listing, which is how it would be found. */
function valueOrMistake(config: Config, name: string, view: View): string {
  try {
    return valueText(config, name, view) ?? "";
  } catch (error) {
    if (error instanceof UserError) return `<${error.complaint.problem}>`;
    throw error;
  }
}

/** One definition for each name that has any, in the order of the names. */
function inForce({ settings }: Config): Definition[] {
  const byKey = new Map<string, Definition>();
  for (const name of [...settings.builtInNames(), ...settings.definitions().map((definition) => definition.name)]) {
    const definition = settings.find(name);
    if (definition) byKey.set(definition.name.toLowerCase(), definition);
  }
  return [...byKey].sort(([left], [right]) => (left < right ? -1 : 1)).map(([, definition]) => definition);
}

function placeOf({ source, at, template }: Definition): string {
  if (source === "file" && at) return `${at.file}, line ${at.line}${template ? `, use ${template}` : ""}`;
  return `<${source.charAt(0).toUpperCase()}${source.slice(1)}>`;
}

function assignment(name: string, value: string): string {
  if (!value.includes("\n")) return `${name} = ${value}`;
  let tag = "end";
  while (value.includes(`@${tag}`)) tag += "1";
  return `${name} @=${tag}\n   ${value.replaceAll("\n", "\n   ")}\n@${tag}`;
}

function note(label: string, text: string | undefined): string | false {
  return text !== undefined && ` # ${label}: ${text.replaceAll("\n", "\n #   ")}`;
}

function linesOf(lines: readonly (string | false)[]): string {
  return lines.map((line) => (line === false ? "" : `${line}\n`)).join("");
}

/** Anyone who may read can send a daemon patterns, so all those of one listing share a limit on their work. */
function namePatterns(): (source: string) => { test(name: string): boolean } {
  const limit = stepsSpent() + MAX_MATCHING_STEPS;
  const bounded = <Result>(work: () => Result | undefined, problem: string, cure: string): Result => {
    const result = withBudget(work, undefined);
    if (result === undefined || stepsSpent() > limit) throw new UserError({ code: "bad-pattern", problem, cure });
    return result;
  };
  return (source) => {
    const shown = `"${excerpt(source)}"`;
    const pattern = bounded(
      () => compilePattern(toBytes(source), "i"),
      `${shown} is not a valid regular expression`,
      "check its brackets, and write .* for any text",
    );
    return {
      test: (name) =>
        bounded(
          () => pattern.search(name) !== undefined,
          `${shown} takes too long to match`,
          "write fewer or simpler patterns",
        ),
    };
  };
}
