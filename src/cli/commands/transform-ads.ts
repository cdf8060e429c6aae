import { writeFileSync } from "node:fs";
import { messageOf, UserError } from "../../base/errors.ts";
import {
  type Arguments,
  defineCommand,
  type GivenOption,
  print,
  printError,
  usageError,
} from "../../client/command.ts";
import { diskFiles, thisSubmitter } from "../../client/submission.ts";
import { type AdFormat, adWriter, type ClassAd, guessFormat, parseAds } from "../../languages/classad/index.ts";
import { type Config, configFromText } from "../../languages/config/index.ts";
import { readDescription } from "../../languages/submit/index.ts";
import {
  applyTransform,
  knobsReadBy,
  parseTransform,
  type Transform,
  transformTextOf,
} from "../../languages/transform/index.ts";
import { classAdEnvironment, includeHost, loadConfig } from "../../os/config.ts";
import { currentEnvironment } from "../../os/system.ts";
import { adFormatOf, readText } from "../listing/ad-files.ts";

type Macros = readonly (readonly [key: string, value: string])[];

interface Rules {
  readonly transform: Transform;
  readonly macros: Macros;
  /** The macros of each ad that it makes of one: several, if it ends in `TRANSFORM` with a count or items. */
  readonly passes: readonly Macros[];
}

interface Input {
  readonly file: string;
  readonly format: AdFormat;
  readonly ads: readonly ClassAd[];
}

const ASSIGNMENT = /^([A-Za-z_][\w.]*)=(.*)$/s;
const ITERATION = /^[ \t]*TRANSFORM[ \t]+(?=[^\s=])/im;
const DEFINES_RULES = /^\s*JOB_(TRANSFORM|ROUTER_ROUTE)_\w+\s*@?=/im;
const MAX_PASSES = 1_000_000;

export const command = defineCommand({
  summary: "Apply transforms to ClassAds in files, as an access point applies them to jobs",
  operands: "[NAME=VALUE]... [FILE]...",
  details:
    "The transforms are applied in the order given. NAME=VALUE defines a macro for them. The file - is standard input " +
    "or output. A rules file that ends in TRANSFORM with a count or items, written as after queue, makes several ads of " +
    "each. One that defines JOB_TRANSFORM_ knobs is read as configuration for a later -jobtransforms.",
  options: {
    rules: {
      help: "Apply the transform in this file, or in a knob given as config://KNOB",
      values: ["FILE"],
      shortest: 1,
    },
    json: { help: "Read and write JSON", shortest: 2 },
    jobtransforms: { help: "Apply these JOB_TRANSFORM_ knobs", values: ["NAMES"], shortest: 4 },
    jobroute: { help: "Apply this JOB_ROUTER_ROUTE_ knob", values: ["NAME"], shortest: 4 },
    in: { help: "Read ads in the FORM long, new, json, xml or auto", values: ["FILE"], modifiers: "FORM", shortest: 1 },
    out: {
      help: "Write the ads there, with attributes unsorted after ,nosort",
      values: ["FILE"],
      modifiers: "FORM",
      shortest: 1,
    },
    long: { help: "Read and write one attribute on each line", shortest: 1 },
    xml: { help: "Read and write XML", shortest: 1 },
    verbose: { help: "Show each transform and command on standard error", shortest: 1 },
    terse: { help: "Undo -verbose", shortest: 3 },
    convertoldroutes: { help: "There is no job router", unsupported: true, shortest: 7 },
  },
  run(args) {
    const config = loadConfig();
    const allRules = rulesOf(args, config);
    const usual = args.given.findLast(({ name }) => name === "long" || name === "json" || name === "xml")?.name as
      | AdFormat
      | undefined;
    const inputs = inputsOf(args, usual);
    const isVerbose = args.given.findLast(({ name }) => name === "verbose" || name === "terse")?.name === "verbose";
    const trace = isVerbose ? (line: string): void => printError(`${line}\n`) : undefined;
    const surroundings = { env: classAdEnvironment(config, ["TOOL", "SCHEDD"]), isFixed: () => false, trace };
    const transformed = (ad: ClassAd, { transform, macros, passes }: Rules): ClassAd[] =>
      passes.map((pass) => {
        const copy = ad.copy();
        trace?.(`#   Transform ${transform.file}`);
        applyTransform(transform, copy, { ...surroundings, knobs: new Map([...macros, ...pass]) });
        return copy;
      });
    const results = inputs.flatMap(({ file, ads }) => {
      trace?.(`# Applying transforms to ads from ${file}`);
      return ads.flatMap((ad, index) => {
        trace?.(`#   Ad ${index + 1}`);
        return allRules.reduce((sofar, rules) => sofar.flatMap((each) => transformed(each, rules)), [ad]);
      });
    });
    write(results, args.all("out").at(-1), usual ?? "long", inputs[0]?.format ?? "long");
    return 0;
  },
});

