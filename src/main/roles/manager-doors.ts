import { messageOf, UserError } from "../../base/errors.ts";
import { writeAddressFile } from "../../host/daemon/address-files.ts";
import { listenLocally } from "../../host/local-socket.ts";
import { isPersonalPool, isPoolAccount } from "../../host/pool-account.ts";
import type { Config } from "../../languages/config/index.ts";
import type { Manager } from "../../manager/manager.ts";
import type { Network } from "../../manager/security/authority.ts";
import { managerAddress, networkAddressOf, ownManagerOf, sinfulOf } from "../../protocol/addresses.ts";
import type { PoolRequest } from "../../protocol/requests.ts";
import { FrontDoor } from "./front-door.ts";

/** Lets callers in. Only a manager that leads does this, so whoever answers is the one to talk to. */
export async function openManagerDoors(config: () => Config, manager: Manager): Promise<void> {
  if (!isPersonalPool(config())) await openPort(config, manager);
  const isTrusted = (uid: number): boolean => isPoolAccount(config(), uid);
  await listenLocally(managerAddress(ownManagerOf(config())), isTrusted, (link) => manager.accept(link));
}

async function openPort(config: () => Config, manager: Manager): Promise<void> {
  const { log } = manager.context;
  const { port } = networkAddressOf(ownManagerOf(config()));
  const door = new FrontDoor<PoolRequest>({
    config,
    log,
    accept: (link) => manager.accept(link),
    deskFor: (visitor) => manager.deskFor(visitor),
    loadService: async () => (await import("../../cedar/collector.ts")).COLLECTOR,
  });
  const listen = async (): Promise<void> => {
    if (door.port.number !== undefined) return;
    await door.port.listen(port, "COLLECTOR_HOST");
    const address = { host: config().string("IP_ADDRESS"), port: door.port.number ?? port };
    writeAddressFile(config(), "COLLECTOR_ADDRESS_FILE", sinfulOf(address, config().string("FULL_HOSTNAME")), log);
  };
  // A pool of one machine works without its port, as beside an HTCondor that still has it.
  await listen().catch((error: unknown) =>
    log.error({ problem: messageOf(error) }, "only Kuntur's commands on this machine can reach the manager"),
  );

  // The library for certificates is slow to load, and a pool of one machine never needs it.
  const certificates = (): Promise<Omit<Network, "listen">> => import("../../host/network/certificates.ts");
  await manager.parts.authority.openTo({
    createAuthority: async () => (await certificates()).createAuthority(),
    certify: async (authority, subject) => (await certificates()).certify(authority, subject),
    async listen(credentials) {
      if (port === 0) {
        const problem = "COLLECTOR_HOST has the port 0, at which no other machine can find the manager";
        throw new UserError({ code: "no-port", problem, cure: "give it a port, such as 9618, and run condor_restart" });
      }
      await listen();
      await door.present(credentials);
    },
  });
}
