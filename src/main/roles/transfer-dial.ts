import type { Routes } from "../../agent/routes.ts";
import type { Dial } from "../../agent/run/transfers.ts";
import { messageOf, UserError } from "../../base/errors.ts";
import { dialLocally } from "../../net/local-socket.ts";
import type { SocketLink } from "../../net/socket-link.ts";
import { SpareLinks } from "../../net/spare-links.ts";
import { TransferChannel } from "../../net/transfer-channel.ts";
import { accessPointAddress, accessPointSubject } from "../../protocol/addresses.ts";
import type { Route } from "../../protocol/agent-messages.ts";
import { greet } from "../../protocol/dialling.ts";
import { PROTOCOL_VERSION, RUN_SUPERSEDED } from "../../protocol/greeting.ts";

/** An agent's way to a run's files: the local socket of an access point on this machine, and otherwise TLS. */
export function transferDial(pool: string, routes: Routes, isTrusted: (uid: number) => boolean): Dial {
  const spares = new SpareLinks();
  const connect = async (accessPoint: string, { network }: Route): Promise<SocketLink<unknown>> => {
    try {
      return await dialLocally(accessPointAddress(pool, accessPoint), isTrusted);
    } catch (error) {
      if (!network) throw error;
      const { dialTls } = await import("../../net/tls-dial.ts");
      return dialTls({ ...network, subject: accessPointSubject(accessPoint) });
    }
  };
  return async (accessPoint, run, purpose) => {
    try {
      return await routes.take(accessPoint, async (route) => {
        const open = async (link: SocketLink<unknown>): Promise<TransferChannel> => {
          await greet(link, { protocol: PROTOCOL_VERSION, role: "transfer", run, purpose, ticket: route.ticket });
          return new TransferChannel(link.detach(), () => spares.keep(accessPoint, link));
        };
        const spare = spares.take(accessPoint);
        try {
          if (spare) return await open(spare);
        } catch (error) {
          // The other end may just have closed it, and this may be an evicted job's last try.
          if (error instanceof UserError) throw error;
        }
        return open(await connect(accessPoint, route));
      });
    } catch (error) {
      // The runner gives up on a UserError, and any other refusal may pass.
      throw error instanceof UserError && error.code === RUN_SUPERSEDED ? error : new Error(messageOf(error));
    }
  };
}
