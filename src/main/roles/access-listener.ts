import { readFileSync } from "node:fs";
import type { AccessPoint } from "../../access/access-point.ts";
import { Turns } from "../../base/collections.ts";
import { attempt, messageOf, UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import type { Config } from "../../languages/config/index.ts";
import { dialLocally } from "../../net/local-socket.ts";
import type { CallerLink } from "../../net/transfer-channel.ts";
import { readSupervisorAddress } from "../../os/daemon/address.ts";
import { writeAddressFile, writeAdFile } from "../../os/daemon/address-files.ts";
import { isPersonalPool, isPoolAccount } from "../../os/pool-account.ts";
import type { Account } from "../../os/system.ts";
import { accessPointNameOf, type NetworkAddress, networkAddressOf, sinfulOf } from "../../protocol/addresses.ts";
import { exchange, greet, PROTOCOL_VERSION } from "../../protocol/link.ts";
import type { Principal } from "../../protocol/principal.ts";
import type { QueueRequest } from "../../protocol/requests.ts";
import type { DaemonAnswer, DaemonRequest, LocalRequest } from "../../protocol/supervisor-messages.ts";
import { expandFactoryAs } from "./drafter-process.ts";
import { Listener } from "./listener.ts";

const PORT_KNOB = "KUNTUR_ACCESS_PORT";
const USUAL_PORT = 9619;

/** Opens an access point's port, and writes the files in which HTCondor's clients look for it. */
export async function openAccessListener(
  config: () => Config,
  log: Log,
  accessPoint: () => AccessPoint,
  accept: (link: CallerLink) => void,
  accountOf: (owner: string) => Account,
): Promise<Pick<Listener<QueueRequest>, "present"> & { readonly address: NetworkAddress }> {
  const factories = new Turns(1);
  let announced = "";
  const listener = new Listener<QueueRequest>({
    config,
    log,
    accept,
    handlerFor: (requester) => accessPoint().handlerFor(requester),
    identify: (proof, binding) => accessPoint().holderOf(proof, binding),
    loadService: async () => ({
      ...(await import("../../cedar/schedd.ts")).schedd(
        (factory) => factories.take(factory.account, () => expandFactoryAs(accountOf(factory.account), factory)),
        config,
        (caller, request) => askSupervisor(config(), caller, request),
      ),
      ...(await import("../../cedar/dagman.ts")).dagman(() => announced),
    }),
  });
  if (isPersonalPool(config())) {
    const { PersonalPort } = await import("./personal-port.ts");
    const port = new PersonalPort(config(), listener.port, "access", (address) => {
      announced = announce(config(), address, log);
    });
    await port.open();
    return {
      get address() {
        return port.address;
      },
      async present(credentials) {
        await listener.present(credentials);
        await port
          .widen()
          .catch((error: unknown) => log.error({ problem: messageOf(error) }, "other machines cannot transfer files"));
      },
    };
  }
  const isChosen = config().get(PORT_KNOB) !== undefined;
  const listening = listener.port.listen(isChosen ? config().integer(PORT_KNOB) : USUAL_PORT, PORT_KNOB);
  // A program that uses HTCondor's bindings keeps the address that it found first.
  const elsewhere = (): Promise<void> =>
    listener.port.listen(lastPortOf(config()), PORT_KNOB).catch(() => listener.port.listen(0, PORT_KNOB));
  await (isChosen ? listening : listening.catch(elsewhere));

  const address = {
    host: config().get("TCP_FORWARDING_HOST") ?? config().string("IP_ADDRESS"),
    port: listener.port.number ?? 0,
  };
  announced = announce(config(), address, log);
  return { address, present: (credentials) => listener.present(credentials) };
}

function lastPortOf(config: Config): number {
  const [address] = attempt(() => readFileSync(config.string("SCHEDD_ADDRESS_FILE"), "utf8"))?.match(/^<.*>/) ?? [];
  return address ? networkAddressOf(address).port : 0;
}

async function askSupervisor(config: Config, onBehalfOf: Principal, request: DaemonRequest): Promise<DaemonAnswer> {
  const link = await dialLocally(readSupervisorAddress(config), (uid) => isPoolAccount(config, uid));
  try {
    await greet(link, { protocol: PROTOCOL_VERSION, role: "client" });
    const asked: LocalRequest = { kind: "relay", host: config.string("FULL_HOSTNAME"), request, onBehalfOf };
    const { answer, complaint } = await exchange(link, { id: 1, request: asked });
    if (complaint) throw new UserError(complaint);
    return answer as DaemonAnswer;
  } finally {
    link.close();
  }
}

/** Returns the address as those files have it. */
function announce(config: Config, address: NetworkAddress, log: Log): string {
  const Machine = config.string("FULL_HOSTNAME");
  const MyAddress = sinfulOf(address, Machine);
  for (const knob of ["SCHEDD_ADDRESS_FILE", "CREDD_ADDRESS_FILE"]) writeAddressFile(config, knob, MyAddress, log);
  const ad = { MyType: "Scheduler", Name: accessPointNameOf(config), Machine, MyAddress, CredDIpAddr: MyAddress };
  writeAdFile(config, "SCHEDD_DAEMON_AD_FILE", ad, log);
  return MyAddress;
}
