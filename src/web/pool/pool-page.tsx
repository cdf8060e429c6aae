import type { ReactNode } from "react";
import type { PoolView, Span } from "../../protocol/http/views.ts";
import { useReading } from "../data/reading.ts";
import { CoreKey, largestOf, MachineMap, NoMachines, useMap } from "../machines/map.tsx";
import { hrefOf, setParams, useRoute } from "../shell/routes.ts";
import { Choices } from "../ui/controls.tsx";
import { Page, Panel } from "../ui/layout.tsx";
import { Loaded } from "../ui/outcomes.tsx";
import { User } from "../ui/user.tsx";
import { counted, number } from "../ui/words.ts";
import { Attention } from "./attention.tsx";
import { Trends } from "./trends.tsx";

const SPANS = [
  ["hour", "Hour"],
  ["day", "Day"],
  ["week", "Week"],
] as const;
const MAX_CARDS = 24;

function summaryOf({ name, totals: { machines, gpus } }: PoolView): string {
  const count = Object.values(machines).reduce((sum, some) => sum + some, 0);
  const devices = gpus.total > 0 ? [`${number(gpus.claimed)} of ${counted(gpus.total, "GPU")} in use`] : [];
  return [name, counted(count, "machine"), ...devices].join(" · ");
}

function Glance(): ReactNode {
  return (
    <Panel title="Machines" aside={<CoreKey />}>
      <Loaded reading={useMap()}>
        {(view) =>
          view.machines.length === 0 ? (
            <NoMachines />
          ) : (
            <>
              <MachineMap maxCards={MAX_CARDS} {...view} />
              <p className="row legend">
                {largestOf(view.users).map(({ name, cpus }) => (
                  <a key={name} className="user bare" href={hrefOf.machines({ user: name })}>
                    <User name={name} /> <span className="quiet">{number(cpus)}</span>
                  </a>
                ))}
              </p>
            </>
          )
        }
      </Loaded>
    </Panel>
  );
}

export function PoolPage(): ReactNode {
  const { params } = useRoute();
  const span = SPANS.find(([one]) => one === params.span)?.[0] ?? "hour";
  const reading = useReading<PoolView>(`/views/pool?span=${span}`, {
    topics: ["jobs", "machines", "orders"],
    everyMs: 5000,
  });
  return (
    <Page
      title="Pool"
      summary={reading.data && summaryOf(reading.data)}
      actions={
        <Choices<Span>
          label="Span of the charts"
          options={SPANS}
          value={span}
          onChange={(to) => setParams({ span: to })}
        />
      }
    >
      <Loaded reading={reading}>
        {(view) => (
          <>
            <Trends view={view} />
            <div className="with-aside urgent">
              <Attention concerns={view.attention} />
              <Glance />
            </div>
          </>
        )}
      </Loaded>
    </Page>
  );
}
