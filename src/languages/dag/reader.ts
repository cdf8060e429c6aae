import { posix } from "node:path";
import { describePosition, type ErrorInfo, type SourcePosition, UserError } from "../../base/errors.ts";
import { nearestName } from "../../base/names.ts";
import { excerpt } from "../macros/index.ts";
import type { Dag, DagNode, Dependency, InlineText, Work } from "./dag.ts";
import { DagFiles, type DagHost, pathWithin, tooLarge } from "./files.ts";
import { Precedence } from "./precedence.ts";
import { DAG_SETTINGS, NODE_SETTINGS, type Place } from "./settings.ts";
import type { Statement } from "./statement.ts";

export interface DagInput {
  /** Several run as one DAG, in which their nodes' names start with `0.`, `1.` and so on. */
  readonly files: readonly string[];
  /** Whether what a file names is relative to that file's folder. */
  readonly usesDagFolder?: boolean;
}

export interface DagReading {
  readonly dag: Dag;
  /** Marks the nodes that a rescue file says are done. It names them in full. */
  readonly rescue: (file: string) => void;
}

const MAX_WARNINGS = 20;

/** A mistake is thrown as a `UserError`. */
export function readDag({ files, usesDagFolder }: DagInput, host: DagHost): DagReading {
  const dag: Dag = {
    nodes: [],
    dependencies: [],
    categoryLimits: new Map(),
    jobAttributes: new Map(),
    environment: { copied: [], given: [] },
    warnings: [],
  };
  const warn = (info: ErrorInfo): void => void dag.warnings.push(info);
  const reading: Reading = { dag, files: new DagFiles(host, warn), byName: new Map(), mentions: 0 };
  for (const [index, file] of files.entries())
    new Scope(reading, files.length > 1 ? `${index}.` : "", usesDagFolder ? posix.dirname(file) : ".").read(file);
  if (dag.nodes.length === 0)
    warn({ code: "empty-dag", problem: "the DAG has no nodes", at: { file: files.join(", ") } });
  refuseCycles(dag);
  checkCategories(dag);
  dag.warnings.splice(MAX_WARNINGS);
  return { dag, rescue: (file) => readRescue(file, reading) };
}

function readRescue(file: string, reading: Reading): void {
  const scope = new Scope(reading, "", ".");
  reading.files.read(file, ".", undefined, (statement) => {
    if (statement.keyword !== "DONE" && statement.keyword !== "RETRY")
      throw statement.mistake(`a rescue file cannot hold ${statement.keyword}`, "move the line to the DAG file");
    try {
      scope.apply(statement);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      throw new UserError({ ...error.complaint, cure: "fix or delete the line, or start afresh with -force" });
    }
  });
}

function checkCategories({ nodes, categoryLimits, warnings }: Dag): void {
  const unused = new Set(categoryLimits.keys());
  for (const { name, category, isDone, at } of nodes) {
    if (category === undefined) continue;
    unused.delete(category);
    if (isDone || categoryLimits.get(category) !== 0) continue;
    const problem = `${name} could never start, since MAXJOBS of its category ${category} is 0`;
    throw new UserError({ code: "bad-dag", problem, cure: "raise the limit, or take it out", at });
  }
  for (const category of unused)
    warnings.push({ code: "unused-category", problem: `MAXJOBS limits ${category}, but no node has that category` });
}

const MAX_NAMED = 12;

/** Throws if some node waits for itself, and names the nodes through which it does. */
function refuseCycles(dag: Dag): void {
  const precedence = new Precedence(dag);
  const free = dag.nodes.filter((node) => precedence.isFree(node));
  for (const node of free) for (const child of precedence.complete(node)) free.push(child);
  if (free.length === dag.nodes.length) return;

  // Every node that is left has a parent that is left, so going from parent to parent must come round.
  const steps = new Map<DagNode, { parent: DagNode; dependency: Dependency }>();
  for (const dependency of dag.dependencies) {
    const parent = dependency.parents.find((node) => !precedence.isFree(node));
    if (parent) for (const child of dependency.children) steps.set(child, { parent, dependency });
  }
  const path = new Set<DagNode>();
  let [node] = steps.keys();
  for (; node && !path.has(node); node = steps.get(node)?.parent) path.add(node);
  const walked = [...path];
  const cycle = walked.slice(node && walked.indexOf(node)).reverse();
  const members = new Set(cycle.map((member) => steps.get(member)?.dependency));
  const names = cycle.map(({ name }) => name);
  const shown = names.length > MAX_NAMED ? [...names.slice(0, MAX_NAMED), `${names.length - MAX_NAMED} more`] : names;
  throw new UserError({
    code: "dag-cycle",
    problem: `these nodes form a cycle, so none of them could start: ${[...shown, names[0]].join(" -> ")}`,
    cure: "take one of those dependencies out",
    at: dag.dependencies.findLast((dependency) => members.has(dependency))?.at,
  });
}

