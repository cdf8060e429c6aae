import { createCipheriv, createDecipheriv, createECDH, hkdfSync, randomBytes } from "node:crypto";
import { malformed } from "./values.ts";

const KEY_BYTES = 32;
const IV_BYTES = 16;
const TAG_BYTES = 16;

/** The most by which sealing lengthens a packet. */
export const MAX_OVERHEAD_BYTES = IV_BYTES + TAG_BYTES;

/** The server's half of the key exchange. Public keys are base64 of a raw point on P-256. */
export function agreeOnKey(theirs: string): { readonly ours: string; readonly key: Buffer } {
  const exchange = createECDH("prime256v1");
  const ours = exchange.generateKeys("base64");
  try {
    const secret = exchange.computeSecret(theirs, "base64");
    return { ours, key: Buffer.from(hkdfSync("sha256", secret, "htcondor", "keygen", KEY_BYTES)) };
  } catch {
    throw malformed("its ECDHPublicKey is no point on the curve");
  }
}

/** AES-GCM for the packets that go one way. The first brings the IV, and authenticates all that was sent in clear. */
export class Cipher {
  private iv: Buffer | undefined;
  private count = 0;

  constructor(
    private readonly key: Buffer,
    /** The digests of the clear bytes that the sender sent, and of those that it received. */
    private readonly history: Buffer,
  ) {}

  get overheadBytes(): number {
    return this.count === 0 ? MAX_OVERHEAD_BYTES : TAG_BYTES;
  }

  seal(header: Buffer, plain: Buffer): Buffer {
    const opening = this.iv ? [] : [randomBytes(IV_BYTES)];
    const [iv, extra] = this.next(header, opening[0]);
    const cipher = createCipheriv("aes-256-gcm", this.key, iv).setAAD(extra);
    return Buffer.concat([...opening, cipher.update(plain), cipher.final(), cipher.getAuthTag()]);
  }

  open(header: Buffer, sealed: Buffer): Buffer {
    if (sealed.length < this.overheadBytes) throw malformed("an encrypted packet is too short");
    const start = this.iv ? 0 : IV_BYTES;
    const [iv, extra] = this.next(header, sealed.subarray(0, start));
    const decipher = createDecipheriv("aes-256-gcm", this.key, iv, { authTagLength: TAG_BYTES }).setAAD(extra);
    const plain = decipher.setAuthTag(sealed.subarray(-TAG_BYTES)).update(sealed.subarray(start, -TAG_BYTES));
    try {
      decipher.final();
    } catch {
      throw malformed("a packet has been altered, or has another key");
    }
    return plain;
  }

  private next(header: Buffer, firstIv: Buffer = Buffer.alloc(0)): [iv: Buffer, extra: Buffer] {
    this.iv ??= Buffer.from(firstIv);
    const iv = Buffer.from(this.iv);
    iv.writeUInt32BE((iv.readUInt32BE() + this.count) >>> 0);
    return [iv, this.count++ === 0 ? Buffer.concat([this.history, header]) : header];
  }
}
