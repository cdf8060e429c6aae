import { UserError } from "../base/errors.ts";
import { exchange, greet, MANAGER_AWAY, PROTOCOL_VERSION } from "../protocol/link.ts";
import type { AnswerTo, Request } from "../protocol/requests.ts";
import type { Network, Node } from "./network.ts";
import { delay } from "./virtual-clock.ts";

const RETRY_MS = 200;

/** Makes a call as a command would, but with endless patience. */
export async function callPatiently<Sent extends Request>(
  network: Network,
  from: Node,
  to: string,
  request: Sent,
): Promise<AnswerTo<Sent>> {
  for (;;) {
    try {
      const link = await network.dial(from, to);
      await greet(link, { protocol: PROTOCOL_VERSION, role: "client" });
      const { answer, complaint } = await exchange(link, { id: 1, request });
      link.close();
      if (!complaint) return answer as AnswerTo<Sent>;
      throw new UserError(complaint);
    } catch (error) {
      if (error instanceof UserError && error.code !== MANAGER_AWAY) throw error;
      await delay(from.clock, RETRY_MS);
    }
  }
}