/** What the scopes of one DAG share. */
interface Reading {
  readonly dag: Dag;
  readonly files: DagFiles;
  readonly byName: Map<string, DagNode>;
  /** How often commands have named a node, counting each that `ALL_NODES` or a splice's name stands for. */
  mentions: number;
}

/** What a splice's name stands for in `CHILD`, and in `PARENT`. */
interface Ends {
  readonly first: readonly DagNode[];
  readonly last: readonly DagNode[];
  readonly at: SourcePosition;
}

const MAX_NODES = 2_000_000;
const MAX_MENTIONS = 50_000_000;
const RESERVED_NAME = /^(PARENT|CHILD|ALL_NODES)$/i;
const NOT_FOR_FINAL = new Set(["PARENT", "RETRY", "ABORT-DAG-ON", "PRIORITY", "CATEGORY", "DONE"]);
const NO_SCRIPTS = {};

/** A DAG file with its includes. Each splice is a scope of its own. */
class Scope implements Place {
  readonly #nodes: DagNode[] = [];
  readonly #splices = new Map<string, Ends>();
  readonly #descriptions = new Map<string, InlineText>();

  constructor(
    private readonly reading: Reading,
    readonly prefix: string,
    private readonly folder: string,
    readonly isSplice = false,
  ) {}

  /** Nodes are declared first, so that a command may name one that is further down. */
  read(file: string, from?: SourcePosition): void {
    const later: Statement[] = [];
    this.reading.files.read(file, this.folder, from, (statement) => {
      if (this.#declare(statement)) statement.end();
      else later.push(statement);
    });
    for (const node of this.#nodes) {
      const text = node.work.kind === "file" && this.#descriptions.get(node.work.file);
      if (text) node.work = { kind: "inline", ...text };
    }
    for (const statement of later) this.apply(statement);
  }

  apply(statement: Statement): void {
    if (statement.keyword === "PARENT") this.#addDependency(statement);
    DAG_SETTINGS[statement.keyword]?.(statement, this.reading.dag, this);
    const setting = NODE_SETTINGS[statement.keyword]?.(statement, this.prefix);
    if (setting)
      for (const node of this.#mention(this.#targets(setting.target, statement), statement)) setting.apply(node);
    statement.end();
  }

  pathOf(name: string): string {
    return pathWithin(this.folder, name);
  }

  #declare(statement: Statement): boolean {
    const { keyword, inline } = statement;
    if (keyword === "SUBMIT-DESCRIPTION") {
      const name = statement.word("a name");
      if (!inline) throw statement.mistake("SUBMIT-DESCRIPTION lacks its submit commands");
      if (this.#descriptions.has(name)) throw statement.mistake(`${excerpt(name)} is described already`, "rename one");
      this.#descriptions.set(name, inline);
    } else if (keyword === "SPLICE") {
      this.#addSplice(statement);
    } else if (keyword === "JOB" || keyword === "FINAL" || keyword === "SUBDAG") {
      this.#addNode(statement);
    } else {
      return false;
    }
    return true;
  }

  #addNode(statement: Statement): void {
    const { dag, byName } = this.reading;
    const { keyword, inline, at } = statement;
    if (keyword === "SUBDAG") statement.choice("EXTERNAL");
    const name = this.prefix + this.#newName(statement);
    const work: Work = inline
      ? { kind: "inline", ...inline }
      : { kind: keyword === "SUBDAG" ? "subdag" : "file", file: statement.word("a file") };
    const isFinal = keyword === "FINAL";
    let [folder, isNoop, isDone] = [this.folder, false, false];
    for (let option: string | undefined = ""; option !== undefined; option = statement.option("DIR", "NOOP", "DONE")) {
      if (option === "DIR") folder = this.pathOf(statement.word("a folder after DIR"));
      isNoop ||= option === "NOOP";
      isDone ||= option === "DONE";
    }
    if (isFinal && isDone) throw statement.unexpected("DONE");
    if (isFinal && this.isSplice)
      throw statement.mistake("a splice cannot have a FINAL node", "move it to the outer DAG");
    if (isFinal && dag.final)
      throw statement.mistake(`${dag.final.name} is the FINAL node already`, "keep one of the two");
    const index = dag.nodes.length;
    if (index === MAX_NODES) throw tooLarge(`${MAX_NODES} nodes`, at);
    const node: DagNode = {
      index,
      name,
      at,
      folder,
      isFinal,
      isNoop,
      work,
      isDone,
      scripts: NO_SCRIPTS,
      variables: [],
      retries: 0,
      priority: 0,
    };
    dag.nodes.push(node);
    byName.set(name, node);
    this.#nodes.push(node);
    if (isFinal) dag.final = node;
  }

  #addSplice(statement: Statement): void {
    const { dag } = this.reading;
    const name = this.#newName(statement);
    const file = statement.word("a file");
    const folder = statement.option("DIR") ? this.pathOf(statement.word("a folder after DIR")) : this.folder;
    const [nodesBefore, dependenciesBefore] = [dag.nodes.length, dag.dependencies.length];
    new Scope(this.reading, `${this.prefix}${name}+`, folder, true).read(pathWithin(folder, file), statement.at);
    const nodes = this.#mention(dag.nodes.slice(nodesBefore), statement);
    if (nodes.length === 0) throw statement.mistake(`${excerpt(file)} has no nodes`, "give it one, which may be NOOP");
    const dependencies = dag.dependencies.slice(dependenciesBefore);
    const without = (role: "parents" | "children"): DagNode[] => {
      const named = new Set(dependencies.flatMap((dependency) => dependency[role]));
      return nodes.filter((node) => !named.has(node));
    };
    this.#splices.set(name, { first: without("children"), last: without("parents"), at: statement.at });
  }

