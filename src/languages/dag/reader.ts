import { posix } from "node:path";
import { getOrAdd } from "../../base/collections.ts";
import { describePosition, type SourcePosition, UserError } from "../../base/errors.ts";
import { nearestName } from "../../base/names.ts";
import { excerpt } from "../macros/index.ts";
import type { Dag, DagNode, Dependency, InlineText, Role, Work } from "./dag.ts";
import { DagFiles, type DagHost, type Inclusion, pathWithin, tooLarge } from "./files.ts";
import { Precedence } from "./precedence.ts";
import { DAG_SETTINGS, NODE_SETTINGS, type Place } from "./settings.ts";
import { DagMistake, type Keyword, type Statement } from "./statement.ts";

export interface DagInput {
  /** Several run as one DAG, in which their nodes' names start with `0.`, `1.` and so on. */
  readonly files: readonly string[];
  /** Whether what a file names is relative to that file's folder. */
  readonly usesDagFolder?: boolean;
  /** The names of several files' nodes get no numbers. */
  readonly keepsNames?: boolean;
  /** A name may have a `+`, which otherwise only follows the name of a splice. */
  readonly allowsAnyName?: boolean;
  /** If given, it is told of each mistake, and reading goes on. `file` is as the line that takes it in has it. */
  readonly onMistake?: (mistake: UserError, file: string | undefined) => void;
}

export interface DagReading {
  readonly dag: Dag;
  readonly spliceCount: number;
  /** Whether a name needed `allowsAnyName`. */
  readonly hasOddName: boolean;
  /** Marks the nodes that a rescue file says are done. It names them in full. If lenient, an unknown one is only a warning. */
  readonly rescue: (file: string, isLenient?: boolean) => void;
}

const MAX_WARNINGS = 20;

class UnknownNode extends DagMistake {}

/** A mistake is thrown as a `UserError`. */
export function readDag(input: DagInput, host: DagHost): DagReading {
  const { files, usesDagFolder, keepsNames, allowsAnyName = false, onMistake } = input;
  const dag: Dag = {
    nodes: [],
    dependencies: [],
    categoryLimits: new Map(),
    jobAttributes: new Map(),
    environment: { copied: [], given: [] },
    warnings: [],
  };
  const tell = (mistake: UserError): void => {
    const file = mistake.complaint.at?.file;
    onMistake?.(mistake, dagFiles.writtenNames.get(file ?? "") ?? file);
  };
  const dagFiles: DagFiles = new DagFiles(host, onMistake && tell);
  const reading: Reading = {
    dag,
    files: dagFiles,
    allowsAnyName,
    byName: new Map(),
    described: new Map(),
    mentions: 0,
    spliceCount: 0,
    hasOddName: false,
  };
  for (const [index, file] of files.entries()) {
    const prefix = files.length > 1 && !keepsNames ? `${index}.` : "";
    dagFiles.attempt(() => new Scope(reading, prefix, usesDagFolder ? posix.dirname(file) : ".").read(file));
  }
  if (dag.nodes.length === 0)
    dag.warnings.push({ code: "empty-dag", problem: "the DAG has no nodes", at: { file: files.join(", ") } });
  dagFiles.attempt(() => refuseCycles(dag));
  dagFiles.attempt(() => checkCategories(dag));
  dag.warnings.splice(MAX_WARNINGS);
  const { spliceCount, hasOddName } = reading;
  return { dag, spliceCount, hasOddName, rescue: (file, isLenient = false) => readRescue(file, reading, isLenient) };
}

