import { type KeyboardEvent, type MouseEvent, type ReactNode, useEffect, useRef, useState } from "react";
import { useStore } from "../data/store.ts";
import { go, hrefOf } from "../shell/routes.ts";
import { theme } from "../shell/theme.ts";
import { useWidth } from "../ui/width.ts";
import { Card, type MapProps, tenantsOf } from "./cards.tsx";
import { gridOf, paint } from "./mosaic-painting.ts";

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
