import type { Json } from "./proxy.ts";

/** An item's size by DynamoDB's published rules, from its wire form. */
export function itemBytes(item: Record<string, Json>): number {
  return Object.entries(item).reduce((sum, [name, value]) => sum + Buffer.byteLength(name) + valueBytes(value), 0);
}

function valueBytes(value: Json): number {
  if ("S" in value) return Buffer.byteLength(value.S);
  if ("B" in value) return Buffer.byteLength(value.B, "base64");
  // One byte for every two significant digits and one more, and one again in case the pairs are not aligned.
  if ("N" in value) return Math.ceil(value.N.replace(/^[-0]+|0+$/g, "").length / 2) + 2;
  if ("L" in value) return value.L.reduce((sum: number, each: Json) => sum + 1 + valueBytes(each), 3);
  if ("M" in value) return 3 + Object.keys(value.M).length + itemBytes(value.M);
  return 1;
}
