import type { Log } from "../../base/log.ts";
import type { KeyAndCertificate } from "../../core/tokens.ts";
import type { TlsListener } from "../../host/network/tls-listener.ts";
import type { Config } from "../../languages/config/index.ts";
import type { NetworkAddress } from "../../protocol/addresses.ts";
import type { CallerLink } from "../../protocol/caller-link.ts";

const PORT_KNOB = "KUNTUR_ACCESS_PORT";
const USUAL_PORT = 9619;

/** An access point's listener for other machines. Each call gives it a new certificate, and says where it is. */
export function accessDoor(
  config: Config,
  log: Log,
  accept: (link: CallerLink) => void,
): (credentials: KeyAndCertificate) => Promise<NetworkAddress> {
  const chosenPort = config.get(PORT_KNOB) === undefined ? undefined : config.integer(PORT_KNOB);
  const host = config.get("TCP_FORWARDING_HOST") ?? config.string("IP_ADDRESS");
  let listener: TlsListener | undefined;
  return async (credentials) => {
    const { TlsListener } = await import("../../host/network/tls-listener.ts");
    const door = listener ?? new TlsListener(config, log, accept);
    listener = door;
    door.present(credentials);
    if (door.port === undefined) {
      const listening = door.listen(chosenPort ?? USUAL_PORT, PORT_KNOB);
      await (chosenPort === undefined ? listening.catch(() => door.listen(0, PORT_KNOB)) : listening);
    }
    return { host, port: door.port ?? 0 };
  };
}
