import type { Socket } from "node:net";
import { messageOf, UserError } from "../base/errors.ts";
import { distFile } from "./paths.ts";

export interface Account {
  readonly name: string;
  readonly uid: number;
  readonly gid: number;
  readonly home: string;
}

/** What native/system.c exports. */
interface Addon {
  peerUid(fd: number): number;
  connect(path: string): number;
  poll(fd: number, events: number, timeoutMs: number): number;
  account(nameOrUid: string | number): Account | undefined;
  groups(account: Account): number[];
  tryLock(fd: number): boolean;
  copyAcl(from: Uint8Array, to: Uint8Array): boolean;
  sendOutputTo(fd: number): void;
  becomeSubreaper(): void;
  dieWithParent(): void;
  reapOrphans(spared: readonly number[]): void;
}

const [POLLIN, POLLOUT] = [1, 4];

const loaded: { exports?: Addon } = {};

function addon(): Addon {
  if (loaded.exports) return loaded.exports;
  const path = distFile("system.node");
  try {
    const module = { exports: Object.create(null) };
    process.dlopen(module, path);
    loaded.exports = module.exports;
    return module.exports;
  } catch (error) {
    throw new UserError({
      code: "addon-unusable",
      problem: `cannot load ${path}: ${messageOf(error)}`,
      cure: "build Kuntur on this kind of machine with `npm run build`",
    });
  }
}

/** The kernel's word on who is at the other end of a connected Unix socket. Throws for any other socket. */
export function peerUid(socket: Socket): number {
  const handle: unknown = Reflect.get(socket, "_handle");
  const fd = typeof handle === "object" && handle !== null && "fd" in handle ? handle.fd : undefined;
  if (typeof fd !== "number") throw new Error("the socket is closed");
  return peerUidOf(fd);
}

export function peerUidOf(fd: number): number {
  return addon().peerUid(fd);
}

/** Connects to an abstract Unix socket. Gives a descriptor that does not block, or the name of the error. */
export function connectTo(path: string): number | string {
  const outcome = addon().connect(path);
  return outcome >= 0 ? outcome : process.getBuiltinModule("node:util").getSystemErrorName(outcome);
}

/** Blocks until there is something to read, which may be the end or an error, or room to write if that is wanted. */
export function awaitDescriptor(fd: number, wantsRoom: boolean, mostMs: number): "readable" | "writable" | undefined {
  const events = addon().poll(fd, wantsRoom ? POLLIN | POLLOUT : POLLIN, mostMs);
  if (events === 0) return undefined;
  return events === POLLOUT ? "writable" : "readable";
}

export function accountById(uid: number): Account | undefined {
  return addon().account(uid);
}

export function accountByName(name: string): Account | undefined {
  return addon().account(name);
}

/** The ids of every group that an account is in, its own included. */
export function groupsOf(account: Account): number[] {
  return addon().groups(account);
}

/** Root's group opens too much to be handed to a job, even if its owner is in it. */
export function unprivilegedGroupsOf(account: Account): number[] {
  return groupsOf(account).filter((gid) => gid !== 0);
}

/** Has the kernel kill this process when its parent goes. Changing identity afterwards undoes that. */
export function dieWithParent(): void {
  addon().dieWithParent();
}

/** Takes an exclusive `flock`, which lasts until the file is closed, or says that another has it. */
export function tryLock(fd: number): boolean {
  return addon().tryLock(fd);
}

/** Gives `to` the access control list of `from`, or none if that has none. False if it cannot. It may change the mode. */
export function copyAcl(from: Uint8Array, to: Uint8Array): boolean {
  return addon().copyAcl(from, to);
}

/** Makes an open file this process's standard output and error. */
export function sendOutputTo(fd: number): void {
  addon().sendOutputTo(fd);
}

/** Makes this process the parent of every descendant whose own parent dies. */
export function becomeSubreaper(): void {
  addon().becomeSubreaper();
}

/** Collects the children that have exited, except those listed: Node must collect the ones that it started. */
export function reapOrphans(spared: readonly number[]): void {
  addon().reapOrphans(spared);
}
