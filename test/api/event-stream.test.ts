import { once } from "node:events";
import { createServer, get } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { EventStream } from "../../src/api/routes/events.ts";
import { Feed } from "../../src/manager/feed.ts";
import { systemClock } from "../../src/os/system.ts";
import { until } from "../support/pool.ts";

test("a reader that falls behind holds little memory, and is told what it has missed", async () => {
  const feed = new Feed(systemClock, { afterCommit: (effect) => effect() });
  const caller = { principal: { account: "ann" }, confirm() {}, handler: { require() {} } };
  const server = createServer((_request, response) =>
    new EventStream(
      { context: { settings: { names: [] }, feed, clock: systemClock }, parts: { accessPoints: { all: [] } } },
      caller,
      () => true,
      response,
    ).start(undefined),
  ).listen(0, "127.0.0.1");
  onTestFinished(() => server.close().closeAllConnections());
  await once(server, "listening");
  const asked = once(server, "request");
  const [reader] = await once(get(`http://127.0.0.1:${server.address().port}`), "response");
  const [, writer] = await asked;
  const cluster = { id: 1, owner: "x".repeat(4000) };
  const publish = (count) => {
    for (let proc = 0; proc < count; proc++) feed.submitted([{ cluster, proc }]);
  };

  publish(19_000);
  await until(() => writer.writableNeedDrain);
  publish(21_000);
  await new Promise((resolve) => systemClock.soon(resolve));
  expect(writer.writableLength).toBeLessThan(256 * 1024);
  let text = "";
  reader
    .setEncoding("utf8")
    .on("data", (more) => (text += more))
    .on("error", () => {});
  await until(() => text.includes("event: reset"));
});
