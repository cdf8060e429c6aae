import type { Figures, Report, Result } from "../../simulation/scenario/report.ts";
import { describeRun, detailSheets, poolSheet, type Sheet } from "./sheets.ts";
import { hoursText, percentText, timeText } from "./units.ts";

/** Text that is HTML or SVG already. Anything else is escaped on its way into one. */
class Markup {
  constructor(readonly text: string) {}
}

type Content = Markup | string | number | readonly Content[];

function markup(literals: TemplateStringsArray, ...contents: Content[]): Markup {
  return new Markup(literals.map((literal, index) => literal + textOf(contents[index] ?? "")).join(""));
}

function textOf(content: Content): string {
  if (content instanceof Markup) return content.text;
  if (typeof content === "number") return String(Math.round(10 * content) / 10);
  if (typeof content === "string") return content.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
  return content.map(textOf).join("");
}

/** Okabe and Ito's colours, which people who are colour-blind can tell apart. */
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#c9bd2b"];
const MAX_BAR_GROUPS = 12;

const STYLE = new Markup(`
:root { color-scheme: light dark; --paper: #fff; --ink: #1d2329; --faint: #59636e; --rule: #dde2e7 }
@media (prefers-color-scheme: dark) { :root { --paper: #14181d; --ink: #e6eaee; --faint: #9ba6b1; --rule: #313942 } }
body { max-width: 76rem; margin: 2rem auto; padding: 0 1rem; font: 15px/1.45 system-ui, sans-serif }
body { background: var(--paper); color: var(--ink) }
h1 { margin-bottom: 0; font-size: 1.6rem } h2 { margin: 2.2rem 0 .5rem; font-size: 1.15rem }
p, .legend { margin: .3rem 0; color: var(--faint) }
.sheet { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .8rem; text-align: right; white-space: nowrap } .name { text-align: left }
tr.first { border-top: 1px solid var(--rule) }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 28rem), 1fr)); gap: 1rem 2rem }
figure { margin: 0 } figcaption { margin-bottom: .3rem; font-weight: 600 }
svg { width: 100% } text { font-size: 11px; fill: var(--faint) } polygon, rect { fill: var(--colour) }
.grid { stroke: var(--rule) } .order { stroke: var(--ink); stroke-dasharray: 3 3 }
.legend span { margin-right: 1rem; white-space: nowrap } .legend span::before { content: "■ "; color: var(--colour) }
.rest { --colour: #8c959f }
${COLOURS.map((colour, index) => `.colour${index} { --colour: ${colour} }`).join(" ")}
`);

/** One file, with no script and nothing to fetch. */
export function reportPage(report: Report): string {
  const { title, results } = report;
  const hasSeveral = (rows: readonly Figures[] | undefined): boolean => (rows?.length ?? 0) > 1;
  return markup`<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>${title}</title><style>${STYLE}</style></head>
<body><h1>${title}</h1><p>${describeRun(report)}</p>
${[...new Set(results.flatMap(({ warnings }) => warnings.map(({ problem }) => problem)))].map((problem) => markup`<p>Warning: ${problem}</p>`)}
${sheetOf(poolSheet(report))}
${coresInUse(report, "user", ({ users }) => users)}
${hasSeveral(results[0]?.groups) ? coresInUse(report, "accounting group", ({ groups }) => groups) : ""}
${hasSeveral(results[0]?.machines) ? coresInUse(report, "kind of machine", ({ machines }) => machines) : ""}
${idleJobs(report)}
${comparedUsers(report)}
${detailSheets(report).map(sheetOf)}
</body></html>
`.text;
}

function sheetOf({ title, headings, nameColumns, rows }: Sheet): Markup {
  const kind = (index: number): string => (index < nameColumns ? "name" : "figure");
  const head = headings.map(
    (heading, index) => markup`<th class="${kind(index)}">${heading === title ? "" : heading}</th>`,
  );
  const body = rows.map((row) => {
    const cells = row.map((cell, index) => markup`<td class="${kind(index)}">${cell}</td>`);
    return markup`<tr class="${row[0] ? "first" : "further"}">${cells}</tr>\n`;
  });
  return markup`<h2>${title}</h2><div class="sheet"><table><tr>${head}</tr>\n${body}</table></div>\n`;
}

