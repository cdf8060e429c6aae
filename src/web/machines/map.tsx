import type { ReactNode } from "react";
import type { MachineMapView } from "../../protocol/http/views.ts";
import { type Reading, useReading } from "../data/reading.ts";
import { Empty } from "../ui/outcomes.tsx";
import { Cards, type MapProps } from "./cards.tsx";
import { Cell, type Users } from "./cores.tsx";
import { Mosaic } from "./mosaic.tsx";

/** As many as there are colours. */
const MAX_LISTED_USERS = 9;

export function useMap(): Reading<MachineMapView> {
  return useReading("/views/machines", { topics: ["jobs", "machines", "orders"] });
}

export function MachineMap({ maxCards, ...map }: MapProps & { maxCards: number }): ReactNode {
  return map.machines.length > maxCards ? <Mosaic {...map} /> : <Cards {...map} />;
}

export function largestOf(users: Users): Users {
  return users.toSorted((one, other) => other.cpus - one.cpus).slice(0, MAX_LISTED_USERS);
}

export function CoreKey(): ReactNode {
  return (
    <p className="row legend quiet small">
      <span className="user">
        <Cell kind="free" colour="var(--free)" /> Free
      </span>
      <span className="user">
        <Cell kind="ebbing" colour="var(--edge)" /> Leaving or suspended
      </span>
      <span className="user">
        <Cell kind="closed" colour="var(--edge)" /> Closed to jobs
      </span>
    </p>
  );
}

export function NoMachines(): ReactNode {
  return (
    <Empty title="The pool has no machines yet">
      <code>kuntur invite</code> prints the command that joins one.
    </Empty>
  );
}
