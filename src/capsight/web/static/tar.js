// A tar archive of [name, Blob] pairs.

const BLOCK = 512;
const encoder = new TextEncoder();

function header(name, size, kind) {
  const bytes = new Uint8Array(BLOCK);
  const put = (offset, text) => encoder.encodeInto(text, bytes.subarray(offset));
  const octal = (value, digits) => value.toString(8).padStart(digits, "0");
  put(0, name);
  put(100, "0000644");
  put(124, octal(size, 11));
  put(136, octal(Math.floor(Date.now() / 1000), 11));
  put(148, `        ${kind}`); // The checksum counts its own field as spaces.
  put(257, "ustar\u000000");
  put(148, `${octal(bytes.reduce((sum, byte) => sum + byte), 6)}\0`);
  return bytes;
}

function member(name, blob, kind) {
  return [header(name, blob.size, kind), blob, new Uint8Array((BLOCK - (blob.size % BLOCK)) % BLOCK)];
}

// A header holds 100 ASCII characters. Any other name goes before it, in a pax record.
function file(name, blob) {
  const short = name.replace(/[^ -~]/g, "_").slice(-100);
  if (short === name) return member(name, blob, "0");
  const record = ` path=${name}\n`;
  const rest = encoder.encode(record).length;
  const length = rest + String(rest + String(rest).length).length; // It counts its own digits.
  return [...member("pax", new Blob([length + record]), "x"), ...member(short, blob, "0")];
}

export function tar(entries) {
  const parts = entries.flatMap(([name, blob]) => file(name, blob));
  return new Blob([...parts, new Uint8Array(2 * BLOCK)], { type: "application/x-tar" });
}
