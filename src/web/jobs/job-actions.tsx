import { type ReactNode, useState } from "react";
import type { Caller, Job, JobActionResult, JobState } from "../../protocol/http/index.ts";
import { post } from "../data/client.ts";
import { useCaller } from "../data/session.ts";
import { Actions, Confirm, ReasonField } from "../ui/confirm.tsx";
import { capitalized } from "../ui/words.ts";

type Action = "hold" | "release" | "remove";

interface Subject {
  readonly job: Job;
  readonly isDag: boolean;
}

const POSSIBLE: Record<JobState, Action[]> = {
  idle: ["hold", "remove"],
  running: ["hold", "remove"],
  suspended: ["hold", "remove"],
  held: ["release", "remove"],
  completed: [],
  removed: [],
};
const DONE: Record<Action, string> = { hold: "held", release: "released", remove: "removed" };

function consequence(action: Action, { job, isDag }: Subject): string {
  const isStarted = job.state === "running" || job.state === "suspended";
  switch (action) {
    case "hold":
      if (isDag) return "The DAG starts no more nodes until it is released. Those in the queue carry on.";
      return isStarted
        ? "The job is stopped, and loses any work that it has not saved. It stays in the queue until it is released."
        : "The job stays in the queue, but does not start until it is released.";
    case "release":
      return "The job waits for a machine again. If the cause of its hold remains, it will be held again.";
    case "remove":
      if (isDag) return "The DAG is stopped, and its nodes' jobs are removed with it. This cannot be undone.";
      return `The job ${isStarted ? "is stopped and " : ""}leaves the queue for good. This cannot be undone.`;
  }
}

function refusalOf({ levels, account, isSuperUser, pool }: Caller, { owner, accessPoint }: Job): string | undefined {
  if (!levels.includes("WRITE")) return "You may only look: changing a job takes WRITE access.";
  // An access point on another machine has super users of its own, so an administrator may try.
  const mayTry = levels.includes("ADMINISTRATOR") && accessPoint !== pool.name;
  if (owner === account || isSuperUser || mayTry) return undefined;
  return `Only ${owner} or a queue super user may change this job.`;
}

function ActionDialog({ action, onClose, ...subject }: Subject & { action: Action; onClose: () => void }): ReactNode {
  const { job } = subject;
  const [reason, setReason] = useState("");
  const act = async (): Promise<string> => {
    const { done } = await post<JobActionResult>(`/jobs/${action}`, { jobs: [job.id], reason: reason || undefined });
    return `Job ${job.id} ${done > 0 ? "is" : "was already"} ${DONE[action]}.`;
  };
  return (
    <Confirm title={`${capitalized(action)} job ${job.id}?`} verb={capitalized(action)} act={act} onClose={onClose}>
      <p className="note warning">{consequence(action, subject)}</p>
      <ReasonField value={reason} onChange={setReason} />
    </Confirm>
  );
}

export function JobActions({ job, isDag }: Subject): ReactNode {
  return (
    <Actions
      actions={POSSIBLE[job.state].map((action) => [action, capitalized(action)] as const)}
      refusal={refusalOf(useCaller(), job)}
      dialogOf={(action, onClose) => <ActionDialog action={action} job={job} isDag={isDag} onClose={onClose} />}
    />
  );
}
