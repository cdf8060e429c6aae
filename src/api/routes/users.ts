import { ClassAd, parseExpr } from "../../languages/classad/index.ts";
import { listQuery, pageOf } from "../../protocol/http/common.ts";
import { user } from "../../protocol/http/pool.ts";
import type { Routes } from "../api.ts";
import { attributesOf, finiteIn, namesIn } from "../attributes.ts";
import { callerOf } from "../callers.ts";
import { fillPage } from "../paging.ts";

export const userRoutes: Routes = (app, { manager }) => {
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
