// What an access point answers when it is queried like a collector: its own ad, its submitters' and its claimed slots'.
import { ClassAd } from "../languages/classad/index.ts";
import { pagesOf } from "../protocol/pages.ts";
import type { QueueRequest, RequestOf } from "../protocol/requests.ts";
import { constraintOf, limitOf, projectionOf } from "./query-ad.ts";
import type { Handler, Service } from "./service.ts";

export const OWN_ADS: Service<QueueRequest> = {
  QUERY_SCHEDD_ADS: querying("Scheduler"),
  QUERY_SUBMITTOR_ADS: querying("Submitter"),
  QUERY_STARTD_ADS: querying("Machine"),
};

function querying(type: RequestOf<"queryOwnAds">["type"]): Handler<QueueRequest> {
  return {
    level: "READ",
    async serve({ channel, handler, opening }) {
      const query = ClassAd.fromRecord((await opening()).ad());
      const asked = constraintOf(query);
      // Without a constraint, `Schedd.get_claims` sends Python's word for none.
      const constraint = asked === "None" ? undefined : asked;
      const request = { kind: "queryOwnAds", type, constraint, projection: projectionOf(query) } as const;
      for await (const { rows } of pagesOf((paging) => handler.call({ ...request, ...paging }), limitOf(query)))
        await channel.sendPart(rows.flatMap((ad) => [1, ad]));
      await channel.send(0);
    },
  };
}
