import { defineCommand, print } from "../../client/command.ts";
import { POOL_OPTIONS, Session } from "../../client/connection.ts";

export const command = defineCommand({
  summary: "Print the pool's CA certificate, which verifies the manager's HTTPS",
  details:
    "It is PEM, for `curl --cacert`, `NODE_EXTRA_CA_CERTS` or a browser. If the pool has no certificate authority yet, this creates one.",
  options: { json: { help: "Print it as JSON" }, pool: POOL_OPTIONS.pool },
  async run(args) {
    const manager = await new Session(args).pool();
    const answer = await manager.call({ kind: "authority" });
    print(`${args.has("json") ? JSON.stringify(answer, undefined, 2) : answer.certificate.trim()}\n`);
    return 0;
  },
});
