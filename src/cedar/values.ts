import { UserError } from "../base/errors.ts";
import {
  type AdRecord,
  decodeBytes,
  encodeBytes,
  exprField,
  type Field,
  fromField,
  printExpr,
} from "../languages/classad/index.ts";

const INTEGER_BYTES = 8;
/** An ad is parsed in one go, while the daemon does nothing else. */
const MAX_ATTRIBUTES = 16_384;
/** Stands for a null pointer where a string is due. */
const NO_STRING = 0xad;
/** Comes before an attribute that its sender takes for a secret. */
const SECRET_MARK = "ZKM";

/** What a client sent is not the protocol. It costs the client its connection. */
export function malformed(what: string): UserError {
  return new UserError({ code: "malformed-message", problem: `malformed message: ${what}` });
}

/** The values in one message. Once a connection is encrypted, each string comes after its length. */
export class Incoming {
  private at = 0;

  constructor(
    private readonly bytes: Buffer,
    private readonly hasLengths: boolean,
  ) {}

  get size(): number {
    return this.bytes.length;
  }

  integer(): number {
    return Number(this.take(INTEGER_BYTES).readBigInt64BE());
  }

  /** A fraction of 31 bits and a power of two. Clients send single precision, so further digits are noise. */
  real(): number {
    return Number(((this.integer() / (2 ** 31 - 1)) * 2 ** this.integer()).toPrecision(7));
  }

  byte(): number {
    return this.take(1).readUInt8();
  }

  string(): string {
    const length = this.hasLengths ? this.integer() : this.bytes.indexOf(0, this.at) + 1 - this.at;
    if (length < 1) throw malformed("a string has no end");
    const bytes = this.take(length);
    return bytes[0] === NO_STRING ? "" : decodeBytes(bytes.subarray(0, length - 1));
  }

  /** Throws a `UserError` that names the attribute if one is no expression. */
  ad(): AdRecord {
    const fields: [string, Field][] = [];
    const count = this.integer();
    if (count > MAX_ATTRIBUTES) throw malformed(`an ad has over ${MAX_ATTRIBUTES} attributes`);
    while (fields.length < count) {
      const first = this.string();
      const line = first === SECRET_MARK ? this.string() : first;
      const equals = line.indexOf("=");
      if (equals < 0) throw malformed("an attribute has no value");
      const name = line.slice(0, equals).trim();
      fields.push([name, fieldOf(name, line.slice(equals + 1))]);
    }
    const MyType = this.string();
    this.string();
    return Object.fromEntries(MyType && !MyType.startsWith("(") ? [["MyType", MyType], ...fields] : fields);
  }

  /** Bytes that follow their number. */
  block(): Buffer {
    return this.take(Math.max(0, this.integer()));
  }

  rest(): Buffer {
    return this.take(this.bytes.length - this.at);
  }

  private take(length: number): Buffer {
    if (length > this.bytes.length - this.at) throw malformed("it ends too soon");
    this.at += length;
    return this.bytes.subarray(this.at - length, this.at);
  }
}

export function fieldOf(name: string, text: string): Field {
  try {
    return exprField(text);
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    throw new UserError({ ...error.complaint, problem: `${name.slice(0, 80)}: ${error.complaint.problem}` });
  }
}

/** A number is an integer, and bytes follow their number. */
export type WireValue = number | string | Buffer | AdRecord;

export function encode(values: readonly WireValue[], hasLengths: boolean): Buffer {
  const pieces: Buffer[] = [];
  const put = (value: WireValue): void => {
    if (typeof value === "number") {
      const bytes = Buffer.allocUnsafe(INTEGER_BYTES);
      bytes.writeBigInt64BE(BigInt(value));
      pieces.push(bytes);
    } else if (typeof value === "string") {
      // A NUL would end the string early, and what follows would pass for further values.
      const bytes = encodeBytes(`${value.replaceAll("\0", "\uFFFD")}\0`);
      if (hasLengths) put(bytes.length);
      pieces.push(bytes);
    } else if (Buffer.isBuffer(value)) {
      put(value.length);
      pieces.push(value);
    } else {
      const lines = Object.entries(value).map(([name, field]) => `${name} = ${textOf(field)}`);
      for (const part of [lines.length, ...lines, "", ""]) put(part);
    }
  };
  for (const value of values) put(value);
  return Buffer.concat(pieces);
}

/** In the old syntax, which both the wire and Kuntur's constraints use. */
export function textOf(field: Field): string {
  return printExpr(fromField(field));
}
