// A new X.509 proxy for a spooled job. Any other job follows its owner's own file.
import { basename, dirname, resolve } from "node:path";
import { UserError } from "../base/errors.ts";
import type { QueueRequest } from "../protocol/requests.ts";
import { parseProxy } from "../transfer/credentials/proxy.ts";
import { Upload } from "../transfer/upload.ts";
import type { Channel } from "./channel.ts";
import { receiveProxy, receiveSmallFile } from "./file-transfer.ts";
import type { CommandContext, Handler, Service } from "./service.ts";

const MAX_PROXY_BYTES = 256 * 1024;

export const PROXIES: Service<QueueRequest> = {
  DELEGATE_GSI_CRED_SCHEDD: refreshing(receiveProxy),
  UPDATE_GSI_CRED: refreshing((channel) => receiveSmallFile(channel, MAX_PROXY_BYTES)),
};

function refreshing(receive: (channel: Channel) => Promise<Buffer>): Handler<QueueRequest> {
  return {
    level: "WRITE",
    async serve(context) {
      const message = await context.opening();
      const [cluster, proc] = [message.integer(), message.integer()];
      const proxy = await receive(context.channel);
      try {
        await replaceProxy(context, cluster, proc, proxy);
      } catch (error) {
        await context.channel.send(0);
        throw error;
      }
      await context.channel.send(1);
    },
  };
}

async function replaceProxy(
  { handler }: CommandContext<QueueRequest>,
  cluster: number,
  proc: number,
  proxy: Buffer,
): Promise<void> {
  if (parseProxy(proxy.toString(), "the new proxy").expiresAtMs <= Date.now())
    throw new UserError({ code: "bad-credential", problem: "the new proxy has expired" });
  const job = `${cluster}.${proc}`;
  const selection = { targets: [{ cluster, proc }], mine: true };
  const { rows } = await handler.call({ kind: "queryJobs", selection, projection: ["Iwd", "x509userproxy"] });
  const { Iwd, x509userproxy } = rows[0] ?? {};
  if (typeof Iwd !== "string" || typeof x509userproxy !== "string")
    throw new UserError({ code: "no-such-job", problem: `${handler.account} has no job ${job} that uses a proxy` });
  const path = resolve(Iwd, x509userproxy);
  const upload = new Upload(handler);
  try {
    if (dirname(path) !== resolve(await upload.begin(true), job)) {
      const cure = `write the new proxy to ${path}, and the job gets it`;
      throw new UserError({ code: "wrong-state", problem: `the proxy of job ${job} is not in the spool`, cure });
    }
    await upload.addFile(job, { name: basename(path), mode: 0o600, size: proxy.length }, [proxy]);
    await upload.flush();
  } finally {
    await upload.end();
  }
  // An edit of this attribute has the access point read the proxy, and put its names and its end in the ad.
  await handler.call({ kind: "editJobs", selection, set: { x509userproxy } });
}