  #newName(statement: Statement): string {
    const name = statement.word("a name");
    if (RESERVED_NAME.test(name) || /[\s+]/.test(name)) {
      const cure = "choose one without spaces or +, other than PARENT, CHILD and ALL_NODES";
      throw statement.mistake(`"${excerpt(name)}" cannot be a name`, cure);
    }
    const earlier = this.reading.byName.get(this.prefix + name) ?? this.#splices.get(name);
    if (!earlier) return name;
    throw statement.mistake(
      `the name ${excerpt(name)} is taken, at ${describePosition(earlier.at)}`,
      "rename one of the two",
    );
  }

  #addDependency(statement: Statement): void {
    const words = statement.words();
    const split = words.findIndex((word) => word.toUpperCase() === "CHILD");
    if (split <= 0 || split === words.length - 1)
      throw statement.mistake(`PARENT lacks ${split === 0 ? "a parent" : "a child"}`);
    const nodesOf = (names: string[], end: "first" | "last"): DagNode[] =>
      names.flatMap((name) =>
        this.#mention(this.#splices.get(name)?.[end] ?? [this.#node(name, statement)], statement),
      );
    const [parents, children] = [nodesOf(words.slice(0, split), "last"), nodesOf(words.slice(split + 1), "first")];
    this.reading.dag.dependencies.push({ parents, children, at: statement.at });
  }

  #targets(name: string, statement: Statement): DagNode[] {
    return name.toUpperCase() === "ALL_NODES"
      ? this.#nodes.filter(({ isFinal }) => !isFinal)
      : [this.#node(name, statement)];
  }

  #node(name: string, statement: Statement): DagNode {
    const { byName } = this.reading;
    const node = byName.get(this.prefix + name);
    if (node?.isFinal && NOT_FOR_FINAL.has(statement.keyword))
      throw statement.mistake(
        `${statement.keyword} cannot name the FINAL node, ${excerpt(name)}`,
        "leave it out; it runs once, last",
      );
    if (node) return node;
    if (name.startsWith("#")) throw statement.unexpected(name);
    if (this.#splices.has(name))
      throw statement.mistake(
        `${excerpt(name)} is a splice`,
        `put ${statement.keyword} in the splice's file, or make it a SUBDAG`,
      );
    const nearest = nearestName(this.prefix + name, byName.keys())?.slice(this.prefix.length);
    throw statement.mistake(
      `there is no node ${excerpt(name)}`,
      nearest ? `did you mean ${nearest}?` : "declare it with JOB",
    );
  }

  #mention(nodes: readonly DagNode[], { at }: Statement): readonly DagNode[] {
    this.reading.mentions += nodes.length;
    if (this.reading.mentions > MAX_MENTIONS) throw tooLarge(`${MAX_MENTIONS} mentions of nodes`, at);
    return nodes;
  }
}
