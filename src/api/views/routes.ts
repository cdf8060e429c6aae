import { z } from "zod";
import { machineMapView, poolView, span } from "../../protocol/http/views-pool.ts";
import { sharesView } from "../../protocol/http/views-shares.ts";
import type { Routes } from "../api.ts";
import { callerOf } from "../callers.ts";

export const viewRoutes: Routes = (app) => {
  app.get(
    "/views/pool",
    {
      schema: {
        summary: "Totals, their course over time, and what needs attention",
        querystring: z.strictObject({ span: span.default("hour") }),
        response: { 200: poolView },
      },
    },
    (request) => callerOf(request).desk.call({ kind: "viewPool", span: request.query.span }),
  );

  app.get(
    "/views/machines",
    { schema: { summary: "Every machine's cores by user and state", response: { 200: machineMapView } } },
    (request) => callerOf(request).desk.call({ kind: "viewMachines" }),
  );

  app.get(
    "/views/shares",
    { schema: { summary: "Usage against entitlement", response: { 200: sharesView } } },
    (request) => callerOf(request).desk.call({ kind: "viewShares" }),
  );
};
