import type { ReactNode } from "react";
import type { Machine, Order, Page } from "../../protocol/http/index.ts";
import type { Reading } from "../data/reading.ts";
import { useCaller } from "../data/session.ts";
import { Actions } from "../ui/confirm.tsx";
import { Panel } from "../ui/layout.tsx";
import { Loaded } from "../ui/outcomes.tsx";
import { State } from "../ui/state.tsx";
import { Ago } from "../ui/time.tsx";
import { capitalized, counted, moment } from "../ui/words.ts";
import { CapDialog, DrainDialog, LiftDialog, QuarantineDialog } from "./order-dialog.tsx";

type Kind = Order["kind"];
type Action = Kind | `lift ${Kind}`;

const KINDS = ["drain", "cap", "quarantine"] as const;
const DIALOGS = { drain: DrainDialog, cap: CapDialog, quarantine: QuarantineDialog };

export function MachineActions({ machine, orders }: { machine: Machine; orders: readonly Order[] }): ReactNode {
  const mayOrder = useCaller().levels.includes("ADMINISTRATOR");
  const actions = KINDS.flatMap((kind): [Action, string][] => {
    const give: [Action, string] = [kind, capitalized(kind)];
    const lift: [Action, string] = [`lift ${kind}`, `Lift the ${kind}`];
    if (!orders.some((order) => order.kind === kind && order.state !== "past")) return [give];
    return kind === "cap" ? [give, lift] : [lift];
  });
  const dialogOf = (action: Action, onClose: () => void): ReactNode => {
    const kind = KINDS.find((one) => action.endsWith(one)) ?? "cap";
    const Dialog = DIALOGS[kind];
    if (action === kind) return <Dialog machine={machine} onClose={onClose} />;
    return <LiftDialog machine={machine} kind={kind} onClose={onClose} />;
  };
  const refusal = mayOrder ? undefined : "Giving orders takes ADMINISTRATOR access.";
  return <Actions actions={actions} refusal={refusal} dialogOf={dialogOf} />;
}

function titleOf({ kind, cpus = 0, isPercent, speed, completedAt }: Order): string {
  if (kind === "cap") return `Cap at ${isPercent ? `${cpus}% of the cores` : counted(cpus, "core")}`;
  return kind === "drain"
    ? `${capitalized(speed ?? "graceful")} drain${completedAt ? ", complete" : ""}`
    : "Quarantine";
}

function OrderEntry({ order }: { order: Order }): ReactNode {
  const { state, reason, author, givenAt, from, until, endedAt, endedBy } = order;
  return (
    <li>
      <div className="row spread">
        <State tone={state === "past" ? "gone" : state === "coming" ? "waiting" : "warning"}>{titleOf(order)}</State>
        <span className="quiet small">{state}</span>
      </div>
      {reason && <p>{reason}</p>}
      <p className="quiet small">
        By {author}, <Ago at={givenAt} />
        {from && `, from ${moment(from)}`}
        {until && `, until ${moment(until)}`}
        {endedAt && `. Ended ${moment(endedAt)} by ${endedBy}`}
      </p>
    </li>
  );
}

export function Orders({ reading }: { reading: Reading<Page<Order>> }): ReactNode {
  return (
    <Panel title="Orders">
      <Loaded reading={reading}>
        {({ items }) =>
          items.length === 0 ? (
            <p className="quiet">No drain, cap or quarantine is on record.</p>
          ) : (
            <ol className="timeline">
              {items.map((order) => (
                <OrderEntry key={order.id} order={order} />
              ))}
            </ol>
          )
        }
      </Loaded>
    </Panel>
  );
}
