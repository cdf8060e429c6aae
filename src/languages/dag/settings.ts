import { posix } from "node:path";
import { parseExpr } from "../classad/index.ts";
import { excerpt, located } from "../macros/index.ts";
import { hasCurlyQuotes, plainExpression, plainSpaces } from "../text.ts";
import type { Dag, DagNode, Script, Variable } from "./dag.ts";
import { DagMistake, type Keyword, type Statement, unquoted } from "./statement.ts";

/** What a command does, and to which node. */
interface NodeSetting {
  readonly target: string;
  apply(node: DagNode): void;
}

/** `prefix` is that of the names in the command's splice. */
type SettingReader = (statement: Statement, prefix: string) => NodeSetting;

const VARIABLE =
  /\s*(\+?[\w.]+)\s*=\s*(?:("[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*')|([^\s"'=](?:"[^"]*"|'[^']*'|[^\s"']+)*))/y;
const HIGHEST_STATUS = 255;

export const NODE_SETTINGS: Readonly<Partial<Record<Keyword, SettingReader>>> = {
  SCRIPT(statement) {
    let defer: Script["defer"];
    let debug: Script["debug"];
    for (let option = statement.option("DEFER", "DEBUG"); option; option = statement.option("DEFER", "DEBUG")) {
      if (option === "DEFER")
        defer = { status: statement.integer("the status"), seconds: statement.integer("the delay", 0, 2 ** 21) };
      else debug = { file: statement.word("a file"), streams: statement.choice("STDOUT", "STDERR", "ALL") };
    }
    const kind = statement.choice("PRE", "POST", "HOLD");
    const target = statement.node();
    const program = statement.word("a program");
    const script: Script = { words: [program, ...(plainSpaces(statement.rest()).match(/\S+/g) ?? [])], defer, debug };
    return { target, apply: (node) => (node.scripts = { ...node.scripts, [kind]: script }) };
  },

  VARS(statement) {
    const target = statement.node();
    const variables = variablesOf(statement);
    return {
      target,
      apply(node) {
        for (const variable of variables) node.variables.push(variable);
      },
    };
  },

  RETRY: setting((statement) => {
    const retries = statement.integer("the count", 0);
    return statement.option("UNLESS-EXIT") ? { retries, unlessExit: statement.integer("the value") } : { retries };
  }),

  "ABORT-DAG-ON": setting((statement) => {
    const value = statement.integer("the value");
    const given = statement.option("RETURN") && statement.integer("the status", 0, HIGHEST_STATUS);
    return { abortOn: { value, exitStatus: given ?? value & HIGHEST_STATUS } };
  }),

  PRE_SKIP: setting((statement) => ({ preSkip: statement.integer("the status", 1, HIGHEST_STATUS) })),
  PRIORITY: setting((statement) => ({ priority: statement.integer("the priority") })),
  CATEGORY: setting((statement, prefix) => ({ category: categoryOf(statement, prefix) })),
  DONE: setting(() => ({ isDone: true })),

  TOLERANCE: setting((statement) => {
    const [, count, percent] = /^(\d{1,9})(%)?$/.exec(statement.word("a count")) ?? [];
    if (count === undefined || (percent && Number(count) > 100))
      throw statement.mistake("TOLERANCE needs a whole number, or a percentage up to 100%");
    const mode = statement.option("FAIL-FAST", "WAIT");
    const removesRest = mode && mode === "FAIL-FAST";
    return { tolerance: { failures: Number(count), isPercent: percent !== undefined, removesRest } };
  }),

  SAVE_POINT_FILE(statement, prefix) {
    const target = statement.node();
    const given = statement.isAtEnd ? undefined : statement.word("a file");
    const usual = ({ name }: DagNode): string =>
      `${name.slice(prefix.length)}-${posix.basename(statement.at.file)}.save`;
    return { target, apply: (node) => (node.saveFile = given ?? usual(node)) };
  },
};

/** A name that starts with `+` is the same in every splice. */
function categoryOf(statement: Statement, prefix: string): string {
  const name = statement.word("a category");
  return name.startsWith("+") ? name : prefix + name;
}

function setting(read: (statement: Statement, prefix: string) => Partial<DagNode>): SettingReader {
  return (statement, prefix) => {
    const target = statement.node();
    const fields = read(statement, prefix);
    return { target, apply: (node) => Object.assign(node, fields) };
  };
}

function variablesOf(statement: Statement): Variable[] {
  const place = statement.option("PREPEND", "APPEND");
  const text = statement.rest();
  if (text === "") throw statement.mistake("VARS sets nothing");
  const variables: Variable[] = [];
  for (let offset = 0; offset < text.length; offset = VARIABLE.lastIndex) {
    VARIABLE.lastIndex = offset;
    const [, name, quoted, bare = ""] = VARIABLE.exec(text) ?? [];
    if (name === undefined || hasCurlyQuotes(bare.charAt(0))) throw statement.unexpected(text.slice(offset).trim());
    if (/^queue/i.test(name))
      throw statement.mistake(`a variable's name cannot start with queue, as ${excerpt(name)} does`, "rename it");
    variables.push({ name: name.replace(/^\+/, "MY."), value: quoted ? unquoted(quoted) : bare, place });
  }
  return variables;
}

/** Where a command stands: in which splice, and what its file names are relative to. */
export interface Place {
  readonly prefix: string;
  readonly isSplice: boolean;
  pathOf(name: string): string;
}

const STATUS_GAP_SECONDS = 60;

/** The commands about the DAG as a whole. */
export const DAG_SETTINGS: Readonly<Partial<Record<Keyword, (statement: Statement, dag: Dag, place: Place) => void>>> =
  {
    MAXJOBS(statement, dag, { prefix }) {
      dag.categoryLimits.set(categoryOf(statement, prefix), statement.integer("the count", 0));
    },

    CONFIG(statement, dag, place) {
      const file = place.pathOf(statement.word("a file"));
      if (dag.config && posix.normalize(dag.config.file) !== posix.normalize(file))
        throw statement.mistake(
          `the DAG has a CONFIG file already, ${dag.config.file}`,
          "put all settings in one file",
          "DAG configuration file is already defined",
        );
      dag.config ??= { file, at: statement.at };
    },

    REJECT({ at }) {
      const complaint = { code: "bad-dag", problem: "REJECT forbids running this file", cure: "take the line out", at };
      throw new DagMistake(complaint, undefined, "DAG marked with REJECT command");
    },

    JOBSTATE_LOG(statement, dag, place) {
      const file = place.pathOf(statement.word("a file"));
      if (counts(statement, dag, place, dag.jobStateFile)) dag.jobStateFile = file;
    },

    DOT(statement, dag, place) {
      const dot = { file: place.pathOf(statement.word("a file")), updates: false, overwrites: true };
      let headerFile: string | undefined;
      while (!statement.isAtEnd) {
        const option = statement.choice("UPDATE", "DONT-UPDATE", "OVERWRITE", "DONT-OVERWRITE", "INCLUDE");
        if (option === "INCLUDE") headerFile = place.pathOf(statement.word("a file"));
        else if (option.endsWith("UPDATE")) dot.updates = option === "UPDATE";
        else dot.overwrites = option === "OVERWRITE";
      }
      if (counts(statement, dag, place, dag.dot)) dag.dot = { ...dot, headerFile };
    },

    NODE_STATUS_FILE(statement, dag, place) {
      const file = place.pathOf(statement.word("a file"));
      let [minGapSeconds, always] = [STATUS_GAP_SECONDS, false];
      while (!statement.isAtEnd) {
        if (statement.option("ALWAYS-UPDATE")) always = true;
        else minGapSeconds = Math.max(0, statement.integer("the seconds"));
      }
      if (counts(statement, dag, place, dag.statusFile)) dag.statusFile = { file, minGapSeconds, always };
    },

    SET_JOB_ATTR(statement, dag) {
      const [, name, text] = /^([A-Za-z_]\w*)\s*=\s*(.+)$/.exec(plainExpression(statement.rest())) ?? [];
      if (name === undefined || text === undefined) throw statement.mistake("SET_JOB_ATTR lacks a name or a value");
      try {
        parseExpr(text);
      } catch (error) {
        throw located(error, statement.at);
      }
      dag.jobAttributes.set(name, text);
    },

    ENV(statement, { environment }) {
      const isCopied = statement.choice("GET", "SET") === "GET";
      const text = statement.rest();
      if (isCopied ? text === "" : !text.includes("=")) throw statement.mistake("ENV names no variable");
      if (!isCopied) environment.given.push(text);
      else for (const name of text.match(/[^\s,]+/g) ?? []) environment.copied.push(name);
    },
  };

/** A DAG has one report of each kind: the first that is asked for outside its splices. */
function counts({ keyword, at }: Statement, dag: Dag, { isSplice }: Place, earlier: unknown): boolean {
  if (!isSplice && !earlier) return true;
  const problem = `this ${keyword} is ignored, since ${isSplice ? "it is in a splice" : "an earlier one counts"}`;
  dag.warnings.push({ code: "ignored-dag-command", problem, at });
  return false;
}
