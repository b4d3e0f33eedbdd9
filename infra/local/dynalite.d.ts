declare module "dynalite" {
  import type { Server } from "node:http";

  export default function dynalite(options: { path?: string; createTableMs?: number; deleteTableMs?: number }): Server;
}

declare module "dynalite/db/*Parser.js" {
  interface Context {
    isKeyCondition?: boolean;
    attrNames?: Record<string, string>;
    attrVals?: Record<string, object>;
    unusedAttrNames?: Record<string, boolean>;
    unusedAttrVals?: Record<string, boolean>;
  }

  const parser: { parse(text: string, options: { context: Context }): unknown };
  export default parser;
}
