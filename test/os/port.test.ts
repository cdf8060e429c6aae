import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { connect } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { silentLog } from "../../src/base/log.ts";
import { configFromText } from "../../src/languages/config/index.ts";
import { Port } from "../../src/net/port.ts";

test("a caller of TLS that gave up in the backlog costs no handshake", async () => {
  const openings = [];
  const tls = (socket) => {
    openings.push(String(socket.read()));
    socket.destroy();
  };
  const config = configFromText("BIND_ALL_INTERFACES = false\nIP_ADDRESS = 127.0.0.1");
  const port = new Port(config, silentLog, { tls, cedar: tls });
  await port.listen(0, "a test");
  onTestFinished(() => port.server.close());

  // This process accepts nobody while the other one comes and goes.
  const giveUp = `net.connect(${port.number}, "127.0.0.1").end("\\x16gone", () => process.exit())`;
  execFileSync(process.execPath, ["-e", giveUp]);
  const patient = connect(port.number, "127.0.0.1").resume();
  patient.write("\x16here");
  await once(patient, "close");
  expect(openings).toEqual(["\x16here"]);
});

test("with ENABLE_IPV6 off, a port on all interfaces is closed to IPv6", async () => {
  const port = new Port(configFromText("BIND_ALL_INTERFACES = true\nENABLE_IPV6 = false"), silentLog, {});
  await port.listen(0, "a test");
  onTestFinished(() => port.server.close());
  expect(port.server.address()).toMatchObject({ family: "IPv4" });
});
