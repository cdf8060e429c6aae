type Write = (fields: object, message: string) => void;

/** A daemon's log. Users' text goes in the fields, never in the message. */
export interface Log {
  readonly info: Write;
  readonly warn: Write;
  readonly error: Write;
}

export const silentLog: Log = { info() {}, warn() {}, error() {} };
