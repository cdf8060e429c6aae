import { UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { listenLocally } from "../../host/local-socket.ts";
import { isPersonalPool, isPoolAccount } from "../../host/pool-account.ts";
import type { Config } from "../../languages/config/index.ts";
import type { Manager } from "../../manager/manager.ts";
import type { Network } from "../../manager/security/authority.ts";
import { managerAddress, networkAddressOf, ownManagerOf } from "../../protocol/addresses.ts";

/** Lets callers in. Only a manager that leads does this, so whoever answers is the one to talk to. */
export async function openManagerDoors(config: Config, manager: Manager): Promise<void> {
  if (!isPersonalPool(config)) await manager.parts.authority.openTo(networkOf(config, manager, manager.context.log));
  const isTrusted = (uid: number): boolean => isPoolAccount(config, uid);
  await listenLocally(managerAddress(ownManagerOf(config)), isTrusted, (link) => manager.accept(link));
}

/** The library for certificates is slow to load, and a pool of one machine never needs it. */
function networkOf(config: Config, manager: Manager, log: Log): Network {
  const certificates = (): Promise<Omit<Network, "listen">> => import("../../host/network/certificates.ts");
  return {
    createAuthority: async () => (await certificates()).createAuthority(),
    certify: async (authority, subject) => (await certificates()).certify(authority, subject),
    async listen(credentials) {
      const { port } = networkAddressOf(ownManagerOf(config));
      if (port === 0) {
        const problem = "COLLECTOR_HOST has the port 0, at which no other machine can find the manager";
        throw new UserError({ code: "no-port", problem, cure: "give it a port, such as 9618, and run condor_restart" });
      }
      const { TlsListener } = await import("../../host/network/tls-listener.ts");
      const listener = new TlsListener(config, log, (link) => manager.accept(link));
      listener.present(credentials);
      await listener.listen(port, "COLLECTOR_HOST");
    },
  };
}
