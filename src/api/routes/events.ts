import { type EventQuery, eventHeaders, eventQuery, poolEvent, type Topic } from "../../protocol/http/events.ts";
import type { PoolEvent } from "../../protocol/http/index.ts";
import type { Routes } from "../api.ts";
import { callerOf } from "../callers.ts";
import { EventStream } from "../event-stream.ts";
import { limitStream } from "../request-limits.ts";

export const eventRoutes: Routes = (app, { manager }) => {
  const stream = { description: "Server-sent events", content: { "text/event-stream": { schema: poolEvent } } };
  app.get(
    "/events",
    {
      exposeHeadRoute: false,
      schema: {
        operationId: "followEvents",
        summary: "Follow what happens to jobs, machines and orders",
        querystring: eventQuery,
        headers: eventHeaders,
        response: { 200: stream },
      },
    },
    (request, reply) => {
      limitStream(callerOf(request).handler.name, request, reply);
      const { machine, ...query } = request.query;
      const filter = filterFor({ ...query, machine: machine && manager.parts.machines.find(machine).name });
      for (const [name, value] of Object.entries(reply.hijack().getHeaders())) reply.raw.setHeader(name, value ?? "");
      new EventStream(manager, callerOf(request), filter, reply.raw).start(request.headers["last-event-id"]);
    },
  );
};

function filterFor({ topics, jobs, owner, machine }: EventQuery): (event: PoolEvent) => boolean {
  const wants = (topic: Topic): boolean => topics?.includes(topic) ?? true;
  const named = new Set(jobs);
  const clusters = new Set(jobs?.map((id) => Number.parseInt(id, 10)));
  const isOwned = (given: string): boolean => wants("jobs") && (owner ?? given) === given;
  return (event) => {
    switch (event.type) {
      case "submitted":
        return isOwned(event.owner) && (!jobs || clusters.has(event.cluster));
      case "job":
      case "archived":
        return isOwned(event.job.owner) && (!jobs || named.has(event.job.id) || named.has(String(event.job.cluster)));
      case "machine":
        return wants("machines") && (machine ?? event.machine) === event.machine;
      case "order":
        return wants("orders") && (machine ?? event.order.machine) === event.order.machine;
      case "ready":
      case "reset":
      case "ended":
        return true;
    }
  };
}
