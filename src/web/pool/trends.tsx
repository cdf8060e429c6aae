import type { ReactNode } from "react";
import type { PoolView } from "../../protocol/http/views.ts";
import { hrefOf } from "../shell/routes.ts";
import { Chart, type Line } from "../ui/chart.tsx";
import { Panel } from "../ui/layout.tsx";
import { number, percent, size } from "../ui/words.ts";

const BINARY_STEPS = Array.from({ length: 40 }, (_, power) => 2 ** power);

function Figure({ value, children }: { value: string; children: ReactNode }): ReactNode {
  return (
    <p>
      <span className="figure">{value}</span> <span className="quiet">{children}</span>
    </p>
  );
}

export function Trends({ view: { totals, series, at } }: { view: PoolView }): ReactNode {
  const { cpus, memoryMiB, jobs } = totals;
  // Each line ends in this moment's figure, so that it agrees with the one above it.
  const now = Date.parse(at) / 1000;
  const times = [...series.unixSeconds.filter((time) => time < now), now];
  const line = (label: string, colour: string, past: number[], latest: number): Line => ({
    label,
    colour: `var(--${colour})`,
    values: [...past.slice(0, times.length - 1), latest],
  });
  const use = (claimed: number[], total: number[], current: typeof cpus): Line[] => [
    line("In use", "active", claimed, current.claimed),
    { ...line("In the pool", "quiet", total, current.total), isBound: true },
  ];
  const share = ({ claimed, total }: typeof cpus): ReactNode => (
    <span className="quiet">{percent(claimed, total)}</span>
  );
  const queue = [
    line("Running", "active", series.running, jobs.running),
    line("Idle", "waiting", series.idle, jobs.idle),
    line("Held", "warning", series.held, jobs.held),
  ];
  return (
    <div className="columns">
      <Panel title="Cores" aside={share(cpus)}>
        <Figure value={number(cpus.claimed)}>of {number(cpus.total)} in use</Figure>
        <Chart
          label="Cores over time"
          times={times}
          lines={use(series.cpusClaimed, series.cpusTotal, cpus)}
          format={number}
        />
      </Panel>
      <Panel title="Memory" aside={share(memoryMiB)}>
        <Figure value={size(memoryMiB.claimed)}>of {size(memoryMiB.total)} in use</Figure>
        <Chart
          label="Memory over time"
          times={times}
          lines={use(series.memoryClaimedMiB, series.memoryTotalMiB, memoryMiB)}
          format={size}
          steps={BINARY_STEPS}
        />
      </Panel>
      <Panel title="Queue">
        <Figure value={number(jobs.running)}>
          <a href={hrefOf.jobs({ state: "running" })}>running</a>,{" "}
          <a href={hrefOf.jobs({ state: "idle" })}>{number(jobs.idle)} idle</a>,{" "}
          <a href={hrefOf.jobs({ state: "held" })}>{number(jobs.held)} held</a>
        </Figure>
        <Chart label="Jobs over time" times={times} lines={queue} format={number} />
      </Panel>
    </div>
  );
}
