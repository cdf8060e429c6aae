import { Worker } from "node:worker_threads";
import type { AccessPoint } from "../../access/access-point.ts";
import { type Complaint, messageOf, UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { Turns } from "../../base/turns.ts";
import type { RunFactory } from "../../cedar/factory.ts";
import { writeAddressFile, writeAdFile } from "../../host/daemon/address-files.ts";
import { distFile } from "../../host/paths.ts";
import type { Account } from "../../host/system.ts";
import type { AdRecord } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { accessPointNameOf, type NetworkAddress, sinfulOf } from "../../protocol/addresses.ts";
import type { CallerLink } from "../../protocol/caller-link.ts";
import type { QueueRequest } from "../../protocol/requests.ts";
import { FrontDoor } from "./front-door.ts";

const PORT_KNOB = "KUNTUR_ACCESS_PORT";
const USUAL_PORT = 9619;
const FACTORY_LIMITS = { seconds: 60, mebibytes: 1024 };

/** Opens an access point's port, and writes the files in which HTCondor's clients look for it. */
export async function openAccessDoor(
  config: () => Config,
  log: Log,
  accessPoint: () => AccessPoint,
  accept: (link: CallerLink) => void,
  _accountOf?: (owner: string) => Account,
): Promise<Pick<FrontDoor<QueueRequest>, "present"> & { readonly address: NetworkAddress }> {
  const factories = new Turns(1);
  const door = new FrontDoor<QueueRequest>({
    config,
    log,
    accept,
    deskFor: (visitor) => accessPoint().deskFor(visitor),
    loadService: async () =>
      (await import("../../cedar/schedd.ts")).schedd((factory) =>
        factories.take(factory.account, () => inThread(factory)),
      ),
  });
  const isChosen = config().get(PORT_KNOB) !== undefined;
  const listening = door.port.listen(isChosen ? config().integer(PORT_KNOB) : USUAL_PORT, PORT_KNOB);
  await (isChosen ? listening : listening.catch(() => door.port.listen(0, PORT_KNOB)));

  const address = {
    host: config().get("TCP_FORWARDING_HOST") ?? config().string("IP_ADDRESS"),
    port: door.port.number ?? 0,
  };
  const Machine = config().string("FULL_HOSTNAME");
  const MyAddress = sinfulOf(address, Machine);
  writeAddressFile(config(), "SCHEDD_ADDRESS_FILE", MyAddress, log);
  writeAdFile(
    config(),
    "SCHEDD_DAEMON_AD_FILE",
    { MyType: "Scheduler", Name: accessPointNameOf(config()), Machine, MyAddress },
    log,
  );
  return { address, present: (credentials) => door.present(credentials) };
}

const inThread: RunFactory = (factory) =>
  new Promise((resolve, reject) => {
    const { seconds, mebibytes } = FACTORY_LIMITS;
    const worker = new Worker(distFile("job-factory.cjs"), {
      workerData: factory,
      resourceLimits: { maxOldGenerationSizeMb: mebibytes },
    });
    const fail = (cause: string): void => {
      reject(
        new UserError({
          code: "bad-factory",
          problem: `the job factory failed: ${cause}`,
          cure: "submit fewer jobs at a time",
        }),
      );
      void worker.terminate();
    };
    const timer = setTimeout(fail, 1000 * seconds, `it took over ${seconds} s`);
    worker.on("error", (error) => fail(messageOf(error))).on("exit", () => clearTimeout(timer));
    worker.on("message", ({ jobs, complaint }: { jobs: AdRecord[]; complaint?: Complaint }) =>
      complaint ? reject(new UserError(complaint)) : resolve(jobs),
    );
  });
