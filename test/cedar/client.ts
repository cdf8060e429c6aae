import { createECDH, hkdfSync } from "node:crypto";
import { once } from "node:events";
import { chownSync, mkdirSync, readFileSync, rmdirSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { Channel } from "../../src/cedar/channel.ts";
import { numbersOf } from "../../src/cedar/command-names.ts";
import { networkAddressOf } from "../../src/protocol/addresses.ts";
import { Limit, USER } from "../../src/protocol/limits.ts";

export const numberOf = (name) => numbersOf([name])[0];

/** Where a pool's daemons have said that they listen. */
export function addressesOf({ home }) {
  const read = (file) => networkAddressOf(readFileSync(join(home, "state", file), "utf8").split("\n")[0]);
  return { collector: read("log/.collector_address"), schedd: read("spool/.schedd_address") };
}

export async function openChannel(address) {
  const socket = connect(address);
  await once(socket, "connect");
  return Object.assign(new Channel(socket, new Limit(`test ${Math.random()}`, USER)), { raw: socket });
}

/** Does what HTCondor's clients do before a command. The folder is made for `uid`, or by `makeFolder`. */
export async function startCommand(address, command, { uid, offer = {}, makeFolder = folderOf(uid) } = {}) {
  const channel = await openChannel(address);
  const exchange = createECDH("prime256v1");
  const wishes = { Authentication: "OPTIONAL", AuthMethods: "FS", Encryption: "OPTIONAL", CryptoMethods: "AES" };
  const ours = { Command: numberOf(command), ECDHPublicKey: exchange.generateKeys("base64"), ...wishes, ...offer };
  await channel.send(numberOf("DC_AUTHENTICATE"), ours);
  const terms = (await channel.receive()).ad();
  if (terms.Authentication === "YES") await authenticate(channel, terms.AuthMethods, makeFolder);
  const secret = terms.Encryption === "YES" && exchange.computeSecret(terms.ECDHPublicKey, "base64");
  const key = secret && Buffer.from(hkdfSync("sha256", secret, "htcondor", "keygen", 32));
  if (key) channel.encrypt(key);
  const { ReturnCode, User } = (await channel.receive()).ad();
  if (ReturnCode !== "AUTHORIZED") throw new Error(ReturnCode);
  return Object.assign(channel, { user: User });
}

function folderOf(uid) {
  return (path) => {
    mkdirSync(path, 0o700);
    if (uid !== undefined) chownSync(path, uid, uid);
    return () => rmdirSync(path);
  };
}

async function authenticate(channel, method, makeFolder) {
  await channel.send(method === "FS" ? 4 : 128);
  await channel.receive();
  const message = await channel.receive();
  if (method === "FS") {
    const remove = makeFolder(message.string());
    await channel.send(0);
    const result = (await channel.receive()).integer();
    remove();
    if (result !== 0) throw new Error("FS failed");
  }
  await channel.receive();
}

/** Makes a queue call. Gives its result, and the rest of its answer. */
export async function call(channel, name, ...values) {
  await channel.send(numberOf(name), ...values);
  const rest = await channel.receive();
  return { result: rest.integer(), rest };
}

export async function adsFrom(channel, query) {
  await channel.send(query);
  const [answer, ads] = [await channel.receive(), []];
  while (answer.integer() === 1) ads.push(answer.ad());
  await channel.close();
  return ads;
}