function coresInUse(report: Report, subject: string, rowsOf: (result: Result) => readonly Figures[]): Markup {
  const { results } = report;
  const names = busiest(results.flatMap(rowsOf), COLOURS.length);
  const most = Math.max(...results.map(({ pool }) => pool.cores));
  const title = `Cores in use, by ${subject}`;
  const stacks = results.map((result) => stackOf(rowsOf(result), names));
  const figures = results.map(({ name }, index) =>
    figureOf(report, name, stackPlot(report, title, stacks[index] ?? [], most)),
  );
  return markup`<h2>${title}</h2>${legendOf(stacks[0] ?? [])}<div class="plots">${figures}</div>\n`;
}

function idleJobs(report: Report): Markup {
  const most = Math.max(...report.results.flatMap((result) => result.idleJobs));
  const figures = report.results.map(({ name, idleJobs: values }) =>
    figureOf(report, name, stackPlot(report, "Idle jobs", [{ name: "idle jobs", colour: "rest", values }], most)),
  );
  return markup`<h2>Idle jobs</h2><div class="plots">${figures}</div>\n`;
}

function comparedUsers({ results }: Report): Markup {
  const names = busiest(
    results.flatMap(({ users }) => users),
    MAX_BAR_GROUPS,
  );
  const seriesOf = (measure: (user: Figures) => number): Series[] =>
    results.map(({ name, users }, index) => ({
      name,
      colour: `colour${index % COLOURS.length}`,
      values: names.flatMap((wanted) => users.filter((user) => user.name === wanted).map(measure)),
    }));
  const plot = (title: string, measure: (user: Figures) => number, textOf: (value: number) => string): Markup =>
    markup`<figure><figcaption>${title}</figcaption>${barPlot(title, names, seriesOf(measure), textOf)}</figure>`;
  const isCut = (results[0]?.users.length ?? 0) > names.length;
  return markup`<h2>${isCut ? `The ${names.length} busiest users` : "Each user's lot"}</h2>
${results.length > 1 ? legendOf(seriesOf(() => 0)) : ""}<div class="plots">
${plot("Share", ({ share }) => share, percentText)}
${plot("Mean wait", ({ waitSeconds }) => waitSeconds?.mean ?? 0, timeText)}
${plot("Preemptions", ({ preemptions }) => preemptions, String)}
${plot("Core-hours lost", ({ lostCoreSeconds }) => lostCoreSeconds, hoursText)}</div>\n`;
}

/** Over all configurations, so that a name has one colour in all. */
function busiest(rows: readonly Figures[], count: number): string[] {
  const totals = new Map<string, number>();
  for (const { name, coreSeconds } of rows) totals.set(name, (totals.get(name) ?? 0) + coreSeconds);
  return [...totals]
    .sort(([, a], [, b]) => b - a)
    .slice(0, count)
    .map(([name]) => name);
}

function stackOf(rows: readonly Figures[], names: readonly string[]): Series[] {
  const stack = names.map((name, index) => ({
    name,
    colour: `colour${index}`,
    values: rows.find((row) => row.name === name)?.busyCores ?? [],
  }));
  const rest = rows.filter(({ name }) => !names.includes(name));
  const values = rest[0]?.busyCores.map((_, step) =>
    rest.reduce((sum, { busyCores }) => sum + (busyCores[step] ?? 0), 0),
  );
  return values ? [...stack, { name: `${rest.length} more`, colour: "rest", values }] : stack;
}

function legendOf(series: readonly Series[]): Markup {
  return markup`<div class="legend">${series.map(({ name, colour }) => markup`<span class="${colour}">${name}</span> `)}</div>`;
}

function figureOf({ results }: Report, name: string, plot: Markup): Markup {
  return markup`<figure>${results.length > 1 ? markup`<figcaption>${name}</figcaption>` : ""}${plot}</figure>`;
}

interface Series {
  readonly name: string;
  /** A class of the page's style sheet. */
  readonly colour: string;
  readonly values: readonly number[];
}

const [WIDTH, HEIGHT] = [560, 230];
const [LEFT, RIGHT, TOP, BOTTOM] = [52, WIDTH - 16, 22, HEIGHT - 24];
const TIME_STEPS = [
  1,
  10,
  60,
  300,
  900,
  1800,
  ...[1, 2, 3, 6, 12, 24, 48, 168, 720, 2160, 8760].map((hours) => 3600 * hours),
];
const MAX_TIME_LABELS = 8;
const MAX_ORDER_MARKS = 40;
const LETTER_WIDTH = 6.2;
const [BAR_LEFT, BAR_RIGHT, BAR_PITCH, GROUP_GAP] = [130, WIDTH - 70, 16, 8];
const MAX_LABEL = 18;

