import { ClassAd, parseExpr } from "../../languages/classad/index.ts";
import { listQuery, pageOf } from "../../protocol/http/common.ts";
import { user } from "../../protocol/http/pool.ts";
import { usageQuery, usageReport } from "../../protocol/http/usage.ts";
import type { Routes } from "../api.ts";
import { attributesOf, finiteIn, namesIn } from "../attributes.ts";
import { callerOf } from "../callers.ts";
import { fillPage } from "../paging.ts";

export const userRoutes: Routes = (app, { manager }) => {
  app.get(
    "/usage",
    {
      schema: {
        operationId: "getUsage",
        summary: "Core-, GPU- and memory-hours, efficiency and lost work in a period",
        querystring: usageQuery,
        response: { 200: usageReport },
      },
    },
    (request) => {
      const { by, from, until } = request.query;
      const [fromMs, untilMs] = [from, until].map((time) => (time ? Math.max(0, Date.parse(time)) : undefined));
      return callerOf(request).handler.call({ kind: "queryUsage", by, fromMs, untilMs });
    },
  );

  app.get(
    "/users",
    {
      schema: {
        operationId: "listUsers",
        summary: "Each submitter's priority and usage",
        querystring: listQuery,
        response: { 200: pageOf(user) },
      },
    },
    (request) => {
      const { constraint: given = "true", attributes } = request.query;
      parseExpr(given);
      const constraint = `!IsAccountingGroup && (${given}\n)`;
      return fillPage(
        manager.context.clock,
        request.query,
        (paging) => callerOf(request).handler.call({ kind: "queryAds", type: "Accounting", constraint, ...paging }),
        (record) => {
          const ad = ClassAd.fromRecord(record);
          const amount = (name: string): number => finiteIn(ad, name) ?? 0;
          return {
            name: ad.string("Name") ?? "",
            negotiator: ad.string("NegotiatorName") ?? "",
            group: ad.string("AccountingGroup") ?? "",
            priority: amount("Priority"),
            priorityFactor: amount("PriorityFactor"),
            runningJobs: amount("ResourcesUsed"),
            usage: amount("WeightedResourcesUsed"),
            usageSeconds: amount("WeightedAccumulatedUsage"),
            attributes: attributesOf(ad, namesIn(attributes), manager.context.env),
          };
        },
      );
    },
  );
};
