import { describePosition, type SourcePosition } from "../../base/errors.ts";
import { nearestName } from "../../base/names.ts";
import { excerpt } from "../macros/index.ts";
import type { Dag, DagNode, InlineText, Work } from "./dag.ts";
import { type DagFiles, pathWithin, tooLarge } from "./files.ts";
import { DAG_SETTINGS, NODE_SETTINGS, type Place } from "./settings.ts";
import type { Statement } from "./statement.ts";

/** What the scopes of one DAG share. */
export interface Reading {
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
export class Scope implements Place {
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
