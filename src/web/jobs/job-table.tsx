import type { ReactNode } from "react";
import type { Job } from "../../protocol/http/index.ts";
import { hrefOf } from "../shell/routes.ts";
import { textIn } from "../ui/attributes.tsx";
import { Since, StateOfJob, User } from "../ui/labels.tsx";
import { type Column, Table } from "../ui/layout.tsx";
import { number, shortHost, size } from "../ui/words.ts";

export function commandOf(job: Job): string {
  const dag = /\bdagman .*-Dag (\S+)/.exec(job.arguments)?.[1];
  if (dag) return `runs the DAG ${dag}`;
  return `${job.executable.replace(/.*\//s, "")} ${job.arguments}`.trim();
}

export function nameOf(job: Job): string | undefined {
  return textIn(job.attributes, "DAGNodeName") ?? job.batchName;
}

export function JobLink({ id }: { id: string }): ReactNode {
  return <a href={hrefOf.job(id)}>{id}</a>;
}

export function MachineLink({ name, label = name }: { name: string; label?: string }): ReactNode {
  // An access point's own jobs run on no machine of the pool.
  if (name.startsWith("schedd@")) return <span className="quiet">access point</span>;
  return (
    <a href={hrefOf.machine(name)} title={name}>
      {label}
    </a>
  );
}

function Description({ job }: { job: Job }): ReactNode {
  const name = nameOf(job);
  const detail = job.state === "held" && job.hold ? job.hold.reason : commandOf(job);
  return (
    <span className="clipped" title={detail}>
      {name && <span className="name">{name}</span>} <span className={name && "quiet"}>{detail}</span>
    </span>
  );
}

const COLUMNS: Column<Job>[] = [
  { title: "Job", cell: ({ id }) => <JobLink id={id} /> },
  { title: "State", cell: (job) => <StateOfJob job={job} /> },
  { title: "Since", look: "number wide-only", cell: ({ stateSince }) => <Since at={stateSince} /> },
  { title: "Owner", look: "wide-only", cell: ({ owner }) => <User name={owner} /> },
  { title: "Name", look: "fills", cell: (job) => <Description job={job} /> },
  { title: "Cores", look: "number wide-only", cell: ({ requested }) => number(requested.cpus ?? 1) },
  {
    title: "Memory",
    look: "number wide-only",
    cell: ({ requested: { memoryMiB } }) => memoryMiB !== undefined && size(memoryMiB),
  },
  {
    title: "Machine",
    look: "wide-only",
    cell: ({ machine, state }) =>
      machine && state !== "idle" && <MachineLink name={machine} label={shortHost(machine)} />,
  },
];

export function JobTable({ jobs, without }: { jobs: readonly Job[]; without?: string }): ReactNode {
  const columns = COLUMNS.filter(({ title }) => title !== without);
  return <Table label="Jobs" columns={columns} rows={jobs} keyOf={({ id }) => id} />;
}
