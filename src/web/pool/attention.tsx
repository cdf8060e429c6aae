import type { ReactNode } from "react";
import type { Concern } from "../../protocol/http/views.ts";
import { JobLink, MachineLink } from "../jobs/job-table.tsx";
import { hrefOf } from "../shell/routes.ts";
import { Panel } from "../ui/layout.tsx";
import { Empty } from "../ui/outcomes.tsx";
import { State, type Tone } from "../ui/state.tsx";
import { shortHost } from "../ui/words.ts";

const TONES: Record<Concern["kind"], Tone> = {
  held: "warning",
  neverRuns: "bad",
  silent: "gone",
  quarantined: "bad",
  unfit: "bad",
};

function Entry({ kind, sentence, example, detail, constraint }: Concern): ReactNode {
  const isOfJobs = kind === "held" || kind === "neverRuns";
  const all = isOfJobs
    ? hrefOf.jobs({ q: `(${constraint})` })
    : hrefOf.machines({ state: kind === "silent" ? "unreachable" : kind });
  return (
    <li>
      <State tone={TONES[kind]} />
      <div>
        <a className="name bare" href={all}>
          {sentence} <span aria-hidden="true">›</span>
        </a>
        <p className="quiet small clamped">
          {isOfJobs ? <JobLink id={example} /> : <MachineLink name={example} label={shortHost(example)} />}
          {detail && `: ${detail}`}
        </p>
      </div>
    </li>
  );
}

export function Attention({ concerns }: { concerns: readonly Concern[] }): ReactNode {
  return (
    <Panel title="Needs attention">
      {concerns.length === 0 ? (
        <Empty title="All is well">No job is held or stuck, and no machine is silent, unfit or quarantined.</Empty>
      ) : (
        <ul className="entries">
          {concerns.map((concern) => (
            <Entry key={`${concern.kind} ${concern.constraint}`} {...concern} />
          ))}
        </ul>
      )}
    </Panel>
  );
}
