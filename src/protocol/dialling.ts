import { UserError } from "../base/errors.ts";
import {
  type Call,
  type Greeting,
  type GreetingReply,
  MANAGER_AWAY,
  type Reply,
  TOO_MANY_LINKS,
  type Welcome,
} from "./greeting.ts";
import type { Link } from "./link.ts";

/** Greets on a new link and leaves it paused. A refusal is a `UserError`; any other error is worth another try. */
export async function greet(link: Link<Greeting>, greeting: Greeting): Promise<Welcome> {
  const reply = (await sendAndWait(link, { ...greeting, proof: link.proof })) as GreetingReply;
  if ("welcome" in reply) return reply.welcome;
  link.close();
  throw reply.complaint.code === TOO_MANY_LINKS || reply.complaint.code === MANAGER_AWAY
    ? new Error(reply.complaint.problem)
    : new UserError(reply.complaint);
}

export function exchange<Request>(link: Link<Call<Request>>, call: Call<Request>): Promise<Reply> {
  return sendAndWait(link, call) as Promise<Reply>;
}

/** What comes back is taken on trust: the dialler has checked whose daemon it is talking to. */
function sendAndWait<Out>(link: Link<Out>, message: Out): Promise<unknown> {
  return new Promise((resolve, reject) => {
    link.send(message);
    link.listen({
      message(reply) {
        link.pause();
        resolve(reply);
      },
      closed: (reason) => reject(new Error(reason)),
    });
  });
}
