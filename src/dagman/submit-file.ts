import { existsSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { UserError } from "../base/errors.ts";
import { type Arguments, usageError } from "../client/command.ts";
import { printValue } from "../languages/classad/index.ts";
import type { Dag } from "../languages/dag/index.ts";
import { joinQuotedWords } from "../languages/submit/index.ts";
import { parsePlainEnvironment } from "../languages/submit/quoting.ts";
import { decodeUserText } from "../languages/text.ts";
import { includeHost } from "../os/config.ts";
import { kunturCommand } from "../os/node-program.ts";
import { currentEnvironment } from "../os/system.ts";
import type { DagRequest, LoadedDag } from "./load.ts";
import { DAG_OPTIONS, valuesOf } from "./options.ts";
import type { RunFiles } from "./run-files.ts";

/** HTCondor's choice. */
const COPIED_VARIABLES =
  "CONDOR_CONFIG,_CONDOR_*,PATH,PYTHONPATH,PERL*,PEGASUS_*,TZ,HOME,USER,LANG,LC_ALL,ASAN_OPTIONS,LSAN_OPTIONS,BEARER_TOKEN,BEARER_TOKEN_FILE,XDG_RUNTIME_DIR";
/** What finds a personal pool and a proxy. These are set by value, since tools expect the list above. */
const KEPT_VARIABLES = ["XDG_STATE_HOME", "KUNTUR_HOME", "X509_USER_PROXY"];
const HIGHEST_OWN_STATUS = 2;

/** The `.condor.sub` file. Tools edit it, so its commands are HTCondor's. */
export function submitFileText(request: DagRequest, loaded: LoadedDag, files: RunFiles): string {
  const { dagFiles, args } = request;
  const { dag, settings } = loaded;
  const [executable = "", ...leading] = args.has("dagman") ? valuesOf(args, "dagman").slice(-1) : dagmanCommand();
  const passed = args.given.flatMap(({ name, values }) => {
    if (name !== "insert_env") return Object.hasOwn(DAG_OPTIONS, name) ? [`-${name}`, ...values] : [];
    // Anyone can read a command line, so sub-DAGs copy the values from this job's environment.
    const names = values.flatMap(variablesIn).map(([variable]) => variable);
    return names.length > 0 ? ["-keep-env", names.join()] : [];
  });
  const words = [...leading, "-Lockfile", files.lock, ...dagFiles.flatMap((file) => ["-Dag", file]), ...passed];
  const copied = [...dag.environment.copied, ...namesIn(args, "include_env"), ...settings.ownJob.copied];
  const copiesAll = args.has("import_env") || copied.some((name) => /^true$/i.test(name));
  const batchName = args.value("batch-name");
  const lines = [
    `# Written by condor_submit_dag for ${literal(dagFiles.join(" "))}`,
    "universe = scheduler",
    `executable = ${literal(executable)}`,
    `arguments = ${quoted(words)}`,
    `getenv = ${copiesAll ? "true" : [...new Set([...COPIED_VARIABLES.split(","), ...copied])].join()}`,
    `environment = ${quoted(environmentOf(request, loaded, files))}`,
    `output = ${literal(files.output)}`,
    `error = ${literal(files.error)}`,
    `log = ${literal(files.log)}`,
    `batch_name = ${batchName === undefined ? `${literal(basename(files.first))}+$(Cluster)` : literal(batchName)}`,
    `batch_id = ${literal(args.value("batch-id") ?? "") || "$(Cluster).$(Process)"}`,
    ...valuesOf(args, "notification").map((when) => `notification = ${literal(when)}`),
    ...(args.has("notify_summary") ? ["notify_summary = true"] : []),
    ...valuesOf(args, "notify_user").map((addresses) => `notify_user = ${literal(addresses)}`),
    ...valuesOf(args, "notify_webhook").map((url) => `notify_webhook = ${literal(url)}`),
    "remove_kill_sig = SIGUSR1",
    'My.OtherJobRemoveRequirements = "DAGManJobId =?= $(Cluster)"',
    `My.DAG_NodesTotal = ${dag.nodes.filter(({ role }) => role !== "service").length}`,
    `My.KunturDagReport = ${literal(printValue(resolve(files.report)))}`,
    "# After any other ending, such as a kill, the job runs again and carries on where it was.",
    `on_exit_remove = ${settings.ownJob.ending ?? endingOf(dag)}`,
    ...Array.from(dag.jobAttributes, ([name, expression]) => `My.${name} = ${expression}`),
    ...insertedText(args.value("insert_sub_file") ?? settings.ownJob.insertedFile),
    ...valuesOf(args, "append"),
    "queue",
  ];
  return `${lines.join("\n")}\n`;
}

function environmentOf({ args, config }: DagRequest, { dag, settings }: LoadedDag, files: RunFiles): string[] {
  const present = currentEnvironment();
  const variables = new Map<string, string | undefined>([
    ...[...KEPT_VARIABLES, ...namesIn(args, "keep-env")].map((name) => [name, present[name]] as const),
    ...Object.entries({
      _CONDOR_MAX_DAGMAN_LOG: "0",
      _CONDOR_SCHEDD_ADDRESS_FILE: config.get("SCHEDD_ADDRESS_FILE"),
      _CONDOR_SCHEDD_DAEMON_AD_FILE: config.get("SCHEDD_DAEMON_AD_FILE"),
      // A sub-DAG that names no file of its own gets this one.
      _CONDOR_DAGMAN_CONFIG_FILE: settings.configFile && resolve(settings.configFile),
    }),
    ...[...dag.environment.given, ...valuesOf(args, "insert_env")].flatMap(variablesIn),
    ["_CONDOR_DAGMAN_LOG", files.report],
  ]);
  return [...variables].flatMap(([name, value]) => (value === undefined ? [] : `${name}=${value}`));
}

function namesIn(args: Arguments, option: string): string[] {
  return valuesOf(args, option).flatMap((list) => list.match(/[^\s,]+/g) ?? []);
}

export function variablesIn(list: string): (readonly [name: string, value: string])[] {
  return [...parsePlainEnvironment(list, list.startsWith("|") ? "|" : ";")];
}

/** The launcher beside the one that is running, if there is one: a tool may swap it for a wrapper that passes the arguments on. */
export function dagmanCommand(): string[] {
  const running = process.argv[1] ?? "";
  const launcher = join(dirname(running), "condor_dagman");
  if (basename(running).startsWith("condor_") && existsSync(launcher)) return [launcher];
  return [...kunturCommand(), "dagman"];
}

function endingOf({ nodes }: Dag): string {
  const statuses = new Set(nodes.flatMap(({ abortOn }) => abortOn?.exitStatus ?? []));
  const aborts = [...statuses]
    .filter((status) => status > HIGHEST_OWN_STATUS)
    .map((status) => ` || ExitCode =?= ${status}`);
  return `ExitSignal =?= 11 || (ExitCode =!= undefined && ExitCode >= 0 && ExitCode <= ${HIGHEST_OWN_STATUS})${aborts.join("")}`;
}

function insertedText(file: string | undefined): string[] {
  if (file === undefined) return [];
  const bytes = includeHost.read(file);
  if (!bytes) throw usageError(`the file to insert, ${file}, does not exist`, "check its name");
  const text = decodeUserText(bytes, file);
  if (!hasQueueStatement(text)) return [text];
  const problem = "a file that is inserted cannot have a queue statement";
  throw new UserError({ code: "two-queues", problem, cure: "take it out", at: { file } });
}

export function hasQueueStatement(text: string): boolean {
  return /^[ \t]*queue(?![ \t]*=)(\s|$)/im.test(text);
}

function quoted(words: readonly string[]): string {
  return `"${literal(joinQuotedWords(words)).replaceAll('"', '""')}"`;
}

/** Keeps a user's text from being read as macros or as further lines. */
export function literal(text: string): string {
  if (/[\r\n]/.test(text)) throw usageError(`${JSON.stringify(text)} holds a line break`, "take it out");
  return text.replaceAll("$", "$(DOLLAR)");
}
