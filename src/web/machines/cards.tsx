import type { ReactNode } from "react";
import type { MapMachine } from "../../protocol/http/views.ts";
import { MachineLink } from "../jobs/job-table.tsx";
import { hrefOf } from "../shell/routes.ts";
import { PagedTable } from "../ui/controls.tsx";
import { type Column } from "../ui/layout.tsx";
import { State, StateOfMachine } from "../ui/state.tsx";
import { accountOf } from "../ui/user.tsx";
import { number, shortHost } from "../ui/words.ts";
import { CoreBar, Cores, claimedOf, stretchesOf, type Users } from "./cores.tsx";

export interface MapProps {
  readonly machines: readonly MapMachine[];
  readonly users: Users;
  readonly inFocus?: string;
}

export function Condition({ machine: { state, cap } }: { machine: MapMachine }): ReactNode {
  if (state === "open" && cap !== undefined) return <State tone="warning">Capped at {number(cap)}</State>;
  return <StateOfMachine state={state} />;
}

function loadOf(machine: MapMachine): string {
  return `${number(claimedOf(machine))} of ${number(machine.cpus)}`;
}

/** The colours of a machine's cores, in words. */
export function tenantsOf({ claims }: MapMachine, users: Users): string {
  return claims
    .map(
      ([index, cores, state]) =>
        `${accountOf(users[index]?.name ?? "")} ${number(cores)}${state === "busy" ? "" : ` ${state}`}`,
    )
    .join(", ");
}

export function Card({ machine, users, inFocus }: Omit<MapProps, "machines"> & { machine: MapMachine }): ReactNode {
  return (
    <>
      <span className="row spread">
        <span className="name clipped">{shortHost(machine.name)}</span>
        <span className="quiet small">{loadOf(machine)}</span>
      </span>
      <Cores stretches={stretchesOf(machine, users, inFocus)} columns={machine.cpus > 128 ? 32 : 16} />
      {(machine.state !== "open" || machine.cap !== undefined) && (
        <span className="small">
          <Condition machine={machine} />
        </span>
      )}
    </>
  );
}

export function Cards({ machines, users, inFocus }: MapProps): ReactNode {
  return (
    <ul className="cards" aria-label="Machines">
      {machines.map((machine) => (
        <li key={machine.name}>
          <a
            className="card"
            href={hrefOf.machine(machine.name)}
            title={`${machine.name}\n${tenantsOf(machine, users)}`}
          >
            <Card machine={machine} users={users} inFocus={inFocus} />
          </a>
        </li>
      ))}
    </ul>
  );
}

export function MachineList({ machines, users, inFocus }: MapProps): ReactNode {
  const columns: Column<MapMachine>[] = [
    { title: "Machine", cell: ({ name }) => <MachineLink name={name} label={shortHost(name)} /> },
    { title: "State", cell: (machine) => <Condition machine={machine} /> },
    { title: "Cores in use", look: "number", cell: loadOf },
    {
      title: "Cores",
      look: "drawn wide-only",
      cell: (one) => <CoreBar stretches={stretchesOf(one, users, inFocus)} />,
    },
    {
      title: "Users",
      look: "fills wide-only",
      cell: (one) => <span className="clipped">{tenantsOf(one, users)}</span>,
    },
    {
      title: "Reason",
      look: "wide-only",
      cell: ({ orders = [] }) => (
        <span className="clipped brief">
          {orders
            .map(({ reason }) => reason)
            .filter(Boolean)
            .join("; ")}
        </span>
      ),
    },
  ];
  return <PagedTable label="Machines" columns={columns} rows={machines} />;
}
