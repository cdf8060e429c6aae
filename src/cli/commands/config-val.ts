import { posix } from "node:path";
import { describeComplaint } from "../../base/errors.ts";
import { CONDOR_PLATFORM_BANNER, CONDOR_VERSION_BANNER } from "../../base/version.ts";
import { loadConfig } from "../../host/config.ts";
import { includeHost } from "../../host/includes.ts";
import type { Config } from "../../languages/config/index.ts";
import {
  describeFiles,
  describeKnob,
  describeTemplate,
  dump,
  summary,
  trace,
  type View,
  valueText,
} from "../../languages/config/listing.ts";
import { type Arguments, usageError } from "../arguments.ts";
import { defineCommand, type Option } from "../command.ts";
import { print, printError } from "../output.ts";

const ofDaemon = (shortest: number, values?: string[]): Option => ({
  help: "running daemons cannot be asked yet; add -subsystem NAME to see what one reads from the files",
  shortest,
  values,
  unsupported: true,
});

const remoteEdit: Option = {
  help: "knobs cannot be set remotely yet; edit the file, and send the daemon SIGHUP",
  unsupported: true,
};

const options = {
  verbose: { help: "Also show where each value was set, and its unexpanded text", shortest: 1 },
  raw: { help: "Leave macros unexpanded", shortest: 2 },
  expanded: { help: "Expand macros, also with -dump", shortest: 2 },
  evaluate: { help: "Evaluate each value as a ClassAd expression", shortest: 2 },
  default: { help: "Show the built-in default in place of the value", shortest: 3 },
  dump: { help: "List the knobs whose names match the given patterns, or all", shortest: 2 },
  summary: { help: "List what differs from the defaults, by file", shortest: 3, modifiers: "detected" },
  trace: { help: "Show every definition of each knob, in the order read", shortest: 2 },
  config: { help: "List the files that were read", shortest: 3 },
  macro: { help: "Expand the operands as if they were values", shortest: 3, modifiers: "path" },
  writeconfig: { help: "Write the settings to one file, or to -", shortest: 2, modifiers: "upgrade", values: ["FILE"] },
  mixedcase: { help: "Print names as they were spelled, which is always done", shortest: 3 },
  subsystem: { help: "Read the files as this daemon does", shortest: 3, values: ["NAME"] },
  "local-name": { help: "Read them as the daemon with this local name does", shortest: 3, values: ["NAME"] },
  "root-config": { help: "Start from this file, in place of CONDOR_CONFIG", shortest: 4, values: ["FILE"] },
  tilde: { help: "Print the home folder of the account condor", shortest: 2 },
  version: { help: "Print the version", shortest: 4 },
  debug: {
    help: "there is no debugging output; -trace shows how a value came about",
    modifiers: "FLAGS",
    unsupported: true,
  },
  name: ofDaemon(1, ["NAME"]),
  pool: ofDaemon(1, ["HOST"]),
  address: ofDaemon(1, ["ADDRESS"]),
  master: ofDaemon(3),
  collector: ofDaemon(3),
  negotiator: ofDaemon(3),
  schedd: ofDaemon(2),
  startd: ofDaemon(2),
  used: ofDaemon(2),
  unused: ofDaemon(3),
  set: remoteEdit,
  unset: remoteEdit,
  rset: remoteEdit,
  runset: remoteEdit,
} satisfies Record<string, Option>;

type Given = Arguments<keyof typeof options>;

export const command = defineCommand({
  summary: "Print the values of configuration knobs, and where they come from",
  operands: "[KNOB... | use CATEGORY[:TEMPLATE]]",
  details: "The exit status is 1 if a knob is not defined. An empty one counts as not defined.",
  options,
  run(args) {
    if (args.has("version")) return say(`${CONDOR_VERSION_BANNER}\n${CONDOR_PLATFORM_BANNER}\n`);
    const config = configFor(args);
    for (const warning of config.warnings) printError(`WARNING: ${describeComplaint(warning)}\n`);
    if (args.has("config")) print(describeFiles(config));
    if (args.has("writeconfig")) return writeConfig(config, args);
    if (args.has("summary")) {
      const withDetected = args.all("summary").some(({ modifiers }) => modifiers !== "");
      return say(`# condor_config_val ${CONDOR_VERSION_BANNER}\n${summary(config, { withDetected })}`);
    }
    if (args.has("dump")) return say(dump(config, args.operands, viewOf(args, "raw"), args.has("verbose")));
    if (args.has("macro")) return expandOperands(config, args);
    return printOperands(config, args);
  },
});

function say(text: string): number {
  print(text);
  return 0;
}

function configFor(args: Given): Config {
  const root = args.value("root-config");
  return loadConfig({
    subsystem: args.value("subsystem"),
    localName: args.value("local-name"),
    env: root ? { ...process.env, CONDOR_CONFIG: root } : process.env,
  });
}

function viewOf(args: Given, otherwise: View): View {
  const views: View[] = ["default", "evaluate", "raw", "expanded"];
  return views.find((view) => args.has(view)) ?? otherwise;
}

function writeConfig(config: Config, args: Given): number {
  const file = args.value("writeconfig") ?? "-";
  const withDefaults = args.all("writeconfig").every(({ modifiers }) => modifiers === "");
  const text = summary(config, { withDefaults });
  if (file === "-") print(text);
  else includeHost.write(file, Buffer.from(text));
  return 0;
}

function expandOperands(config: Config, args: Given): number {
  const isPath = args.all("macro").some(({ modifiers }) => modifiers !== "");
  const texts = args.operands.map((operand) => config.settings.macros.expand(operand));
  return say(texts.map((text) => `${isPath ? posix.normalize(text) : text}\n`).join(""));
}

function printOperands(config: Config, args: Given): number {
  const names = [...(args.has("tilde") ? ["TILDE"] : []), ...args.operands];
  if (names.length === 0 && !args.has("config")) throw usageError("name a knob, or add -dump to list them all");
  const view = viewOf(args, "expanded");
  let status = 0;
  for (let name = names.shift(); name !== undefined; name = names.shift()) {
    const template = name.toLowerCase() === "use" ? names.shift() : undefined;
    if (template !== undefined) {
      print(describeTemplate(config, template, args.has("expanded")));
      continue;
    }
    const value = valueText(config, name, view);
    if (args.has("trace")) print(trace(config, name));
    if (value === undefined) {
      printError(`Not defined: ${name.toUpperCase()}\n`);
      status = 1;
    }
    if (args.has("verbose")) print(describeKnob(config, name, view));
    else if (value !== undefined) print(`${value}\n`);
  }
  return status;
}
