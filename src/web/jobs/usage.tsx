import type { ReactNode } from "react";
import type { JobView } from "../../protocol/http/views.ts";
import { Panel } from "../ui/layout.tsx";
import { Meter } from "../ui/meter.tsx";
import { number, size } from "../ui/words.ts";

const LABELS = { cpus: "Cores", memory: "Memory", disk: "Disk", gpus: "GPUs" };

function Use({ name, unit, used, requested, allocated }: JobView["resources"][number]): ReactNode {
  if (!requested) return null;
  const format = unit === "MiB" ? size : number;
  const label = LABELS[name];
  if (used === undefined) return <Meter label={label} text={`${format(requested)} requested`} value={0} scale={1} />;
  const isOver = used > requested;
  return (
    <Meter
      label={label}
      text={`${format(used)}${isOver ? ", over the" : " of"} ${format(requested)}`}
      value={used}
      scale={Math.max(used, requested)}
      mark={isOver ? requested : undefined}
      colour={used > (allocated ?? requested) ? "var(--bad)" : undefined}
    />
  );
}

export function Usage({ view }: { view: JobView }): ReactNode {
  return (
    <Panel title="Used and requested">
      {view.resources.map((resource) => (
        <Use key={resource.name} {...resource} />
      ))}
    </Panel>
  );
}
