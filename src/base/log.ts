type Write = (fields: object, message: string) => void;

/** A daemon's log. Users' text goes in the fields, never in the message. */
export interface Log {
  readonly info: Write;
  readonly warn: Write;
  readonly error: Write;
  /** An `info` that comes with every job. Such lines may wait a moment, to share one write. */
  readonly routine?: Write;
  /** Absent unless a `*_DEBUG` knob asks for more, so that a line that is not wanted costs nothing. */
  readonly debug?: Write | undefined;
}

export const silentLog: Log = { info() {}, warn() {}, error() {} };
