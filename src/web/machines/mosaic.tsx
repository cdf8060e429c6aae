import {
  type KeyboardEvent,
  type MouseEvent,
  type ReactNode,
  type RefObject,
  useEffect,
  useLayoutEffect,
  useRef,
  useState,
} from "react";
import { useStore } from "../data/store.ts";
import { go, hrefOf } from "../shell/routes.ts";
import { resolveColour, theme } from "../shell/theme.ts";
import { MACHINE_STATES, SHAPES } from "../ui/state.tsx";
import { Card, type MapProps, tenantsOf } from "./cards.tsx";
import { stretchesOf } from "./cores.tsx";

const CARD_WIDTH = 200;

/** The map of a pool that is too large for cards. The pointer or the arrow keys pick a machine, and show its card. */
export function Mosaic({ machines, users, inFocus }: MapProps): ReactNode {
  const frame = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const cursor = useRef<HTMLSpanElement>(null);
  const [picked, setPicked] = useState<number>();
  const width = useWidth(frame);
  const shownTheme = useStore(theme);
  const grid = gridOf(machines.length, width);
  const { pitch, columns, height } = grid;
  useEffect(() => {
    if (canvas.current && width > 0) paint(canvas.current, grid, { machines, users, inFocus });
  }, [machines, users, inFocus, width, shownTheme]);

  const indexAt = ({ nativeEvent: { offsetX, offsetY } }: MouseEvent): number =>
    Math.floor(offsetY / pitch) * columns + Math.floor(offsetX / pitch);
  const open = (index: number): void => {
    const chosen = machines[index];
    if (chosen) go(hrefOf.machine(chosen.name));
  };
  const steer = (event: KeyboardEvent): void => {
    const { length } = machines;
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns, Home: -length, End: length };
    const step = new Map(Object.entries(steps)).get(event.key);
    if (event.key === "Enter") open(picked ?? 0);
    if (step === undefined || event.altKey) return;
    event.preventDefault();
    setPicked(Math.max(0, Math.min((picked ?? 0) + step, length - 1)));
    requestAnimationFrame(() => cursor.current?.scrollIntoView({ block: "nearest" }));
  };

  const machine = picked === undefined ? undefined : machines[picked];
  const [left, top] = [((picked ?? 0) % columns) * pitch, Math.floor((picked ?? 0) / columns) * pitch];
  return (
    <div ref={frame} className="mosaic">
      <canvas
        ref={canvas}
        role="application"
        aria-label="Map of the machines. The arrow keys move, and Enter opens one."
        tabIndex={0}
        style={width > 0 ? { width: columns * pitch, height } : undefined}
        onMouseMove={(event) => setPicked(indexAt(event))}
        onMouseLeave={() => setPicked(undefined)}
        onClick={(event) => open(indexAt(event))}
        onFocus={() => setPicked(picked ?? 0)}
        onBlur={() => setPicked(undefined)}
        onKeyDown={steer}
      />
      <div role="status">
        {machine && (
          <>
            <span ref={cursor} className="cursor" style={{ left, top, width: pitch, height: pitch }} />
            <div
              className="card"
              style={{ left: Math.min(left, width - CARD_WIDTH), top: top + pitch + 8, width: CARD_WIDTH }}
            >
              <Card machine={machine} users={users} inFocus={inFocus} />
              <span className="quiet small">{tenantsOf(machine, users)}</span>
            </div>
          </>
        )}
      </div>
    </div>
  );
}

export interface Grid {
  /** From one tile's corner to the next one's. */
  readonly pitch: number;
  readonly columns: number;
  readonly height: number;
}

const WANTED_HEIGHT = 620;
const [MIN_PITCH, MAX_PITCH] = [10, 40];

function gridOf(count: number, width: number): Grid {
  const fitting = Math.floor(Math.sqrt((width * WANTED_HEIGHT) / count));
  const pitch = Math.max(MIN_PITCH, Math.min(fitting, MAX_PITCH));
  const columns = Math.max(1, Math.floor(width / pitch));
  return { pitch, columns, height: Math.ceil(count / columns) * pitch };
}

/** Each machine is a tile that fills from the bottom. One that takes no jobs bears its state's sign. */
function paint(canvas: HTMLCanvasElement, { pitch, columns, height }: Grid, map: MapProps): void {
  const scale = Math.min(Math.ceil(devicePixelRatio), 2);
  canvas.width = columns * pitch * scale;
  canvas.height = height * scale;
  const pen = canvas.getContext("2d");
  if (!pen) return;
  const resolved = new Map<string, string>();
  const dip = (colour: string): void => {
    if (!resolved.has(colour)) resolved.set(colour, resolveColour(colour));
    pen.fillStyle = resolved.get(colour) ?? "";
  };
  const side = pitch - (pitch > 20 ? 3 : 1);
  for (const [index, machine] of map.machines.entries()) {
    pen.setTransform(
      scale,
      0,
      0,
      scale,
      (index % columns) * pitch * scale,
      Math.floor(index / columns) * pitch * scale,
    );
    let [cores, top] = [0, side];
    for (const stretch of stretchesOf(machine, map.users, map.inFocus)) {
      cores += stretch.cores;
      const bottom = top;
      top = Math.round(side * Math.max(0, 1 - cores / machine.cpus));
      const inset = stretch.kind === "closed" ? Math.round(side * 0.4) : 0;
      dip(stretch.colour);
      pen.fillRect(inset, top, stretch.kind === "ebbing" ? side / 2 : side - 2 * inset, bottom - top);
    }
    if (machine.state === "open") continue;
    const [tone] = MACHINE_STATES[machine.state];
    const sign = Math.min(side, 16);
    pen.translate((side - sign) / 2, (side - sign) / 2);
    dip("var(--ink)");
    pen.fillRect(0, 0, sign, sign);
    pen.transform(sign / 16, 0, 0, sign / 16, sign / 8, sign / 8);
    dip("var(--panel)");
    pen.fill(new Path2D(SHAPES[tone]));
  }
}

/** An element's width, which is 0 until it is measured. */
function useWidth(element: RefObject<HTMLElement | null>): number {
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(Math.floor(entry?.contentRect.width ?? 0)));
    if (element.current) observer.observe(element.current);
    return () => observer.disconnect();
  }, [element]);
  return width;
}
