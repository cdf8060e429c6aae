import { defineCommand } from "../../client/command.ts";
import { targetOptions } from "../daemons/options.ts";
import { sendOrder } from "../daemons/send.ts";

export const command = defineCommand({
  summary: "Start daemons that condor_off has stopped",
  operands: "[HOST]...",
  details: "It returns when they are up, or says why one cannot start. The machine's condor_master must be running.",
  options: targetOptions,
  run: (args) =>
    sendOrder(args, (daemon) =>
      daemon === undefined || daemon === "master"
        ? { title: "Spawn-All-Daemons", request: { kind: "on" } }
        : { title: "Spawn-Daemon", request: { kind: "on", daemon } },
    ),
});
