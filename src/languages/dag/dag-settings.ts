import { parseExpr } from "../classad/index.ts";
import { located } from "../macros/index.ts";
import { plainExpression } from "../text.ts";
import type { Dag } from "./dag.ts";
import { categoryOf } from "./node-settings.ts";
import type { Keyword, Statement } from "./statement.ts";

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
      if (dag.configFile !== undefined && dag.configFile !== file)
        throw statement.mistake(`the DAG has a CONFIG file already, ${dag.configFile}`, "put all settings in one file");
      dag.configFile = file;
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
      const early = statement.option("ALWAYS-UPDATE");
      const minGapSeconds = statement.isAtEnd ? STATUS_GAP_SECONDS : statement.integer("the seconds", 0);
      const always = (early ?? statement.option("ALWAYS-UPDATE")) !== undefined;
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
      (isCopied ? environment.copied : environment.given).push(text);
    },
  };

/** A DAG has one report of each kind: the first that is asked for outside its splices. */
function counts({ keyword, at }: Statement, dag: Dag, { isSplice }: Place, earlier: unknown): boolean {
  if (!isSplice && !earlier) return true;
  const problem = `this ${keyword} is ignored, since ${isSplice ? "it is in a splice" : "an earlier one counts"}`;
  dag.warnings.push({ code: "ignored-dag-command", problem, at });
  return false;
}
