import type { ReactNode } from "react";
import type { Job } from "../../protocol/http/index.ts";
import type { JobView } from "../../protocol/http/views.ts";
import { DagPanel } from "../dag/dag-panel.tsx";
import { get } from "../data/client.ts";
import { useLoaded } from "../data/reading.ts";
import { hrefOf } from "../shell/routes.ts";
import { Attributes, textIn } from "../ui/attributes.tsx";
import { Facts, Page, Panel } from "../ui/layout.tsx";
import { Loaded } from "../ui/outcomes.tsx";
import { StateOfJob } from "../ui/state.tsx";
import { Since } from "../ui/time.tsx";
import { User } from "../ui/user.tsx";
import { duration } from "../ui/words.ts";
import { JobActions } from "./job-actions.tsx";
import { commandOf, JobLink, MachineLink, nameOf } from "./job-table.tsx";
import { Output } from "./output.tsx";
import { Timeline } from "./timeline.tsx";
import { Usage } from "./usage.tsx";
import { Why } from "./why.tsx";

function About({ job, view: { dag, isDag } }: { job: Job; view: JobView }): ReactNode {
  const { attributes, owner, cluster, machine, used } = job;
  const facts: [string, ReactNode][] = [
    [
      "Owner",
      <a key="owner" href={hrefOf.jobs({ owner })}>
        <User name={owner} />
      </a>,
    ],
    ["Group", textIn(attributes, "AcctGroup")],
    [
      "Cluster",
      <a key="cluster" href={hrefOf.jobs({ q: cluster, in: job.inQueue ? "" : "history" })}>
        {cluster}
      </a>,
    ],
    ["Node of DAG", dag && <JobLink id={dag.job} />],
    ["Machine", machine && !isDag && <MachineLink name={machine} />],
    ["CPU time", !!used.cpuSeconds && duration(used.cpuSeconds)],
    ["Command", <code key="command">{`${job.executable} ${job.arguments}`.trim()}</code>],
    ["Access point", job.accessPoint],
  ];
  return (
    <Panel title="About">
      <Facts facts={facts} />
    </Panel>
  );
}

function Standing({ job }: { job: Job }): ReactNode {
  const isOver = job.state === "completed" || job.state === "removed";
  return (
    <span className="row">
      <StateOfJob job={job} />
      <span>
        {!isOver && "for "}
        <Since at={job.stateSince} suffix={isOver ? " ago" : ""} />
      </span>
      ·<span className="clipped">{nameOf(job) ?? commandOf(job)}</span>
    </span>
  );
}

async function load(id: string, signal: AbortSignal): Promise<{ job: Job; view: JobView }> {
  const path = `/jobs/${encodeURIComponent(id)}`;
  return { job: await get(`${path}?attributes=*`, signal), view: await get(`/views${path}`, signal) };
}

export function JobPage({ id }: { id: string }): ReactNode {
  const reading = useLoaded(id, (signal) => load(id, signal), { topics: ["jobs"], everyMs: 5000 });
  const { data } = reading;
  return (
    <Page
      title={`${data?.view.isDag ? "DAG" : "Job"} ${id}`}
      summary={data && <Standing job={data.job} />}
      actions={data && <JobActions job={data.job} isDag={data.view.isDag} />}
    >
      <Loaded reading={reading}>
        {({ job, view }) => (
          <>
            {view.isDag && <DagPanel id={job.id} />}
            <div className="with-aside">
              <div className="stack">
                <Why job={job} />
                {!view.isDag && <Output job={job} />}
                <Attributes title="Attributes" ad={job.attributes} />
              </div>
              <div className="stack">
                <Timeline job={job} view={view} />
                {!view.isDag && <Usage view={view} />}
                <About job={job} view={view} />
              </div>
            </div>
          </>
        )}
      </Loaded>
    </Page>
  );
}
