import type { ReactNode } from "react";
import type { Job } from "../../protocol/http/index.ts";
import type { JobView, Moment } from "../../protocol/http/views.ts";
import { Panel } from "../ui/layout.tsx";
import { jobLook, State, type Tone } from "../ui/state.tsx";
import { capitalized, counted, duration, moment } from "../ui/words.ts";

const TONES: Record<Exclude<Moment["kind"], "completed">, Tone> = {
  submitted: "waiting",
  started: "active",
  evicted: "bad",
  held: "warning",
  released: "waiting",
  removed: "gone",
};

export function Timeline({ job, view: { timeline, omittedMoments } }: { job: Job; view: JobView }): ReactNode {
  return (
    <Panel title="Timeline">
      <ol className="timeline">
        {timeline.map(({ at, kind, detail }, index) => {
          const last = timeline[index - 1];
          return (
            <li key={index}>
              <div className="row spread">
                <State tone={kind === "completed" ? jobLook(job)[0] : TONES[kind]}>{capitalized(kind)}</State>
                {last && (
                  <span className="quiet small">after {duration((Date.parse(at) - Date.parse(last.at)) / 1000)}</span>
                )}
              </div>
              <p className="quiet small">{moment(at)}</p>
              {detail && <p className="small">{detail}</p>}
              {!last && omittedMoments > 0 && (
                <p className="quiet small">Then {counted(omittedMoments, "step")} that only its log has.</p>
              )}
            </li>
          );
        })}
      </ol>
    </Panel>
  );
}
