import { nearestName } from "../../base/names.ts";
import type { Path, ScenarioDocument } from "./document.ts";
import type { Action, MachineKind, TimedOrder } from "./scenario.ts";
import type { ScenarioFile } from "./schema.ts";

type Written = ScenarioFile["orders"][number];

const VERBS = ["drain", "cap", "quarantine", "lift", "freeze"] as const;
type Verb = (typeof VERBS)[number];

const TERMS: Readonly<Record<Verb, readonly string[]>> = {
  drain: ["for", "speed", "start", "resume"],
  cap: ["for", "cpus"],
  quarantine: ["for", "requeue"],
  lift: [],
  freeze: ["for"],
};

/** In order of time. An order that is given `for` a while is followed by one that ends it. */
export function readOrders(
  document: ScenarioDocument,
  { orders, duration }: ScenarioFile,
  machines: readonly MachineKind[],
): TimedOrder[] {
  const timed = orders.flatMap((written, index) => {
    const path = ["orders", index];
    const verb = verbOf(document, path, written);
    if (written.at >= duration)
      throw document.mistake([...path, "at"], "this would come after the end", "make at earlier, or duration longer");
    const target = written[verb] ?? "";
    const subject = {
      target,
      hosts: hostsOf(document, [...path, verb], target, machines),
      at: document.positionOf(path),
    };
    const order: TimedOrder = { ...subject, atSeconds: written.at, action: actionOf(document, path, verb, written) };
    const endSeconds = written.at + (written.for ?? duration);
    if (verb === "lift" || endSeconds >= duration) return [order];
    const ending: Action = verb === "freeze" ? { kind: "thaw" } : { kind: "lift", orders: [verb] };
    return [order, { ...subject, atSeconds: endSeconds, action: ending }];
  });
  const isEnding = ({ action }: TimedOrder): number => Number(action.kind === "lift" || action.kind === "thaw");
  return timed.sort((a, b) => a.atSeconds - b.atSeconds || isEnding(b) - isEnding(a));
}

function verbOf(document: ScenarioDocument, path: Path, written: Written): Verb {
  const [verb, rival] = VERBS.filter((each) => written[each] !== undefined);
  if (!verb)
    throw document.mistake(path, "this order names no machine", `add one of ${VERBS.join(", ")}, as in "drain: node1"`);
  if (rival) throw document.mistake(path, `this order has both ${verb} and ${rival}`, "make two entries of it");
  const stray = Object.keys(written).find((key) => !["at", verb, ...TERMS[verb]].includes(key));
  if (stray) throw document.mistake([...path, stray], `a ${verb} has no ${stray}`, "leave it out");
  return verb;
}

function actionOf(document: ScenarioDocument, path: Path, kind: Verb, written: Written): Action {
  const { speed = "graceful", start, resume, cpus, requeue = false } = written;
  switch (kind) {
    case "drain":
      return { kind, speed, start, onCompletion: resume ? "resume" : "nothing" };
    case "cap":
      if (cpus) return { kind, ...cpus };
      throw document.mistake(path, "this cap has no size", 'add "cpus: 8" or "cpus: 50%"');
    case "quarantine":
      return { kind, requeue };
    case "lift":
      return { kind, orders: ["drain", "cap", "quarantine"] };
    case "freeze":
      return { kind };
  }
}

function hostsOf(
  document: ScenarioDocument,
  path: Path,
  target: string,
  machines: readonly MachineKind[],
): readonly string[] {
  const hosts = machines.flatMap((kind) => kind.hosts);
  const found = hosts.includes(target) ? [target] : machines.find(({ name }) => name === target)?.hosts;
  if (found) return found;
  const nearest = nearestName(target, [...hosts, ...machines.map(({ name }) => name)]);
  const cure = nearest ? `did you mean ${nearest}?` : `name an entry of machines, or one host, such as ${hosts[0]}`;
  throw document.mistake(path, `no machine is called ${target}`, cure);
}
