// What the browser itself can tell of an image file.

const PREVIEW = 1280; // Pixels on the long side.
const SIGNATURES = [
  [/^\x89PNG/, ".png"], [/^GIF8/, ".gif"], [/^RIFF....WEBP/s, ".webp"], [/^(II[*+]\0|MM\0[*+])/, ".tif"],
  [/^....ftypavi/s, ".avif"], [/^....ftyp/s, ".heic"], [/^BM/, ".bmp"], [/^(\xff\x0a|....JXL )/s, ".jxl"],
  [/^(....jP|\xff\x4f)/s, ".jp2"], [/^P[1-6]\s/, ".pnm"],
];

export async function suffixOf(file) {
  const head = String.fromCharCode(...new Uint8Array(await file.slice(0, 12).arrayBuffer()));
  return SIGNATURES.find(([signature]) => signature.test(head))?.[1] ?? ".jpg";
}

// Tells files apart by content. Over plain HTTP a browser offers no hash of its own.
export function fingerprint(bytes) {
  const words = new Uint32Array(bytes, 0, bytes.byteLength >>> 2);
  let [low, high] = [0x811c9dc5, 0x9e3779b9];
  for (const part of [words, new Uint8Array(bytes, words.byteLength)]) {
    for (let place = 0; place < part.length; place += 1) {
      low = Math.imul(low ^ part[place], 0x85ebca6b);
      low ^= low >>> 15;
      high = Math.imul(high + part[place] + low, 0xc2b2ae35);
      high ^= high >>> 13;
    }
  }
  return [low >>> 0, high >>> 0, bytes.byteLength].map((number) => number.toString(36)).join("-");
}

// A small JPEG, or null for a format that this browser does not decode.
export async function previewOf(file) {
  try {
    const image = await createImageBitmap(file);
    const scale = Math.min(1, PREVIEW / Math.max(image.width, image.height));
    const canvas = new OffscreenCanvas(Math.ceil(image.width * scale), Math.ceil(image.height * scale));
    const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
    context.fillRect(0, 0, canvas.width, canvas.height); // As the model sees transparency.
    context.drawImage(image, 0, 0, canvas.width, canvas.height);
    image.close();
    return await canvas.convertToBlob({ type: "image/jpeg", quality: 0.85 });
  } catch {
    return null;
  }
}
