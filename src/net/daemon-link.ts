import { Socket } from "node:net";
import { type NodeProcess, PARENT_DESCRIPTOR } from "../os/daemon/process.ts";
import { ownAccount } from "../os/pool-account.ts";
import { SocketLink } from "./socket-link.ts";

export function linkToChild<Out>({ socket }: NodeProcess): SocketLink<Out> {
  return linkOver(socket ?? new Socket().destroy());
}

export function linkToParent<Out>(): SocketLink<Out> {
  return linkOver(new Socket({ fd: PARENT_DESCRIPTOR }));
}

function linkOver<Out>(socket: Socket): SocketLink<Out> {
  const { name, uid } = ownAccount();
  return new SocketLink(socket, { account: name, uid });
}
