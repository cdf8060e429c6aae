import { resolveColour } from "../shell/theme.ts";
import { MACHINE_STATES, SHAPES } from "../ui/state.tsx";
import type { MapProps } from "./cards.tsx";
import { stretchesOf } from "./cores.tsx";

export interface Grid {
  /** From one tile's corner to the next one's. */
  readonly pitch: number;
  readonly columns: number;
  readonly height: number;
}

const WANTED_HEIGHT = 620;
const [MIN_PITCH, MAX_PITCH] = [10, 40];

export function gridOf(count: number, width: number): Grid {
  const fitting = Math.floor(Math.sqrt((width * WANTED_HEIGHT) / count));
  const pitch = Math.max(MIN_PITCH, Math.min(fitting, MAX_PITCH));
  const columns = Math.max(1, Math.floor(width / pitch));
  return { pitch, columns, height: Math.ceil(count / columns) * pitch };
}

/** Each machine is a tile that fills from the bottom. One that takes no jobs bears its state's sign. */
export function paint(canvas: HTMLCanvasElement, { pitch, columns, height }: Grid, map: MapProps): void {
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
