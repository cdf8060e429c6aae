import { posix } from "node:path";
import { describeError } from "../../base/errors.ts";
import { CONDOR_VERSION_BANNER } from "../../base/version.ts";
import { type Arguments, defineCommand, type Option, print, printError, usageError } from "../../client/command.ts";
import type { Config } from "../../languages/config/index.ts";
import {
  describeFiles,
  describeTemplate,
  dump,
  knobText,
  summary,
  type View,
  valueText,
} from "../../languages/config/listing.ts";
import { includeHost, loadConfig } from "../../os/config.ts";
import { DAEMON_FLAGS, theOneOf } from "../daemons/options.ts";
import { asJson } from "../json.ts";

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
  json: { help: "Print the named knobs as a JSON object, with null for one that is not defined" },
  tilde: { help: "Print the home folder of the account condor", shortest: 2 },
  version: { help: "Print the version", shortest: 4 },
  debug: {
    help: "there is no debugging output; -trace shows how a value came about",
    modifiers: "FLAGS",
    unsupported: true,
  },
  name: { help: "Ask the running daemon on this machine; by default its master", shortest: 1, values: ["HOST"] },
  pool: { help: "Find it through this manager", shortest: 1, values: ["HOST"] },
  address: { help: "name the host with -name", shortest: 1, values: ["ADDRESS"], unsupported: true },
  master: { help: "Ask the running supervisor", shortest: 3 },
  collector: { help: "Ask the running manager", shortest: 3 },
  negotiator: { help: "Ask the running manager, as its negotiator", shortest: 3 },
  schedd: { help: "Ask the running access point", shortest: 2 },
  startd: { help: "Ask the running agent", shortest: 2 },
  used: { help: "reads are not counted; kuntur config check lists the ignored knobs", shortest: 2, unsupported: true },
  unused: { help: "kuntur config check lists the ignored knobs", shortest: 3, unsupported: true },
  set: { help: "Set the 'NAME = VALUE' operands in a running daemon permanently; they apply at its next reconfig" },
  unset: { help: "Undo -set for these knobs" },
  rset: { help: "Like -set, but only until the daemon restarts" },
  runset: { help: "Undo -rset for these knobs" },
} satisfies Record<string, Option>;

type Given = Arguments<keyof typeof options>;

const EDIT_FLAGS = ["set", "unset", "rset", "runset"] as const;
const LIVE_OPTIONS = ["name", "pool", ...DAEMON_FLAGS, ...EDIT_FLAGS] as const;
const FILE_OPTIONS = ["macro", "writeconfig", "root-config", "json"] as const;
const TEXT_OPTIONS = ["verbose", "trace", "config", "writeconfig", "summary", "dump", "macro"] as const;

export const command = defineCommand({
  summary: "Print the values of configuration knobs, and where they come from",
  operands: "[KNOB... | use CATEGORY[:TEMPLATE]]",
  details:
    "It reads the files, unless an option names a running daemon. " +
    "The exit status is 1 if a knob is not defined. An empty one counts as not defined.",
  options,
  run(args) {
    if (LIVE_OPTIONS.some((name) => args.has(name))) return askDaemon(args);
    const config = configFor(args);
    for (const warning of config.warnings) printError(`WARNING: ${describeError(warning)}\n`);
    if (args.has("json")) return printAsJson(config, args);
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

async function askDaemon(args: Given): Promise<number> {
  const forFiles = FILE_OPTIONS.find((name) => args.has(name));
  if (forFiles) throw usageError(`-${forFiles} works on the files, and not with a running daemon`);
  const flagged = theOneOf(
    DAEMON_FLAGS.filter((flag) => args.has(flag)),
    "kind of daemon",
  );
  const daemon = args.value("local-name") ?? flagged ?? args.value("subsystem") ?? "master";
  const target = { daemon, name: args.value("name"), pool: args.value("pool") };
  if (target.pool && !target.name && flagged !== "collector" && flagged !== "negotiator")
    throw usageError("with -pool, name a machine with -name");
  // Reading the files is the common case, and needs none of this.
  const { editLive, readLive } = await import("../daemons/live-values.ts");
  const edit = theOneOf(
    EDIT_FLAGS.filter((flag) => args.has(flag)),
    "of -set, -unset, -rset and -runset",
  );
  if (edit) return editLive(target, edit, args.operands);
  const form = args.has("config") ? "files" : args.has("summary") ? "summary" : args.has("dump") ? "dump" : "values";
  const operands = form === "values" ? namesOf(args) : [...args.operands];
  const view = viewOf(args, form === "dump" ? "raw" : "expanded");
  return readLive(target, { form, operands, view, verbose: args.has("verbose"), trace: args.has("trace") });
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

function namesOf(args: Given): string[] {
  const names = [...(args.has("tilde") ? ["TILDE"] : []), ...args.operands];
  if (names.length === 0 && !args.has("config")) throw usageError("name a knob, or add -dump to list them all");
  return names;
}

function printAsJson(config: Config, args: Given): number {
  const forText = TEXT_OPTIONS.find((name) => args.has(name));
  if (forText) throw usageError(`-json cannot be combined with -${forText}`);
  const values = namesOf(args).map((name) => [name, valueText(config, name, viewOf(args, "expanded")) ?? null]);
  print(asJson(Object.fromEntries(values)));
  return values.some(([, value]) => value === null) ? 1 : 0;
}

function printOperands(config: Config, args: Given): number {
  const names = namesOf(args);
  const view = viewOf(args, "expanded");
  let status = 0;
  for (let name = names.shift(); name !== undefined; name = names.shift()) {
    const template = name.toLowerCase() === "use" ? names.shift() : undefined;
    if (template !== undefined) {
      print(describeTemplate(config, template, args.has("expanded")));
      continue;
    }
    print(knobText(config, name, { view, verbose: args.has("verbose"), trace: args.has("trace") }));
    if (valueText(config, name, view) === undefined) {
      printError(`Not defined: ${name.toUpperCase()}\n`);
      status = 1;
    }
  }
  return status;
}
