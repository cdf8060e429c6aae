import { closeSync, openSync, readSync } from "node:fs";
import { systemPath } from "../../languages/classad/index.ts";

const REMEMBERED_BYTES = 256;

/** A file that a job writes, shown as it grows. A job that runs again writes it anew, and it is then shown anew. */
export class FollowedFile {
  private readonly descriptor: number;
  private offset = 0;
  /** The last of what has been shown. */
  private ending = Buffer.alloc(0);

  constructor(
    path: string,
    private readonly show: (bytes: Uint8Array) => void,
  ) {
    this.descriptor = openSync(systemPath(path), "w+");
  }

  showMore(): void {
    if (!this.read(this.offset - this.ending.length, this.ending.length).equals(this.ending))
      [this.offset, this.ending] = [0, Buffer.alloc(0)];
    for (let piece = this.read(this.offset); piece.length > 0; piece = this.read(this.offset)) {
      this.show(piece);
      this.offset += piece.length;
      this.ending = piece.subarray(-REMEMBERED_BYTES);
    }
  }

  close(): void {
    closeSync(this.descriptor);
  }

  private read(position: number, length = 2 ** 16): Buffer<ArrayBuffer> {
    const buffer = Buffer.allocUnsafe(length);
    return buffer.subarray(0, readSync(this.descriptor, buffer, 0, length, position));
  }
}