function rulesOf(args: Arguments, config: Config): Rules[] {
  const given = args.operands.flatMap((word): Macros => {
    const [, name, value = ""] = ASSIGNMENT.exec(word) ?? [];
    return name === undefined ? [] : [[name.toLowerCase(), value]];
  });
  const configs = [config];
  const parsed = (file: string, whole: string, from: Config): Rules => {
    const [text = "", iteration] = whole.split(ITERATION);
    const macros = [...knobsReadBy(text, from), ...given];
    return {
      transform: parseTransform({ file, text }),
      macros,
      passes: passesOf(file, text, iteration, given, config),
    };
  };
  const fromKnob = (knob: string): Rules => {
    const from = configs.findLast((candidate) => candidate.settings.find(knob));
    if (from) return parsed(knob, transformTextOf(from, knob), from);
    throw new UserError({ code: "undefined-rule", problem: `${knob} is not defined`, cure: "check its name" });
  };
  const all = args.given.flatMap(({ name, values: [value = ""] }): Rules[] => {
    if (name === "jobtransforms")
      return (value.match(/[^\s,]+/g) ?? []).map((each) => fromKnob(`JOB_TRANSFORM_${each}`));
    if (name === "jobroute") return [fromKnob(`JOB_ROUTER_ROUTE_${value}`)];
    if (name !== "rules") return [];
    const [, knob] = /^config:\/\/([\w.]+)\/?$/.exec(value) ?? [];
    if (knob !== undefined) return [fromKnob(knob)];
    const text = readText(value);
    if (!DEFINES_RULES.test(text)) return [parsed(value, text, config)];
    configs.push(configFromText(text));
    return [];
  });
  if (all.length === 0) throw usageError("no transform is given", "add -rules FILE or -jobtransforms NAMES");
  return all;
}

/** `iteration` follows the word `TRANSFORM`, and is read as a queue statement. */
function passesOf(file: string, rules: string, iteration: string | undefined, given: Macros, config: Config): Macros[] {
  if (iteration === undefined) return [[]];
  const source = { file, text: `${rules.replace(/[^\n]/g, "")}queue ${iteration}` };
  const prepended = given.map(([name, value]) => `${name} = ${value}`);
  const submitter = { ...thisSubmitter(config), files: diskFiles(), environment: currentEnvironment() };
  const limit = { jobs: MAX_PASSES, name: "condor_transform_ads" };
  const batches = readDescription({ source, prepended, limit }, submitter, includeHost).clusters.flat();
  return batches.flatMap(({ variables, rows, jobsPerRow }) =>
    rows.flatMap(({ index, values }, row) =>
      Array.from(
        { length: jobsPerRow },
        (_, step): Macros => [
          ...Object.entries({ step, row, itemindex: index }).map(([name, number]) => [name, String(number)] as const),
          ...variables.map((name, column) => [name.toLowerCase(), values[column] ?? ""] as const),
        ],
      ),
    ),
  );
}

function inputsOf(args: Arguments, usual: AdFormat | undefined): Input[] {
  const named = [
    ...args
      .all("in")
      .map((option) => ({ file: option.values[0] ?? "", form: option.modifiers ? adFormatOf(option) : usual })),
    ...args.operands.filter((word) => !ASSIGNMENT.test(word)).map((file) => ({ file, form: usual })),
  ];
  if (named.length === 0) throw usageError("no input file is given", "name a file of ads, or - for standard input");
  return named.map(({ file, form = "auto" }) => {
    const text = readText(file);
    const format = form === "auto" ? guessFormat(text) : form;
    return { file, format, ads: parseAds(text, format, file) };
  });
}

function write(ads: readonly ClassAd[], out: GivenOption | undefined, usual: AdFormat, ofInput: AdFormat): void {
  const words = out?.modifiers.split(",") ?? [];
  const form = words.find((word) => word !== "" && word !== "nosort");
  const format = out && form ? adFormatOf({ ...out, modifiers: form }) : usual;
  const writer = adWriter(format === "auto" ? ofInput : format, !words.includes("nosort"));
  const text = writer.begin + ads.map((ad) => writer.ad(ad)).join("") + writer.end;
  const [file = "-"] = out?.values ?? [];
  if (file === "-") return print(text);
  try {
    writeFileSync(file, text);
  } catch (error) {
    const problem = `cannot write ${file}: ${messageOf(error)}`;
    throw new UserError({ code: "unwritable-file", problem, cure: "choose another file" });
  }
}
