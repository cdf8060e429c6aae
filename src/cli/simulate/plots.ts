import type { Report } from "../../simulation/scenario/report.ts";
import { type Markup, markup } from "./markup.ts";
import { timeText } from "./units.ts";

export interface Series {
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
const MOST_TIME_LABELS = 8;
const MOST_ORDER_MARKS = 40;
const LETTER_WIDTH = 6.2;
const [BAR_LEFT, BAR_RIGHT, BAR_PITCH, GROUP_GAP] = [130, WIDTH - 70, 16, 8];
const LONGEST_LABEL = 18;

/** Stacks the series over time. Plots that are to be compared are given the same `most`. */
export function stackPlot(report: Report, label: string, stack: readonly Series[], most: number): Markup {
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
export function barPlot(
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
    const short = name.length > LONGEST_LABEL ? `${name.slice(0, LONGEST_LABEL - 1)}…` : name;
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
  const step = TIME_STEPS.find((each) => seconds / each <= MOST_TIME_LABELS) ?? seconds / 2;
  return multiples(step, seconds).map(
    (at) => markup`<text x="${xOf(at / seconds)}" y="${BOTTOM + 16}" text-anchor="middle">${timeText(at)}</text>`,
  );
}

/** A label is left out where it would run into the one before. */
function orderMarks({ orders, seconds }: Report): Markup[] {
  let freeFrom = 0;
  return orders.slice(0, MOST_ORDER_MARKS).map(({ atSeconds, kind, target }) => {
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