function readRescue(file: string, reading: Reading, isLenient: boolean): void {
  const scope = new Scope(reading, "", ".");
  reading.files.read(file, ".", undefined, (statement) => {
    if (statement.keyword !== "DONE" && statement.keyword !== "RETRY")
      throw statement.mistake(`a rescue file cannot hold ${statement.keyword}`, "move the line to the DAG file");
    try {
      scope.apply(statement, true);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      if (!isLenient || !(error instanceof UnknownNode))
        throw new UserError({ ...error.complaint, cure: "fix or delete the line, or start afresh with -force" });
      const { warnings } = reading.dag;
      if (warnings.length < MAX_WARNINGS) warnings.push({ ...error.complaint, cure: "the line is ignored" });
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
  readonly allowsAnyName: boolean;
  readonly byName: Map<string, DagNode>;
  /** The nodes that have taken a SUBMIT-DESCRIPTION, with its name. */
  readonly described: Map<DagNode, string>;
  spliceCount: number;
  hasOddName: boolean;
  /** How often commands have named a node, counting each that `ALL_NODES` or a splice's name stands for. */
  mentions: number;
}

/** What a splice's name stands for in `CHILD`, and in `PARENT`. */
interface Ends {
  readonly first: readonly DagNode[];
  readonly last: readonly DagNode[];
  readonly pins: Pins;
  readonly at: SourcePosition;
}

/** The nodes at each pin of a splice, by its number. */
type Pins = Readonly<Record<"PIN_IN" | "PIN_OUT", Map<number, DagNode[]>>>;

const MAX_NODES = 2_000_000;
const MAX_MENTIONS = 50_000_000;
const RESERVED_NAME = /^(PARENT|CHILD|ALL_NODES)$/i;
const ROLES: Readonly<Partial<Record<Keyword, Role>>> = {
  JOB: "worker",
  SUBDAG: "worker",
  FINAL: "final",
  PROVISIONER: "provisioner",
  SERVICE: "service",
};
const EDGES: readonly Keyword[] = ["PARENT", "WEAK", "PIN_IN", "PIN_OUT"];
/** The commands that cannot name such a node, and why. */
const BARRED: Readonly<Record<Role, readonly [commands: readonly Keyword[], why: string]>> = {
  worker: [[], ""],
  final: [[...EDGES, "RETRY", "ABORT-DAG-ON", "PRIORITY", "CATEGORY", "DONE"], "it runs once, last"],
  provisioner: [[...EDGES, "DONE"], "it always runs first"],
  service: [[...EDGES, "DONE"], "it always runs beside the others"],
};
const NO_SCRIPTS = {};

/** A DAG file with its includes. Each splice is a scope of its own. */
class Scope implements Place {
  readonly #nodes: DagNode[] = [];
  readonly #splices = new Map<string, Ends>();
  readonly #descriptions = new Map<string, InlineText>();
  readonly #splicedDescriptions = new Map<string, InlineText>();
  readonly #pins: Pins = { PIN_IN: new Map(), PIN_OUT: new Map() };

  constructor(
    private readonly reading: Reading,
    readonly prefix: string,
    private readonly folder: string,
    readonly isSplice = false,
  ) {}

  /** Nodes are declared first, so that a command may name one that is further down. */
  read(file: string, from?: Inclusion): void {
    const { dag, files } = this.reading;
    const nodesBefore = dag.nodes.length;
    const later: Statement[] = [];
    files.read(file, this.folder, from, (statement) => {
      if (this.#declare(statement)) statement.end();
      else later.push(statement);
    });
    if (this.#descriptions.size + this.#splicedDescriptions.size > 0)
      for (const node of dag.nodes.slice(nodesBefore)) this.#describe(node);
    for (const statement of later) files.attempt(() => this.apply(statement));
  }

  /** HTCondor's rescue files may say that a provisioner is done, but a new run needs it again. */
  apply(statement: Statement, isRescue = false): void {
    const { keyword } = statement;
    if (keyword === "WEAK") statement.choice("PARENT");
    if (keyword === "PARENT" || keyword === "WEAK") this.#addDependency(statement);
    if (keyword === "PIN_IN" || keyword === "PIN_OUT") this.#addPin(statement, this.#pins[keyword]);
    if (keyword === "CONNECT") this.#connect(statement);
    DAG_SETTINGS[keyword]?.(statement, this.reading.dag, this);
    const setting = NODE_SETTINGS[keyword]?.(statement, this.prefix);
    statement.end();
    if (!setting || (isRescue && setting.target === this.reading.dag.provisioner?.name)) return;
    for (const node of this.#mention(this.#targets(setting.target, statement), statement)) setting.apply(node);
  }

  /** As in HTCondor, a description is known in the whole DAG, and an outer one overrides a splice's. */
  #describe(node: DagNode): void {
    const { dag, described } = this.reading;
    const { work } = node;
    const name = work.kind === "file" ? work.file : described.get(node);
    if (name === undefined) return;
    const text = this.#descriptions.get(name) ?? (work.kind === "file" && this.#splicedDescriptions.get(name));
    if (!text) return;
    if (work.kind === "inline" && work.text !== text.text) {
      const problem = `node ${node.name} takes the description ${excerpt(name)} from ${describePosition(text.at)}, not this one`;
      dag.warnings.push({ code: "overridden-description", problem, cure: "rename one of the two", at: work.at });
    }
    described.set(node, name);
    node.work = { kind: "inline", ...text };
  }

  pathOf(name: string): string {
    return pathWithin(this.folder, name);
  }

  #declare(statement: Statement): boolean {
    const { keyword, inline } = statement;
    if (keyword === "SUBMIT-DESCRIPTION") {
      const name = statement.word("a name");
      if (!inline) throw statement.mistake("SUBMIT-DESCRIPTION lacks its submit commands");
      if (this.#descriptions.has(name)) {
        const problem = `this description of ${excerpt(name)} replaces an earlier one`;
        this.reading.dag.warnings.push({ code: "overridden-description", problem, cure: "rename one", at: inline.at });
      }
      this.#descriptions.set(name, inline);
    } else if (keyword === "SPLICE") {
      this.#addSplice(statement);
    } else if (ROLES[keyword]) {
      this.#addNode(statement, ROLES[keyword]);
    } else {
      return false;
    }
    return true;
  }

  #addNode(statement: Statement, role: Role): void {
    const { dag, byName } = this.reading;
    const { keyword, inline, at } = statement;
    if (keyword === "SUBDAG") statement.choice("EXTERNAL");
    const name = this.prefix + this.#newName(statement);
    const work: Work = inline
      ? { kind: "inline", ...inline }
      : { kind: keyword === "SUBDAG" ? "subdag" : "file", file: statement.word("a file") };
    let [folder, isNoop, isDone] = [this.folder, false, false];
    for (let option: string | undefined = ""; option !== undefined; option = statement.option("DIR", "NOOP", "DONE")) {
      if (option === "DIR") folder = this.pathOf(statement.word("a folder after DIR"));
      isNoop ||= option === "NOOP";
      isDone ||= option === "DONE";
    }
    if (role !== "worker" && isDone) throw statement.unexpected("DONE");
    if (role === "final" && this.isSplice) {
      const reason = "Spliced DAGs can not contain a final node";
      throw statement.mistake("a splice cannot have a FINAL node", "move it to the outer DAG", reason);
    }
    const isSingle = role === "final" || role === "provisioner";
    if (isSingle && dag[role]) {
      const reason = `${role === "final" ? "Final" : "Provisioner"} node is already defined in the DAG`;
      throw statement.mistake(`${dag[role].name} is the ${keyword} node already`, "keep one of the two", reason);
    }
    const index = dag.nodes.length;
    if (index === MAX_NODES) throw tooLarge(`${MAX_NODES} nodes`, at);
    const node: DagNode = {
      index,
      name,
      at,
      folder,
      role,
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
    if (isSingle) dag[role] = node;
  }

  #addSplice(statement: Statement): void {
    const { dag } = this.reading;
    const name = this.#newName(statement);
    const file = statement.word("a file");
    const folder = statement.option("DIR") ? this.pathOf(statement.word("a folder after DIR")) : this.folder;
    const [nodesBefore, dependenciesBefore] = [dag.nodes.length, dag.dependencies.length];
    const scope = new Scope(this.reading, `${this.prefix}${name}+`, folder, true);
    scope.read(pathWithin(folder, file), { statement, name: file, splice: name });
    this.reading.spliceCount++;
    for (const [description, text] of [...scope.#descriptions, ...scope.#splicedDescriptions])
      if (!this.#splicedDescriptions.has(description)) this.#splicedDescriptions.set(description, text);
    const nodes = this.#mention(dag.nodes.slice(nodesBefore), statement).filter(({ role }) => role === "worker");
    const dependencies = dag.dependencies.slice(dependenciesBefore);
    const without = (role: "parents" | "children"): DagNode[] => {
      const named = new Set(dependencies.flatMap((dependency) => dependency[role]));
      return nodes.filter((node) => !named.has(node));
    };
    this.#splices.set(name, {
      first: without("children"),
      last: without("parents"),
      pins: scope.#pins,
      at: statement.at,
    });
  }

  #newName(statement: Statement): string {
    const { reading } = this;
    const name = statement.word("a name", `Missing ${statement.keyword === "SPLICE" ? "splice" : "node"} name`);
    const isReserved = RESERVED_NAME.test(name);
    if (isReserved || (reading.allowsAnyName ? /\s/ : /[\s+]/).test(name)) {
      const cure = "choose one without spaces or +, other than PARENT, CHILD and ALL_NODES";
      const reason = isReserved ? "Node name is a reserved word" : "Node name contains illegal charater";
      throw statement.mistake(`"${excerpt(name)}" cannot be a name`, cure, reason);
    }
    reading.hasOddName ||= name.includes("+");
    const earlier = reading.byName.get(this.prefix + name) ?? this.#splices.get(name);
    if (!earlier) return name;
    throw statement.mistake(
      `the name ${excerpt(name)} is taken, at ${describePosition(earlier.at)}`,
      "rename one of the two",
      `${statement.keyword === "SPLICE" ? "Splice name" : "Node"} ${name} is already defined in the DAG`,
    );
  }

  #addDependency(statement: Statement): void {
    const { dag, files, byName } = this.reading;
    const words = statement.words();
    const split = words.findIndex((word) => word.toUpperCase() === "CHILD");
    if (split <= 0 || split === words.length - 1)
      throw statement.mistake(`PARENT lacks ${split === 0 ? "a parent" : "a child"}`);
    const unknown = { Parents: [] as string[], Children: [] as string[] };
    const nodesOf = (names: string[], end: "first" | "last", missing: string[]): DagNode[] =>
      names.flatMap((name) => {
        const [splice, node] = [this.#splices.get(name), byName.get(this.prefix + name)];
        if (splice?.[end].length === 0)
          throw statement.mistake(`the splice ${excerpt(name)} has no nodes`, "give it one, which may be NOOP");
        if (splice) return this.#mention(splice[end], statement);
        if (node?.role === "worker") return this.#mention([node], statement);
        if (node) files.report(barred(node, name, statement));
        else missing.push(name);
        return [];
      });
    const parents = nodesOf(words.slice(0, split), "last", unknown.Parents);
    const children = nodesOf(words.slice(split + 1), "first", unknown.Children);
    const first = unknown.Parents[0] ?? unknown.Children[0];
    if (first !== undefined) {
      const lists = Object.entries(unknown).flatMap(([who, names]) => (names[0] ? `${who} [${names.join()}]` : []));
      files.report(this.#unknown(first, statement, `References to undefined nodes: ${lists.join(" ")}`));
    }
    if (parents.length > 0 && children.length > 0)
      dag.dependencies.push({
        parents,
        children,
        at: statement.at,
        ...(statement.keyword === "WEAK" && { isWeak: true }),
      });
  }

  #addPin(statement: Statement, pins: Map<number, DagNode[]>): void {
    const node = this.#node(statement.node(), statement);
    getOrAdd(pins, statement.integer("the pin's number", 1), () => []).push(node);
  }

  /** The nodes at each output pin of one splice become the parents of those at the same input pin of the other. */
  #connect(statement: Statement): void {
    const spliceOf = (name: string): Ends => {
      const splice = this.#splices.get(name);
      if (!splice) throw statement.mistake(`there is no splice ${excerpt(name)}`, "declare it with SPLICE");
      return splice;
    };
    const [from, to] = [statement.word("two splices"), statement.word("a second splice")];
    const [outputs, { first, pins }] = [spliceOf(from).pins.PIN_OUT, spliceOf(to)];
    const inputs = pins.PIN_IN;
    const pinned = new Set([...inputs.values()].flat());
    const loose = first.find((node) => !pinned.has(node));
    if (loose) throw statement.mistake(`${loose.name} has neither a parent nor a PIN_IN`, "give it one of the two");
    for (let pin = 1; pin <= Math.max(inputs.size, outputs.size); pin++) {
      const [parents, children] = [outputs.get(pin), inputs.get(pin)];
      if (!parents || !children)
        throw statement.mistake(
          parents ? `${excerpt(to)} has no PIN_IN ${pin}` : `${excerpt(from)} has no PIN_OUT ${pin}`,
          "number the pins of both splices alike, from 1 and with no gap",
        );
      this.#mention([...parents, ...children], statement);
      this.reading.dag.dependencies.push({ parents, children, at: statement.at });
    }
  }

  #targets(name: string, statement: Statement): DagNode[] {
    if (name.toUpperCase() !== "ALL_NODES") return [this.#node(name, statement)];
    if (statement.keyword !== "DONE") return this.#nodes.filter(({ role }) => role === "worker");
    throw statement.mistake("DONE cannot name ALL_NODES", undefined, "ALL_NODES can not be used with DONE command");
  }

  #node(name: string, statement: Statement): DagNode {
    const { keyword } = statement;
    const node = this.reading.byName.get(this.prefix + name);
    if (node && BARRED[node.role][0].includes(keyword)) throw barred(node, name, statement);
    if (node) return node;
    if (this.#splices.has(name))
      throw statement.mistake(
        `${excerpt(name)} is a splice`,
        `put ${keyword} in the splice's file, or make it a SUBDAG`,
        `Cannot be applied to splice ${name}`,
      );
    const reason =
      keyword === "CATEGORY" ? `References to undefined nodes: ${name}` : `References undefined node ${name}`;
    throw this.#unknown(name, statement, reason);
  }

  #unknown(name: string, statement: Statement, reason: string): UserError {
    if (name.startsWith("#")) return statement.unexpected(name);
    const nearest = nearestName(this.prefix + name, this.reading.byName.keys())?.slice(this.prefix.length);
    const cure = nearest ? `did you mean ${nearest}?` : "declare it with JOB";
    const { complaint } = statement.mistake(`there is no node ${excerpt(name)}`, cure);
    return new UnknownNode(complaint, statement.keyword, reason);
  }

  #mention(nodes: readonly DagNode[], { at }: Statement): readonly DagNode[] {
    this.reading.mentions += nodes.length;
    if (this.reading.mentions > MAX_MENTIONS) throw tooLarge(`${MAX_MENTIONS} mentions of nodes`, at);
    return nodes;
  }
}

function barred({ role }: DagNode, name: string, statement: Statement): UserError {
  const kind = role.toUpperCase();
  return statement.mistake(
    `${statement.keyword} cannot name the ${kind} node, ${excerpt(name)}`,
    `leave it out; ${BARRED[role][1]}`,
    EDGES.includes(statement.keyword) ? `${kind} node ${name} can not have dependencies` : undefined,
  );
}
