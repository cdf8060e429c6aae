import { type ReactNode, useLayoutEffect, useRef, useState } from "react";
import type { Job, JobOutput } from "../../protocol/http/index.ts";
import { get, withParams } from "../data/client.ts";
import { useLoaded } from "../data/reading.ts";
import { Choices } from "../ui/controls.tsx";
import { Panel } from "../ui/layout.tsx";
import { Empty, Loaded } from "../ui/outcomes.tsx";
import { sentence, size } from "../ui/words.ts";

type Stream = "stdout" | "stderr";

const TAIL_BYTES = 2 ** 16;

/** The end of a file. */
interface Tail extends Pick<JobOutput, "state" | "size" | "nextOffset"> {
  readonly text: string;
  readonly isCut: boolean;
}

/** Asks only for what is new, unless that is more than is shown anyway. */
async function extend(path: string, stream: Stream, tail: Tail | undefined, signal: AbortSignal): Promise<Tail> {
  const offset = tail?.nextOffset ?? -TAIL_BYTES;
  const piece = await get<JobOutput>(withParams(path, { stream, offset, limit: TAIL_BYTES }), signal);
  if (tail && piece.size - offset > TAIL_BYTES) return extend(path, stream, undefined, signal);
  const before = tail && piece.offset === offset ? tail : { text: "", isCut: piece.offset > 0 };
  const text = before.text + piece.data;
  return { ...piece, text: text.slice(-TAIL_BYTES), isCut: before.isCut || text.length > TAIL_BYTES };
}

/** As a terminal would leave it: without colour codes, and with the last state of each progress bar. */
function plain(text: string): string {
  const lines = text
    .replaceAll("\u001b[", "\u009b")
    .replace(/\u009b[\d;?]*[A-Za-z]/g, "")
    .split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

/** Keeps to the end, unless the reader has scrolled away from it. */
function Following({ text }: { text: string }): ReactNode {
  const box = useRef<HTMLPreElement>(null);
  const isAtEnd = useRef(true);
  useLayoutEffect(() => {
    if (isAtEnd.current) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [text]);
  return (
    <pre
      ref={box}
      className="output scrolls"
      tabIndex={0}
      onScroll={({ currentTarget: { scrollTop, scrollHeight, clientHeight } }) => {
        isAtEnd.current = scrollHeight - scrollTop - clientHeight < 8;
      }}
    >
      {plain(text)}
    </pre>
  );
}

const WHEN_EMPTY: Record<Tail["state"], string> = {
  waiting: "Output appears once the job runs",
  running: "Nothing has been written yet",
  held: "There is no output while the job is held",
  finished: "Nothing was written",
};

function StreamText({ job, stream }: { job: Job; stream: Stream }): ReactNode {
  const path = `/jobs/${job.id}/output`;
  const tail = useRef<Tail>(undefined);
  const reading = useLoaded(path, async (signal) => (tail.current = await extend(path, stream, tail.current, signal)), {
    version: job.state,
    everyMs: job.state === "running" && tail.current ? 1500 : 15_000,
  });
  if (reading.failure && [400, 403, 404, 409].includes(reading.failure.status) && !reading.data) {
    return <Empty title="No output to show">{sentence(reading.failure.message)}</Empty>;
  }
  return (
    <Loaded reading={reading}>
      {({ text, isCut, state, size: bytes }) =>
        text === "" ? (
          <Empty title={WHEN_EMPTY[state]} />
        ) : (
          <>
            {isCut && <p className="quiet small">This is the end of {size(bytes / 2 ** 20)}.</p>}
            <Following text={text} />
          </>
        )
      }
    </Loaded>
  );
}

export function Output({ job }: { job: Job }): ReactNode {
  const [stream, setStream] = useState<Stream>("stdout");
  const options = [
    ["stdout", "Standard output"],
    ["stderr", "Standard error"],
  ] as const;
  return (
    <Panel title="Output" aside={<Choices label="Stream" options={options} value={stream} onChange={setStream} />}>
      <StreamText key={`${stream} ${job.startedAt}`} job={job} stream={stream} />
    </Panel>
  );
}
