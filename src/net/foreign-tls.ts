// A manager that has lost its store, or made a new one, lacks the pool's key. If it only hung up, other machines would
// take it for one that is restarting. It shows them a throw-away certificate, and they say at once that it is not theirs.
import type { Socket } from "node:net";
import { createServer, type Server } from "node:tls";
import { MANAGER_SUBJECT } from "../protocol/addresses.ts";
import { UNAUTHENTICATED } from "../protocol/limits.ts";
import { certify, createAuthority } from "./certificates.ts";

let server: Promise<Server> | undefined;

async function makeServer(): Promise<Server> {
  const { key, certificate } = await certify(await createAuthority(), MANAGER_SUBJECT);
  return createServer({ key, cert: certificate }, (socket) => socket.on("error", () => {}).end());
}

/** Resolves when the caller has gone. Nothing that it sends is acted on. */
export async function showForeignCertificate(socket: Socket): Promise<void> {
  server ??= makeServer();
  const ready = await server;
  if (socket.destroyed) return;
  const timer = setTimeout(() => socket.destroy(), UNAUTHENTICATED.timeoutMs);
  const closed = new Promise((resolve) => socket.once("close", resolve));
  ready.emit("connection", socket);
  await closed;
  clearTimeout(timer);
}
