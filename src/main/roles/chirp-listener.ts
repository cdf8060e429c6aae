import { once } from "node:events";
import { existsSync, openSync } from "node:fs";
import { type AddressInfo, createServer, type Server } from "node:net";
import { CHIRP_SOCKET } from "../../agent/linux/shim/records.ts";
import type { ChirpServices } from "../../agent/run/chirp.ts";
import { messageOf } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import type { Config } from "../../languages/config/index.ts";
import { isProtocolOff } from "../../net/port.ts";

/** Any account of the machine can connect, and must not use up the agent's descriptors. */
const MAX_CONNECTIONS = 512;

/** The loopback port at which all of an agent's jobs chirp. What answers them is loaded when the first one does. */
export class ChirpListener {
  readonly host: string;
  /** For new runs. */
  port: number | undefined;

  constructor(
    config: Config,
    private readonly log: Log,
    private readonly services: () => ChirpServices,
  ) {
    this.host = isProtocolOff(config, "ENABLE_IPV4") ? "::1" : "127.0.0.1";
  }

  /** Adopted jobs know only the ports of the agents before this one. */
  async open(isEnabled: boolean, earlierPorts: Iterable<number> = []): Promise<void> {
    for (const port of earlierPorts) await this.listen(port);
    if (isEnabled && this.port === undefined) await this.listen(0);
  }

  /** Shims pass on the connections of jobs that have no network. */
  openForShims(records: string): void {
    if (existsSync(`${records}/${CHIRP_SOCKET}`)) return;
    // A socket's path may have only 107 bytes. The descriptor stays open, since the server goes on using that name.
    this.newServer({ records })
      .listen(`/proc/self/fd/${openSync(records, "r")}/${CHIRP_SOCKET}`)
      .unref();
  }

  private newServer(place: object): Server {
    const server = createServer({ noDelay: true }, (socket) => {
      socket.on("error", () => {});
      void import("../../agent/run/chirp.ts").then(({ serveChirp }) => serveChirp(socket, this.services()));
    });
    server.maxConnections = MAX_CONNECTIONS;
    server.on("error", (error) => this.log.warn({ ...place, problem: messageOf(error) }, "jobs cannot chirp"));
    return server;
  }

  private async listen(port: number): Promise<void> {
    const server = this.newServer({ port });
    this.port = await once(server.listen(port, this.host).unref(), "listening").then(
      () => (server.address() as AddressInfo).port,
      () => this.port,
    );
  }
}
