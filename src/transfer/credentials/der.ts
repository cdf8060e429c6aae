// Just enough of DER to find the parts of a certificate that Node.js does not show.

export interface Element {
  readonly tag: number;
  readonly contents: Buffer;
  /** With its tag and length, as it is signed. */
  readonly whole: Buffer;
}

/** The elements that follow each other in the bytes. Throws a `RangeError` if they are cut short. */
function elementsIn(bytes: Buffer): Element[] {
  const elements: Element[] = [];
  for (let at = 0; at < bytes.length; ) {
    const first = bytes.readUInt8(at + 1);
    const lengthBytes = first < 0x80 ? 0 : first - 0x80;
    const start = at + 2 + lengthBytes;
    const end = start + (first < 0x80 ? first : bytes.readUIntBE(at + 2, lengthBytes));
    if (end > bytes.length) throw new RangeError("an element is cut short");
    elements.push({ tag: bytes.readUInt8(at), contents: bytes.subarray(start, end), whole: bytes.subarray(at, end) });
    at = end;
  }
  return elements;
}

export function parseDer(bytes: Buffer): Element {
  return partOf({ tag: 0, contents: bytes, whole: bytes }, 0);
}

export function partsOf({ contents }: Element): Element[] {
  return elementsIn(contents);
}

/** Goes down by one index at each level. A negative one counts from the end. */
export function partOf(element: Element, ...path: readonly number[]): Element {
  return path.reduce((outer, index) => {
    const inner = partsOf(outer).at(index);
    if (!inner) throw new RangeError("an element is missing");
    return inner;
  }, element);
}

/** In a list of extensions or attributes, the value of the one whose identifier has these bytes. */
export function valueIn(list: Element, identifierHex: string): Element | undefined {
  const entry = partsOf(list).find((candidate) => partOf(candidate, 0).contents.toString("hex") === identifierHex);
  return entry && partOf(entry, -1);
}
