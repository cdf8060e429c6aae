import { getOrAdd } from "../base/maps.ts";
import { SocketLink } from "./socket-link.ts";

/** Well within the time and the number that a listener allows to callers who have not greeted. */
const LIFE_MS = 2000;
const MOST_PER_DESTINATION = 16;

interface Spare {
  readonly link: SocketLink<unknown>;
  readonly expiry: NodeJS.Timeout;
}

/** Connections whose transfers have ended, kept for a moment for the next. */
export class SpareLinks {
  private readonly byDestination = new Map<string, Spare[]>();

  take(destination: string): SocketLink<unknown> | undefined {
    const spare = this.byDestination.get(destination)?.pop();
    clearTimeout(spare?.expiry);
    return spare?.link;
  }

  /** `used` has been detached from its socket, which is free again. */
  keep(destination: string, used: SocketLink<unknown>): void {
    const link = new SocketLink(used.socket, used.peer, used.proof);
    const spares = getOrAdd(this.byDestination, destination, (): Spare[] => []);
    if (spares.length >= MOST_PER_DESTINATION) return link.close();
    const drop = (): void => {
      clearTimeout(spare.expiry);
      spares.splice(spares.indexOf(spare), 1);
      link.close();
    };
    const spare = { link, expiry: setTimeout(drop, LIFE_MS).unref() };
    spares.push(spare);
    link.listen({ message: drop, closed: drop });
  }
}
