import { expect, test } from "vitest";
import { eventParser } from "../../src/base/server-sent-events.ts";

test("events are the same wherever the stream is cut into pieces", () => {
  const stream = 'id: a-1\nevent: job\ndata: {"note":"id: 2\u2028"}\n\n: heartbeat\n\nid:a-2\n\ndata: unfinished\n';
  const events = [{ id: "a-1", event: "job", data: '{"note":"id: 2\u2028"}' }, {}, { id: "a-2" }];
  for (let cut = 0; cut <= stream.length; cut++)
    expect([stream.slice(0, cut), stream.slice(cut)].flatMap(eventParser())).toEqual(events);
});
