import { UserError } from "../base/errors.ts";
import type { Greeting, GreetingReply, Welcome } from "./greeting.ts";
import type { Link } from "./link.ts";

/** Greets on a new link and leaves it paused. A refusal is a `UserError`; any other error is worth another try. */
export function greet(link: Link<Greeting>, greeting: Greeting): Promise<Welcome> {
  return new Promise((resolve, reject) => {
    link.send(greeting);
    link.listen({
      message(message) {
        link.pause();
        const reply = message as GreetingReply;
        if ("welcome" in reply) return resolve(reply.welcome);
        link.close();
        reject(new UserError(reply.complaint));
      },
      closed: (reason) => reject(new Error(reason)),
    });
  });
}
