import { type ReactNode, useEffect, useEffectEvent, useRef, useState } from "react";
import uPlot from "uplot";
import { useStore } from "../data/store.ts";
import { resolveColour, theme } from "../shell/theme.ts";
import { moment } from "./words.ts";

export interface Line {
  readonly label: string;
  readonly colour: string;
  readonly values: readonly (number | null)[];
  /** A bound is drawn dashed and unfilled. */
  readonly isBound?: boolean;
}

interface ChartProps {
  readonly label: string;
  /** Unix times. */
  readonly times: readonly number[];
  readonly lines: readonly Line[];
  readonly format: (value: number) => string;
  /** The steps that the vertical axis may take. */
  readonly steps?: number[];
}

const HEIGHT = 150;
const FONT = "11px Plex, system-ui, sans-serif";
const WHOLE_STEPS = Array.from({ length: 9 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();

function clockFormat(stepSeconds: number): Intl.DateTimeFormat {
  if (stepSeconds >= 86_400) return new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
  return new Intl.DateTimeFormat(undefined, { timeStyle: stepSeconds < 60 ? "medium" : "short", hourCycle: "h23" });
}

function optionsOf({ lines, format, steps = WHOLE_STEPS }: ChartProps, width: number): uPlot.Options {
  const axis = { stroke: resolveColour("var(--quiet)"), font: FONT, ticks: { show: false }, gap: 6 };
  return {
    width,
    height: HEIGHT,
    padding: [8, 8, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false } },
    scales: { y: { range: (_plot, _least, most) => [0, Math.max(1, most * 1.05)] } },
    axes: [
      {
        ...axis,
        size: 24,
        space: 70,
        grid: { show: false },
        values: (_plot, times, _axis, _space, step) => times.map((time) => clockFormat(step).format(time * 1000)),
      },
      {
        ...axis,
        size: (_plot, texts) => 12 + 6.2 * Math.max(1, ...(texts ?? []).map((text) => text.length)),
        incrs: steps,
        space: 28,
        grid: { stroke: resolveColour("var(--line)"), width: 1 },
        values: (_plot, values) => values.map((value) => (value === 0 ? "0" : format(value))),
      },
    ],
    series: [
      {},
      ...lines.map(({ colour, isBound }): uPlot.Series => {
        const stroke = resolveColour(colour);
        const look = isBound ? { dash: [4, 4], width: 1 } : { fill: stroke.replace(")", ", 0.13)"), width: 1.75 };
        return { stroke, points: { show: (plot) => plot.data[0].length < 3 }, ...look };
      }),
    ],
  };
}

/** Its legend gives the latest values, or those under the pointer. */
export function Chart(props: ChartProps): ReactNode {
  const { label, times, lines, format } = props;
  const frame = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(undefined);
  const [pointed, setPointed] = useState<number>();
  const data = (): uPlot.AlignedData => [[...times], ...lines.map(({ values }) => [...values])];
  const create = useEffectEvent((box: HTMLElement) => {
    const hooks = { setCursor: [({ cursor }: uPlot) => setPointed(cursor.idx ?? undefined)] };
    return new uPlot({ ...optionsOf(props, box.clientWidth), hooks }, data(), box);
  });
  const shownTheme = useStore(theme);
  useEffect(() => {
    const box = frame.current;
    if (!box) return undefined;
    const created = create(box);
    plot.current = created;
    const observer = new ResizeObserver(() => created.setSize({ width: box.clientWidth, height: HEIGHT }));
    observer.observe(box);
    return () => {
      observer.disconnect();
      created.destroy();
    };
  }, [shownTheme]);
  useEffect(() => plot.current?.setData(data()), [times]);
  const pointedAt = pointed === undefined ? undefined : times[pointed];
  return (
    <figure className="chart">
      <div ref={frame} role="img" aria-label={label} style={{ height: HEIGHT }} />
      {pointedAt !== undefined && <span className="when quiet small">{moment(pointedAt * 1000)}</span>}
      <figcaption className="row legend small">
        {lines.map(({ label: name, colour, values, isBound }) => {
          const value = values.at(pointed ?? -1);
          return (
            <span key={name} className="user">
              <span className={isBound ? "stroke dashed" : "stroke"} style={{ color: colour }} />
              <span className="quiet">{name}</span> {typeof value === "number" ? format(value) : "–"}
            </span>
          );
        })}
      </figcaption>
    </figure>
  );
}
