import type { ReactNode } from "react";
import type { MachineMapView, MapMachine } from "../../protocol/http/views.ts";
import { colourOf } from "../ui/user.tsx";

export type Users = MachineMapView["users"];

/** Some of a machine's cores. `ebbing` ones have jobs that are suspended or leaving, and no job may have `closed` ones. */
export interface Stretch {
  readonly cores: number;
  readonly kind: "busy" | "ebbing" | "free" | "closed";
  readonly colour: string;
}

export function claimedOf({ claims }: MapMachine): number {
  return claims.reduce((sum, [, cores]) => sum + cores, 0);
}

/** With a user `inFocus`, the others fade. */
export function stretchesOf(machine: MapMachine, users: Users, inFocus?: string): Stretch[] {
  const claimed = claimedOf(machine);
  const usable = machine.state === "open" ? Math.min(machine.cap ?? machine.cpus, machine.cpus) : 0;
  const stretches = machine.claims
    .toSorted(([one], [other]) => one - other)
    .map(([index, cores, state]): Stretch => {
      const user = users[index]?.name ?? "";
      const colour = inFocus && user !== inFocus ? "var(--faded)" : colourOf(user);
      return { cores, kind: state === "busy" ? "busy" : "ebbing", colour };
    });
  stretches.push(
    { cores: usable - claimed, kind: "free", colour: "var(--free)" },
    { cores: machine.cpus - Math.max(usable, claimed), kind: "closed", colour: "var(--edge)" },
  );
  return stretches.filter(({ cores }) => cores > 0);
}

const CELL = 12;
const MAX_CELLS = 1024;

/** Each kind fills its square of 10 in a way of its own. */
const CELLS: Record<Stretch["kind"], string> = {
  busy: "h10v10h-10z",
  free: "h10v10h-10z",
  ebbing: "l10 10h-10z",
  closed: "m3.5 3.5h3v3h-3z",
};

export function Cell({ kind, colour }: Omit<Stretch, "cores">): ReactNode {
  return (
    <svg width="10" height="10" aria-hidden="true">
      <path d={`M0 0${CELLS[kind]}`} fill={colour} />
    </svg>
  );
}

/** A square for each core, or for each few of a huge machine's. */
export function Cores({ stretches, columns }: { stretches: readonly Stretch[]; columns: number }): ReactNode {
  const perCell = Math.ceil(stretches.reduce((sum, { cores }) => sum + cores, 0) / MAX_CELLS);
  let [cores, cell] = [0, 0];
  const paths = stretches.map((stretch, index) => {
    let outline = "";
    for (cores += stretch.cores; cell < Math.round(cores / perCell); cell++)
      outline += `M${(cell % columns) * CELL} ${Math.floor(cell / columns) * CELL}${CELLS[stretch.kind]}`;
    return <path key={index} d={outline} fill={stretch.colour} />;
  });
  const rows = Math.max(1, Math.ceil(cell / columns));
  return (
    <svg className="cores" viewBox={`0 0 ${columns * CELL - 2} ${rows * CELL - 2}`} aria-hidden="true">
      {paths}
    </svg>
  );
}

export function CoreBar({ stretches }: { stretches: readonly Stretch[] }): ReactNode {
  return (
    <span className="bar split" aria-hidden="true">
      {stretches.map(({ cores, kind, colour }, index) => (
        <span key={index} className={kind} style={{ flexGrow: cores, color: colour }} />
      ))}
    </span>
  );
}