/** Stacks the series over time. Plots that are to be compared are given the same `most`. */
function stackPlot(report: Report, label: string, stack: readonly Series[], most: number): Markup {
  const step = roundStep(Math.max(1, most) / 4);
  const top = step * Math.ceil(Math.max(1, most) / step);
  const y = (value: number): number => BOTTOM - ((BOTTOM - TOP) * value) / top;
  const grid = multiples(step, top).map(
    (value) => markup`<path class="grid" d="M${LEFT} ${y(value)}H${RIGHT}"/>
      <text x="${LEFT - 6}" y="${y(value) + 4}" text-anchor="end">${value}</text>`,
  );
  let floor: readonly number[] = [];
  const areas = stack.map(({ name, colour, values }) => {
    const below = values.map((_, index) => floor[index] ?? 0);
    floor = values.map((value, index) => value + (below[index] ?? 0));
    const outline = [...stairs(floor, y), ...stairs(below, y).reverse()];
    return markup`<polygon class="${colour}" points="${outline}"><title>${name}</title></polygon>`;
  });
  return svg(HEIGHT, label, markup`${grid}${areas}${timeAxis(report)}${orderMarks(report)}`);
}

/** For each name, one bar from each series. */
function barPlot(
  label: string,
  names: readonly string[],
  series: readonly Series[],
  textOf: (value: number) => string,
): Markup {
  const most = Math.max(...series.flatMap(({ values }) => values)) || 1;
  const pitch = series.length * BAR_PITCH + GROUP_GAP;
  const groups = names.map((name, row) => {
    const bars = series.map(({ name: config, colour, values }, place) => {
      const value = values[row] ?? 0;
      const [y, length] = [row * pitch + place * BAR_PITCH, ((BAR_RIGHT - BAR_LEFT) * value) / most];
      return markup`<rect class="${colour}" x="${BAR_LEFT}" y="${y}" width="${Math.max(1, length)}" height="${BAR_PITCH - 2}">
        <title>${name}, ${config}</title></rect><text x="${BAR_LEFT + length + 6}" y="${y + 11}">${textOf(value)}</text>`;
    });
    const short = name.length > MAX_LABEL ? `${name.slice(0, MAX_LABEL - 1)}…` : name;
    return markup`<text x="${BAR_LEFT - 8}" y="${row * pitch + (pitch - GROUP_GAP) / 2 + 3}" text-anchor="end">${short}</text>${bars}`;
  });
  return svg(names.length * pitch, label, markup`${groups}`);
}

function svg(height: number, label: string, body: Markup): Markup {
  return markup`<svg viewBox="0 0 ${WIDTH} ${height}" role="img" aria-label="${label}">${body}</svg>`;
}

function xOf(fraction: number): number {
  return LEFT + (RIGHT - LEFT) * fraction;
}

function stairs(values: readonly number[], y: (value: number) => number): Markup[] {
  return values.flatMap((value, index) =>
    [index, index + 1].map((edge) => markup`${xOf(edge / values.length)},${y(value)} `),
  );
}

function timeAxis({ seconds }: Report): Markup[] {
  const step = TIME_STEPS.find((each) => seconds / each <= MAX_TIME_LABELS) ?? seconds / 2;
  return multiples(step, seconds).map(
    (at) => markup`<text x="${xOf(at / seconds)}" y="${BOTTOM + 16}" text-anchor="middle">${timeText(at)}</text>`,
  );
}

/** A label is left out where it would run into the one before. */
function orderMarks({ orders, seconds }: Report): Markup[] {
  let freeFrom = 0;
  return orders.slice(0, MAX_ORDER_MARKS).map(({ atSeconds, kind, target }) => {
    const x = xOf(atSeconds / seconds);
    const hasRoom = x >= freeFrom;
    if (hasRoom) freeFrom = x + LETTER_WIDTH * (kind.length + 1);
    return markup`<g><title>${timeText(atSeconds)}: ${kind} ${target}</title><path class="order" d="M${x} ${TOP - 6}V${BOTTOM}"/>
      <text x="${x}" y="${TOP - 10}" text-anchor="middle">${hasRoom ? kind : ""}</text></g>`;
  });
}

/** The least whole number of the form 1, 2 or 5 times a power of ten that is at least this. */
function roundStep(least: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, least)));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

function multiples(step: number, most: number): number[] {
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, index) => index * step);
}
