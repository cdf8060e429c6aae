import { usageError } from "../../client/command.ts";
import { printValue } from "../../languages/classad/index.ts";
import { DAEMON_VIEWS } from "./daemon-views.ts";
import type { StatusArguments, StatusOption } from "./options.ts";
import { SLOT_VIEWS } from "./slot-views.ts";
import type { View } from "./summary.ts";

const VIEWS = new Map<string, View>(Object.entries({ ...SLOT_VIEWS, ...DAEMON_VIEWS }));

/** What `-subsystem` takes besides the names of the views. */
const VIEW_OF_SUBSYSTEM = new Map([
  ["startd", "slots"],
  ["machine", "slots"],
  ["scheduler", "schedd"],
  ["submitter", "submitters"],
  ["daemonmaster", "master"],
]);

const FILTERS: Partial<Record<StatusOption, string>> = {
  absent: "Absent",
  offline: "size(OfflineUniverses) != 0",
  java: "HasJava",
  vm: "HasVM",
};

/** Several options may name views of one type: `-avail -server` is the available slots in the table of `-server`. */
export function viewOf(args: StatusArguments, formatsType?: string): View {
  const chosen = args.given.flatMap(({ name, values: [type = ""] }) => {
    const view = name === "subsystem" ? subsystemView(type) : VIEWS.get(name);
    return view ? [{ name, view }] : [];
  });
  if (formatsType !== undefined) chosen.unshift({ name: "print-format", view: subsystemView(formatsType) });
  const [first] = chosen;
  const conflicting = chosen.find(({ view }) => view.type !== first?.view.type);
  if (conflicting) throw usageError(`-${conflicting.name} contradicts -${first?.name}`, "give only one of them");
  const views = chosen.map(({ view }) => view);
  const layout = views.findLast(({ columns }) => columns !== SLOT_VIEWS.slots.columns) ?? SLOT_VIEWS.slots;
  const constraints = views.flatMap(({ constraint }) => (constraint === undefined ? [] : [`(${constraint})`]));
  return { ...layout, constraint: constraints.join(" && ") || undefined };
}

/** The knob that names the site's print format for the chosen table, if that has one. */
export function formatKnobOf(args: StatusArguments): string | undefined {
  if (args.has("compact") || args.has("state") || args.has("server") || args.has("totals")) return undefined;
  const names = args.given.map(({ name, values: [type = ""] }) =>
    name === "subsystem" ? (VIEW_OF_SUBSYSTEM.get(type.toLowerCase()) ?? type.toLowerCase()) : name,
  );
  const view = names.findLast((name) => VIEWS.has(name)) ?? "slots";
  const kind = view === "run" ? "SCHEDD" : view !== "slots" && view in SLOT_VIEWS ? "SLOTS" : "DEFAULT";
  return `STATUS_${kind}_${view.toUpperCase()}_PRINT_FORMAT_FILE`;
}

/** The conditions that options and operands put on the ads. */
export function conditionsOf(args: StatusArguments): (string | undefined)[] {
  const hosts = args.operands.map(hostConstraint).join(" || ") || undefined;
  return [hosts, ...args.given.map(({ name, values }) => (name === "constraint" ? values[0] : FILTERS[name]))];
}

function subsystemView(type: string): View {
  const view = VIEWS.get(VIEW_OF_SUBSYSTEM.get(type.toLowerCase()) ?? type.toLowerCase());
  if (view) return view;
  throw usageError(`there are no ads of the type "${type}"`, "condor_status -any lists the types in the pool");
}

/** A name without a domain stands for that host in any domain. */
function hostConstraint(name: string): string {
  const isQualified = name.slice(name.indexOf("@") + 1).includes(".");
  const tests = ["Name", "Machine"].flatMap((attribute) => [
    `${attribute} == ${printValue(name)}`,
    ...(isQualified ? [] : [`substr(${attribute}, 0, ${Buffer.byteLength(name) + 1}) == ${printValue(`${name}.`)}`]),
  ]);
  return tests.join(" || ");
}
