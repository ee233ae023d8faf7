// A tar archive of [name, Blob] pairs. Names are short and ASCII.

const BLOCK = 512;

function header(name, size) {
  const bytes = new Uint8Array(BLOCK);
  const put = (offset, text) => new TextEncoder().encodeInto(text, bytes.subarray(offset));
  const octal = (value, digits) => value.toString(8).padStart(digits, "0");
  put(0, name);
  put(100, "0000644");
  put(124, octal(size, 11));
  put(136, octal(Math.floor(Date.now() / 1000), 11));
  put(148, "        0"); // The checksum counts its own field as spaces. The 0 is "a plain file".
  put(257, "ustar\u000000");
  put(148, `${octal(bytes.reduce((sum, byte) => sum + byte), 6)}\0`);
  return bytes;
}

export function tar(entries) {
  const padding = (size) => new Uint8Array((BLOCK - (size % BLOCK)) % BLOCK);
  const parts = entries.flatMap(([name, blob]) => [header(name, blob.size), blob, padding(blob.size)]);
  return new Blob([...parts, new Uint8Array(2 * BLOCK)], { type: "application/x-tar" });
}
